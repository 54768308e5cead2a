"""The forecast from every origin: a visit, or the start of a history that has no reading yet."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jbayes.pavement import calibration, fans, learning, shifts
from jbayes.pavement.fans import Shape
from jbayes.pavement.histories import Histories, Visits, search
from jbayes.pavement.measure import Measure
from jbayes.pavement.settings import Settings

_BLOCK = 2**13  # forecasts at a time, whose knots fit the cache


class Forecaster(NamedTuple):
    """Origins are in order of section and time. Values rise as the road worsens."""

    section: np.ndarray
    time: np.ndarray
    visit: np.ndarray  # -1 where there is no reading
    shapes: np.ndarray  # a row for each number of `Shape`
    usual: np.ndarray  # the rate and the noise that the network expects of such a road
    common: np.ndarray  # the correlation between sections' errors
    converged: np.ndarray
    # A named curve takes over from a section's last visit. `curve` is each origin's row in the tables, or -1.
    curve: np.ndarray
    curve_years: np.ndarray
    curve_knots: np.ndarray  # by score, curve and year

    @property
    def latest(self) -> np.ndarray:
        """Each section's last origin."""
        return np.flatnonzero(np.diff(self.section, append=-1))

    def origin(self, section: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The last origin by that time, or else the section's first."""
        found = search(self.section, self.time, section, time, "right") - 1
        return np.maximum(found, np.searchsorted(self.section, section))

    def knots(self, origin: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The values at `fans.SCORES`, along the first axis, before they are held to the measure's range."""
        years = time - self.time[origin]
        found = Shape(*self.shapes[:, origin]).quantiles(years, fans.SCORES)
        named = np.flatnonzero((self.curve[origin] >= 0) & (years >= 0))
        if len(named):
            curve, grid = self.curve[origin[named]], self.curve_years
            below = np.clip(np.searchsorted(grid, years[named]) - 1, 0, len(grid) - 2)
            left, right = self.curve_knots[:, curve, below], self.curve_knots[:, curve, below + 1]
            found[:, named] = np.sort(left + (right - left) * (years[named] - grid[below]) / np.diff(grid)[below], 0)
        return found

    def quantiles(self, origin: np.ndarray, time: np.ndarray, levels: np.ndarray, measure: Measure) -> np.ndarray:
        """A row a level, then the shape that `origin` and `time` broadcast to."""
        found = self._blocks(lambda knots: fans.quantiles(knots, ndtri(levels)), len(levels), origin, time)
        return np.clip(found, measure.low, measure.high, out=found)

    def scores(self, origin: np.ndarray, time: np.ndarray, edges: np.ndarray, measure: Measure) -> np.ndarray:
        """The normal score of the chance of a reading under each row of edges, with which the others broadcast."""

        def under(knots: np.ndarray, *rows: np.ndarray) -> np.ndarray:
            found = np.array([fans.score(knots, edge) for edge in rows])
            return np.where(
                np.array(rows) < measure.low, -np.inf, np.where(np.array(rows) > measure.high, np.inf, found)
            )

        return self._blocks(under, len(edges), origin, time, *edges)

    def _blocks(self, compute: Callable[..., np.ndarray], rows: int, *arrays: np.ndarray) -> np.ndarray:
        wide = np.broadcast_arrays(*arrays)
        found = np.empty((rows, wide[0].size))
        for start in range(0, wide[0].size, _BLOCK):
            origin, time, *others = (x.flat[start : start + _BLOCK] for x in wide)
            found[:, start : start + _BLOCK] = compute(self.knots(origin, time), *others)
        return found.reshape(rows, *wide[0].shape)


def learn(histories: Histories, settings: Settings, announce: Callable[[str], None]) -> Forecaster:
    """The default model."""
    read, measure = histories.visits, histories.measure
    unread, before, spread = _unread(histories)
    steady = read._replace(value=read.value - shifts.passing(read, measure))
    visits = Visits(*(np.concatenate(pair) for pair in zip(steady, unread, strict=True)))
    columns, seen = learning.design(visits, len(histories.families)), len(read.time)
    announce("Learning the network's priors")
    stated = {name: settings.prior.get(said) for name, said in (("rate", "rate"), ("noise", "sigma"))}
    logs = {name: np.log(np.array(pair) / measure.step) for name, pair in stated.items() if pair}
    normals = {name: (float(pair.mean()), np.ptp(pair) / (2 * ndtri(0.95))) for name, pair in logs.items()}
    learned = learning.learn(steady, columns[:seen], measure, normals)
    belief = learning.believe(visits, columns, measure, learned)
    announce("Calibrating the forecasts")
    origins = calibration.Origins.of(visits, belief, learned.dynamics, columns @ learned.rate_effects, measure)
    weights, converged = calibration.calibrate(origins, read, measure)
    shape = _in_units(origins.shape(weights), measure, np.sum(~read.first))
    for now, extra in zip((shape.now_down, shape.now_up), spread, strict=True):
        now[seen:] = np.hypot(now[seen:], extra)
    order = np.lexsort((visits.time, np.r_[np.arange(seen), before - 0.5], visits.section))
    return Forecaster(
        visits.section[order],
        visits.time[order],
        np.where(order < seen, order, -1),
        np.array(shape)[:, order],
        measure.step * np.array([belief.usual_rate, belief.usual_noise])[:, order],
        np.array(calibration.common_share(shape, read)),
        np.array(learned.converged and converged),
        np.full(len(order), -1),
        np.zeros(0),
        np.zeros((len(fans.SCORES), 0, 0)),
    )


def _in_units(shape: Shape, measure: Measure, changes: int) -> Shape:
    """In the measure's units, and widened for what a few changes cannot tell about the network's own numbers."""
    doubt = np.sqrt(1 + 4 / (changes + 2))
    spreads = {
        name: x * measure.step * doubt for name, x in shape._asdict().items() if name[:3] in ("now", "wal", "dri")
    }
    level = np.clip(measure.best + measure.step * shape.level, measure.low, measure.high)
    return shape._replace(level=level, rate=measure.step * shape.rate, **spreads)


def _unread(histories: Histories) -> tuple[Visits, np.ndarray, np.ndarray]:
    """A stand-in visit for each treatment and each section with no reading, the visit after it, and its spreads.

    A treated road is like the others when they were first read after a repair. An unread one is like any road.
    """
    visits, works = histories.visits, histories.works
    empty = np.setdiff1d(np.flatnonzero(histories.counts == 0), works.section)
    section, time = np.r_[works.section, empty], np.r_[works.time, np.full(len(empty), np.median(visits.time))]
    repaired = visits.value[visits.first & (visits.time - visits.start <= 3)]
    if len(repaired) < 5:
        repaired = visits.value[visits.value <= np.median(visits.value)]
    kinds = np.array([np.quantile(values, [0.05, 0.5, 0.95]) for values in (repaired, visits.value)])
    points = np.repeat(kinds, [len(works.time), len(empty)], axis=0).T
    none, start = np.zeros(len(time), int), np.r_[works.time, np.full(len(empty), np.nan)]
    family, covariates = histories.family[section], histories.covariates[section]
    unread = Visits(section, time, points[1], none, none, family, covariates, none == 0, start)
    return unread, np.r_[works.visit, np.zeros(len(empty))], np.diff(points, axis=0) / 1.9
