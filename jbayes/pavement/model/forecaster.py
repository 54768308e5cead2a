"""The forecast from any origin, as a blend of the processes. Values rise as the road worsens.

A history's pace is its own factor on the rate at which roads like it worsen. A normal score z stands for the quantile
level Φ(z). Knots are a forecast's quantiles at `fans.SCORES`, which hold its whole distribution.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from jbayes.batch.scheduling import cores
from jbayes.models.curves import CURVES
from jbayes.pavement.data.measure import Measure
from jbayes.pavement.data.positions import search
from jbayes.pavement.model import fans
from jbayes.pavement.model.drift import DRIFT, ONSET
from jbayes.pavement.model.origins import Origins, References
from jbayes.pavement.model.restoration import Restoration
from jbayes.pavement.model.rows import Design
from jbayes.pavement.model.rule import Rule
from jbayes.pavement.model.steps import STEPS

PROCESSES = {process.name: process for process in (DRIFT, ONSET, STEPS)}
RATE_YEARS = 10  # over which a road's yearly rate is taken
_MOST_THREADS = 4  # NumPy holds the GIL between its steps
_BLOCK = 2**11  # forecasts at a time, whose knots fit the cache
_QUARTILE = ndtri(0.75)


class Fitted(NamedTuple):
    """A process, as a network has taught it."""

    shared: dict[str, np.ndarray]  # at their mode
    known: dict[str, np.ndarray]  # after each visit, and then of each reference road
    weight: Float[np.ndarray, ""]  # among the processes, which share what the rule leaves


class Paces(NamedTuple):
    """The effects on the log pace, in the order of `Design.matrix`, as the heaviest process has them."""

    design: Design
    effects: Float[np.ndarray, " effects"]  # which the visits' rows already hold
    shift: Float[np.ndarray, " effects"]  # what experts have added to them
    covariance: Float[np.ndarray, "effects effects"]
    # The sd of the change in the whole network's log pace, from its record to its future.
    period_doubt: Float[np.ndarray, ""]

    def variance(self, family: np.ndarray, treatment: np.ndarray) -> np.ndarray:
        """Of the log pace of such roads, at average covariates."""
        own = 1 + self.design.family_slot[family], 1 + self.design.slots.family + self.design.treatment_slot[treatment]
        return np.asarray(sum(self.covariance[first, second] for first in (0, *own) for second in (0, *own)))

    def doubt(self, family: np.ndarray, treatment: np.ndarray) -> np.ndarray:
        """The sd of the future log pace of such roads, which they all have in common."""
        return np.sqrt(self.variance(family, treatment) + self.period_doubt**2)


class Curves(NamedTuple):
    """A named curve for each of some sections, which takes over from its last visit."""

    name: str
    sign: int
    coefficients: dict[str, np.ndarray]  # at their posterior means
    age: np.ndarray  # at that visit

    def about(self, curve: np.ndarray, years: np.ndarray, blended: np.ndarray) -> np.ndarray:
        """With the curve as the median. Roads wander from any formula, so the 90% range still holds the blend's."""
        coefficients, z = {name: values[curve] for name, values in self.coefficients.items()}, fans.SCORES[:, None]
        median = self.sign * CURVES[self.name].mean(np, coefficients, self.age[curve] + years, self.sign)
        gap = median - blended[fans.MEDIAN]
        return blended + gap * np.where(gap * z > 0, 1, np.maximum(1 - np.abs(z) / ndtri(0.95), 0))


