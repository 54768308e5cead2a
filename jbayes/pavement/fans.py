"""A forecast's distribution, held as its quantiles at fixed normal scores and linear in the score between them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

_UPPER = ndtri(np.array([0.6, 0.75, 0.85, 0.9, 0.95, 0.975, 0.99, 0.999]))
SCORES = np.r_[-_UPPER[::-1], 0, _UPPER]
_EDGE = ndtri(0.95)
_FARTHEST_SCORE = 8.0


class Shape(NamedTuple):
    """The default model's forecast from an origin, h years on. It rises as the road worsens.

    median = level + rate·h^exponent
    spread² = now² + walk²·h + (drift·h^exponent)², on each side
    quantile at score z = median + spread·z·exp(tail·(|z| − 1.3)), where past the 90% interval the tail is at most 0.55
    """

    level: Any
    rate: Any
    exponent: Any
    now_up: Any
    walk_up: Any
    drift_up: Any
    tail_up: Any
    now_down: Any
    walk_down: Any
    drift_down: Any
    tail_down: Any

    def quantiles(self, years: Any, scores: np.ndarray, xp: Any = np) -> Any:
        """With a first axis for the scores, which must rise. Negative years run the median backwards."""
        h = xp.abs(years)
        elapsed = xp.exp(self.exponent * xp.log(h + 1e-100))
        median, sides = self.level + self.rate * elapsed * xp.sign(years), []
        for z, (now, walk, drift, tail) in ((scores[scores < 0], self[7:]), (scores[scores >= 0], self[3:7])):
            z = z.reshape(-1, *[1] * median.ndim)
            spread = xp.sqrt(now**2 + walk**2 * h + (drift * elapsed) ** 2)
            inner, outer = np.minimum(np.abs(z), _EDGE) - 1.3, np.maximum(np.abs(z) - _EDGE, 0)
            sides.append(median + spread * z * xp.exp(tail * inner + 0.55 * xp.tanh(3 * tail) * outer))
        return xp.concatenate(sides)


def quantiles(knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The values at other scores, along the first axis."""
    below = np.clip(np.searchsorted(SCORES, scores) - 1, 0, len(SCORES) - 2)
    part = ((scores - SCORES[below]) / np.diff(SCORES)[below]).reshape(-1, *[1] * (knots.ndim - 1))
    return knots[below] + part * (knots[below + 1] - knots[below])


def score(knots: np.ndarray, value: Any) -> np.ndarray:
    """The normal score of a value: the inverse of `quantiles`."""
    below = np.clip(np.sum(knots <= value, axis=0) - 1, 0, len(SCORES) - 2)
    left, right = (np.take_along_axis(knots, index[None], 0)[0] for index in (below, below + 1))
    part = (value - left) / np.maximum(right - left, 1e-200)
    return np.clip(SCORES[below] + part * np.diff(SCORES)[below], -_FARTHEST_SCORE, _FARTHEST_SCORE)
