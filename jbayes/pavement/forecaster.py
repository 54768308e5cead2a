"""The forecast from every origin: a visit, or the start of a history that has no reading yet."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jbayes.pavement import fans
from jbayes.pavement.fans import Shape
from jbayes.pavement.measure import Measure
from jbayes.pavement.positions import search

_BLOCK = 2**13  # forecasts at a time, whose knots fit the cache


class Forecaster(NamedTuple):
    """Origins are in order of section and time. Values rise as the road worsens."""

    section: np.ndarray
    time: np.ndarray
    visit: np.ndarray  # -1 where there is no reading
    shapes: np.ndarray  # a row for each number of `Shape`
    usual: np.ndarray  # the rate and the noise that the network expects of such a road
    common: np.ndarray  # the correlation between sections' errors, in each year from 0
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
        found = search(self.section, self.time, section, time, right=True) - 1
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