class Forecaster(NamedTuple):
    measure: Measure
    origins: Origins  # in order of section and time
    references: References
    processes: dict[str, Fitted]
    levels: Float[np.ndarray, " rows"]  # from which the rule starts, in the rows of `Fitted.known`
    rule: Rule | None
    rule_weight: Float[np.ndarray, ""]
    widening: Float[np.ndarray, " 2"]  # of the normal scores, below the median and above it
    paces: Paces
    common: Float[np.ndarray, " years"]  # the correlation between sections' errors, in each year from 0
    restoration: Restoration | None  # once the rest is learned
    curves: Curves | None

    @property
    def moves_in_steps(self) -> bool:
        return STEPS.name in self.processes and bool(self.processes[STEPS.name].weight > 0.5)

    def origin(self, section: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The last origin by that time, or else the section's first."""
        found = search(self.origins.section, self.origins.time, section, time, right=True) - 1
        return np.maximum(found, np.searchsorted(self.origins.section, section))

    def like(self, reading: np.ndarray, family: np.ndarray, treatment: np.ndarray, covariates: np.ndarray) -> Origins:
        """Roads that have no history: only this reading, just after such a treatment or at an unknown age."""
        (row, shift), paces, none = self.references.nearest(reading, treatment), self.paces, np.zeros(len(reading))
        own = paces.design.matrix(family, treatment, covariates)
        reference = paces.design.matrix(0 * family - 1, treatment, np.nan * covariates)
        faster, absent = own @ (paces.effects + paces.shift) - reference @ paces.effects, np.full(len(row), -1)
        doubt = paces.doubt(family, treatment)
        return Origins(absent, none, absent, row, reading, shift, none, none, faster, none, doubt, absent)

    def prior_weight(self, row: np.ndarray) -> np.ndarray:
        """In the pace of a history's forecast. The rule reads no pace of a section's own."""
        return self.rule_weight + (1 - self.rule_weight) * self.pace_unlearned(row)

    def pace_unlearned(self, row: np.ndarray) -> np.ndarray:
        """The variance of a history's log pace, over what it was before its readings."""
        shares = [
            fitted.weight * (fitted.known["own*own"][row] - fitted.known["own"][row] ** 2) / np.exp(2 * spread)
            for fitted in self.processes.values()
            for spread in [fitted.shared["pace_spread"]]
        ]
        return np.minimum(sum(shares), 1)

    def own_pace(self, origins: Origins) -> np.ndarray:
        """How much higher each one's log pace is than that of the roads like it."""
        return origins.inherited + sum(x.weight * x.known["own"][origins.row] for x in self.processes.values())

    def by_process(
        self, origins: Origins, years: np.ndarray, scores: np.ndarray
    ) -> Float[np.ndarray, "processes levels origins"]:
        """The quantiles of each process."""
        measure, found = self.measure, []
        for name, fitted in self.processes.items():
            known = {key: values[origins.row] for key, values in fitted.known.items()} | {"doubt": origins.doubt}
            faster = PROCESSES[name].faster(known, np.exp(origins.faster))
            found.append(PROCESSES[name].quantiles(fitted.shared, faster, measure, years, scores))
        values = measure.best + origins.shift + measure.step * np.array(found)
        return np.clip(values, measure.low - measure.step, measure.high + measure.step)

    def blended(
        self, origins: Origins, years: np.ndarray, scores: np.ndarray = fans.SCORES
    ) -> Float[np.ndarray, "levels origins"]:
        """The quantiles at these normal scores, along a first axis, before they are held to the measure's range."""
        if not len(unread := np.flatnonzero(origins.below + origins.above)):
            return self._from_reading(origins, years, scores)
        # Doubt about the reading adds in squares. It evens out a skewed growth, whose median so moves towards its mean.
        found, z = self._from_reading(origins, years, np.r_[-1, 0, 1, scores]), scores[:, None]
        (low, median, high), found = found[:3, unread], found[3:]
        below, above = origins.below[unread], origins.above[unread]
        evenness = 1 / (1 + ((high - low) / (below + above)) ** 2)
        skew = evenness * ((low + high) / 2 - median) * (low > self.measure.low)
        spread = np.hypot(found[:, unread] - median, z * np.where(z < 0, below, above))
        found[:, unread] = median + skew + np.sign(z) * spread
        return found

    def _from_reading(self, origins: Origins, years: np.ndarray, scores: np.ndarray) -> np.ndarray:
        widened = scores * np.where(scores < 0, *self.widening)
        weights = np.array([fitted.weight for fitted in self.processes.values()])
        found = np.tensordot(weights, self.by_process(origins, years, widened), 1)
        if self.rule is not None and self.rule_weight:
            # Past the rule's reach, the processes carry it on.
            pace, within = np.exp(origins.faster), found.copy()
            if len(far := np.flatnonzero(pace * years > self.rule.reach)):
                at_reach = self.by_process(origins.take(far), self.rule.reach / pace[far], widened)
                within[:, far] = np.tensordot(weights, at_reach, 1)
            # It knows nothing of age, and so cannot speak for a road that has just been treated.
            weight = self.rule_weight * ~self.references.is_treated(origins.row)
            found += weight * (
                self.rule.quantiles(self.levels[origins.row] + origins.shift, pace * years, widened) - within
            )
        if STEPS.name in self.processes and not self.measure.grade:  # a blend must not blur a repeat
            change = found - origins.reading
            found -= change * ((change > 0) & (change < self.measure.tolerance))
        order = np.argsort(scores, kind="stable")
        found[order] = np.maximum.accumulate(found[order], axis=0)
        return found

    def usual(self, origins: Origins, years: np.ndarray | float) -> np.ndarray:
        """The mean of the middle half of the forecast. That is near the median, but does not move in steps."""
        middle = self.at(origins, years, _QUARTILE * np.linspace(-0.85, 0.85, 7))
        return middle.clip(self.measure.low, self.measure.high).mean(0)

    def median(self, origins: Origins, years: np.ndarray | float) -> np.ndarray:
        return self.at(origins, years, np.zeros(1))[0]

    def at(
        self, origins: Origins, years: np.ndarray | float, scores: np.ndarray
    ) -> Float[np.ndarray, "levels origins"]:
        """`blended`, for any number of origins."""
        own = np.arange(len(origins.row))
        return _in_blocks(lambda k, span: self.blended(origins.take(k), span, scores), len(scores), own, years * 1.0)

    def rate(self, origins: Origins) -> np.ndarray:
        """The usual yearly worsening from each origin."""
        return (self.usual(origins, RATE_YEARS) - self.usual(origins, 0)) / RATE_YEARS

    def knots(self, origin: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The values at `fans.SCORES`, along the first axis."""
        origins = self.origins.take(origin)
        years = time - origins.time
        found = self.blended(origins, np.abs(years))
        if len(before := np.flatnonzero(years < 0)):  # the median runs backwards
            now = self.blended(origins.take(before), 0 * years[before], np.zeros(1))[0]
            found[:, before] -= 2 * (found[fans.MEDIAN, before] - now)
        if self.curves is not None and len(named := np.flatnonzero((origins.curve >= 0) & (years >= 0))):
            found[:, named] = self.curves.about(origins.curve[named], years[named], found[:, named])
        return found

    def quantiles(self, origin: np.ndarray, time: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """A row a level, then the shape that `origin` and `time` broadcast to."""
        found = _in_blocks(lambda *at: fans.quantiles(self.knots(*at), ndtri(levels)), len(levels), origin, time)
        return self.measure.as_read(found)

    def scores(self, origin: np.ndarray, time: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """The normal score of the chance of a reading under each row of edges, with which the others broadcast."""

        def under(origin: np.ndarray, time: np.ndarray, *rows: np.ndarray) -> np.ndarray:
            knots = self.knots(origin, time)
            found, limits = np.array([fans.score(knots, edge) for edge in rows]), np.array(rows)
            cases = np.isnan(limits), limits < self.measure.low, limits > self.measure.high
            return np.select(cases, [np.nan, -np.inf, np.inf], found)

        return _in_blocks(under, len(edges), origin, time, *edges)


def _in_blocks(compute: Callable[..., np.ndarray], rows: int, *arrays: np.ndarray | float) -> np.ndarray:
    """compute(a block of each array), which gives so many rows, over all that the arrays broadcast to."""
    wide = np.broadcast_arrays(*arrays)
    found = np.empty((rows, wide[0].size))

    def fill(start: int) -> None:
        found[:, start : start + _BLOCK] = compute(*(x.flat[start : start + _BLOCK] for x in wide))

    with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as pool:
        list(pool.map(fill, range(0, wide[0].size, _BLOCK)))
    return found.reshape(rows, *wide[0].shape)
