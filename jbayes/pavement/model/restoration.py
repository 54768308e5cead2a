"""How much each type of treatment restores, given the condition before it.

    log(after − best + floor) = intercept + slope · log(before − best + floor) + scatter

Each type has its own three numbers, drawn towards those of all the treatments together.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jbayes.pavement.data.measure import Measure

_WORTH = 6.0  # treatments, of a prior
_BUILT_IN_SLOPE = 0.2
_LEAST_SCATTER = 0.05
_NINETY = ndtri(0.95)


class Restoration(NamedTuple):
    lines: np.ndarray  # by type: the intercept, at the usual condition before, and the slope
    scatter: np.ndarray  # by type
    sides: np.ndarray  # what that is multiplied by, below the median and above it
    usual_before: np.ndarray
    counts: np.ndarray
    persistence: np.ndarray  # the share of its own log pace that a road keeps

    @classmethod
    def of(
        cls,
        before: np.ndarray,
        after: np.ndarray,
        kind: np.ndarray,
        kinds: int,
        readings: np.ndarray,
        measure: Measure,
        persistence: float,
    ) -> "Restoration":
        """With no treatments at all, one leaves a road like the better half of the `readings`."""
        x, y, known = (_logged(values, measure) for values in (before, after, readings))
        better, usual = known[known <= np.median(known)], np.mean(np.append(x, np.quantile(known, 0.8)))
        design, spread = np.column_stack([np.ones(len(x)), x - usual]), max(known.std(), _LEAST_SCATTER)
        precision = _WORTH * np.diag([1, spread**2])

        def fitted(own: np.ndarray, line: np.ndarray, scatter: float, worth: float) -> tuple[np.ndarray, float]:
            rows, prior = design[own], worth * precision
            line = np.linalg.solve(rows.T @ rows + prior, rows.T @ y[own] + prior @ line)
            squares = np.sum((y[own] - rows @ line) ** 2) + worth * _WORTH * scatter**2
            return line, np.sqrt(squares / (own.sum() + worth * _WORTH) * (1 + 2 / (own.sum() + _WORTH)))

        built_in = np.array([better.mean(), _BUILT_IN_SLOPE]), max(1.5 * better.std(), _LEAST_SCATTER)
        pooled = fitted(kind >= 0, *built_in, worth=0.3)
        lines, scatter = map(np.array, zip(*(fitted(kind == k, *pooled, worth=1) for k in range(kinds)), strict=True))
        # Real scatter is skewed, so its median and its two sides are the residuals' own, once there are enough.
        residuals = (y - np.sum(design * lines[kind], axis=1)) / scatter[kind]
        normal = ndtri((np.arange(20) + 0.5) / 20)
        low, median, high = np.quantile(np.append(residuals, normal), [0.05, 0.5, 0.95], method="hazen")
        lines[:, 0] += median * scatter
        sides = np.array([median - low, high - median]) / _NINETY
        return cls(lines, scatter, sides, np.array(usual), np.bincount(kind, minlength=kinds), np.array(persistence))

    def after(self, before: np.ndarray, kind: np.ndarray, measure: Measure) -> np.ndarray:
        """The 5%, 50% and 95% points, as rows, from those of the condition before. The median is never the worse."""
        x, (intercept, slope) = _logged(before, measure), self.lines[kind].T
        slope = slope.clip(0, 1)
        median = np.minimum(intercept + slope * (x[1] - self.usual_before), x[1])
        below, above = np.hypot(_NINETY * self.sides[:, None] * self.scatter[kind], slope * np.diff(x, axis=0))
        return measure.best + np.exp([median - below, median, median + above]) - _floor(measure)


def _floor(measure: Measure) -> float:
    return max(0.3 * (measure.middle - measure.best), measure.step)


def _logged(value: np.ndarray, measure: Measure) -> np.ndarray:
    return np.log(np.maximum(value - measure.best, 0) + _floor(measure))
