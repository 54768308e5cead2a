"""Priors from statements about the parameters themselves."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from jbayes.elicit.result import TOLERANCE, Elicited, answers
from jbayes.numerics.optimise import least_squares
from jbayes.priors import NormalInverseGamma
from jbayes.priors.matching import form_of, form_on, match_quantiles, read_quantiles, spread_of

Quantiles = Mapping[float, float]


def from_quantiles(
    quantiles: Quantiles,
    family: Any = None,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    tolerance: float = TOLERANCE,
) -> Elicited:
    """The member of a NumPyro family that is nearest to the quantiles. With no family, Percy's rule on the range.

    >>> from_quantiles({0.05: 8, 0.5: 12, 0.95: 18}, dist.Gamma).prior
    """
    if family is not None and np.isfinite([low, high]).any():
        raise ValueError("Give a family, which has its own range, or else low= and high=.")
    form = form_on(float(low), float(high)) if family is None else form_of(family)
    levels, values = read_quantiles(quantiles, "the parameter", form.low, form.high)
    x = match_quantiles(form, levels, values)
    fitted, wanted = form.quantiles(x, levels), form.unbounded(values)
    misses = (form.unbounded(fitted) - wanted) / spread_of(levels, wanted)
    return Elicited(form.distribution(x), answers("parameter", levels, values, fitted, misses)).within(tolerance)


def sigma_quantiles(sum_squares: float, df: float, levels: np.ndarray) -> np.ndarray:
    return np.sqrt(sum_squares / 2 / special.gammainccinv(df / 2, levels))


def read_scatter(scatter: Quantiles | float) -> tuple[np.ndarray, np.ndarray]:
    """A number alone is the median."""
    return read_quantiles(scatter if isinstance(scatter, Mapping) else {0.5: scatter}, "the scatter", 0)


def cshrp(
    slope: Quantiles, scatter: Quantiles | float, k: float | None = None, *, tolerance: float = TOLERANCE
) -> Elicited:
    """The Canadian SHRP prior (b0, m, M, k), as a `NormalInverseGamma`; `to_cshrp()` gives the four numbers.

    Args:
        slope: two or more quantiles of the slope.
        scatter: quantiles of the sd of readings about the line, or one number for its median.
        k: needed where one value of the scatter is given. The opinion of it is worth k − 2 readings.

    >>> cshrp(slope={0.05: 0.02, 0.5: 0.08, 0.95: 0.14}, scatter={0.5: 1.3, 0.95: 1.8}).prior
    """
    (levels, slopes), (sigma_levels, sigmas) = read_quantiles(slope, "the slope"), read_scatter(scatter)
    if len(levels) < 2 or (k is None and len(sigmas) < 2):
        raise ValueError(
            "Give two or more quantiles of the slope, and of the scatter either two or more, or one and k."
        )
    if k is not None and not k > 2:
        raise ValueError(f"A prior with quantiles needs k > 2, not {k}.")
    unit, sigma_unit = spread_of(levels, slopes), spread_of(sigma_levels, np.log(sigmas))

    def numbers(x: np.ndarray) -> tuple[float, float, float, float]:
        """b0, m, M and df, from the slope's centre and log scale, the log of √(M/df), and log df."""
        df = np.exp(x[3]) if k is None else k - 2
        return unit * x[0], np.exp(2 * (x[2] - x[1])), df * np.exp(2 * x[2]), df

    def fitted(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        b0, _, sum_squares, df = numbers(x)
        return b0 + np.exp(x[1]) * special.stdtrit(df, levels), sigma_quantiles(sum_squares, df, sigma_levels)

    def misses(x: np.ndarray) -> np.ndarray:
        of_slope, of_sigma = fitted(x)
        return np.concatenate([(of_slope - slopes) / unit, np.log(of_sigma / sigmas) / sigma_unit])

    start = [
        np.interp(0.5, levels, slopes) / unit,
        np.log(unit),
        np.log(sigmas).mean(),
        np.log(1 + 0.5 / sigma_unit**2),
    ]
    x = least_squares(misses, start[: 4 if k is None else 3])
    b0, m, sum_squares, df = numbers(x)
    rows = answers("slope", levels, slopes, fitted(x)[0], misses(x)[: len(levels)])
    rows += answers("scatter", sigma_levels, sigmas, fitted(x)[1], misses(x)[len(levels) :])
    return Elicited(NormalInverseGamma.from_cshrp(b0, m, sum_squares, df + 2), rows).within(tolerance)
