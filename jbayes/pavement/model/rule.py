"""The empirical rule: a road's level, plus the changes that roads at a like level have shown over a like span."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from jbayes.pavement.data.histories import Visits
from jbayes.pavement.data.positions import spaced
from jbayes.pavement.model import fans
from jbayes.pavement.model.pairs import Pairs

NAME = "empirical rule"
_PAIRS_A_LEVEL, _MOST_LEVELS = 1500, 6
_FEWEST_PAIRS = 60  # in a span, for the rule to reach that far
_REACH = 0.95  # of the pairs. The longest come from a few early surveys, and from the slow roads that no one treated.
_SETTLED = 3  # years, after which no quantile falls


class Rule(NamedTuple):
    limits: Float[np.ndarray, " limits"]  # between the bins of like readings
    changes: Float[np.ndarray, "scores bins years"]  # their quantiles at `fans.SCORES`, after whole years from 0

    @classmethod
    def of(cls, visits: Visits, levels: np.ndarray, pairs: Pairs, grade: float) -> "Rule | None":
        """None if there are too few pairs."""
        years, before = pairs.years(visits), levels[pairs.earlier]
        if np.sum(years >= 0.5) < _FEWEST_PAIRS:
            return None
        change, count = visits.value[pairs.later] - before, min(len(years) // _PAIRS_A_LEVEL + 1, _MOST_LEVELS)
        change += grade * (spaced(np.arange(len(change))) - 0.5)  # so that chances are smooth in the scores
        limits = np.unique(np.quantile(before, np.arange(1, count) / count, method="lower"))
        limits = limits[limits < np.quantile(before, 0.95, method="lower")]
        level, spans = np.searchsorted(limits, before), np.arange(1, max(round(np.quantile(years, _REACH)), 1) + 1)
        weight = pairs.recency(visits)
        changes = np.stack(
            [
                _by_span(years[level == k], change[level == k], weight[level == k], spans)
                for k in range(len(limits) + 1)
            ],
            1,
        )
        changes[..., :_SETTLED] = np.minimum.accumulate(changes[..., :_SETTLED][..., ::-1], axis=-1)[..., ::-1]
        # A second reading on the same day has a year's spread, but no more for the worse than a year's for the better.
        now = np.minimum(changes[..., :1] - changes[fans.MEDIAN, :, :1], -changes[::-1, :, :1].clip(max=0))
        return cls(limits, np.maximum.accumulate(np.dstack([np.minimum(now, changes[..., :1]), changes]), axis=-1))

    @property
    def reach(self) -> int:
        """The most years over which the network has shown enough changes."""
        return self.changes.shape[-1] - 1

    def quantiles(self, start: np.ndarray, years: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The quantiles at these normal scores, so many years after `start`. Past the rule's reach they stay as they
        are.
        """
        level, table = np.searchsorted(self.limits, start), fans.quantiles(self.changes, scores)
        below = np.minimum(years, self.reach - 1).astype(int)
        left = table[:, level, below]
        return start + left + np.minimum(years - below, 1) * (table[:, level, below + 1] - left)


def _by_span(years: np.ndarray, change: np.ndarray, weight: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The quantiles of the change. A span with few pairs takes those of the nearest, in proportion if they worsen."""
    found = []
    for span in spans:
        distance = np.abs(np.round(years) - span)
        near = distance <= np.sort(distance)[:_FEWEST_PAIRS][-1]
        points = np.quantile(change[near], ndtr(fans.SCORES), weights=weight[near], method="inverted_cdf")
        found.append(np.where(points > 0, points * span / max(np.round(years[near]).mean(), 0.5), points))
    return np.stack(found, axis=-1)
