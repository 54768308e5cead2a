"""Priors from statements about the parameters themselves."""

import math
from collections.abc import Mapping

import numpy as np
from numpyro.distributions import Distribution
from scipy import special

from jbayes.elicit.result import TOLERANCE, Elicited, answers
from jbayes.numerics.optimise import least_squares
from jbayes.priors import NormalInverseGamma
from jbayes.priors.matching import form_of, form_on, match_quantiles, read_quantiles, spread_of

Quantiles = Mapping[float, float]


def from_quantiles(
    quantiles: Quantiles,
    family: type[Distribution] | Distribution | None = None,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    tolerance: float = TOLERANCE,
) -> Elicited:
    """Fit a distribution to an expert's quantiles of one parameter, by least squares.

    Args:
        quantiles: The values by level, such as `{0.05: 8, 0.5: 12, 0.95: 18}`. There must be at least as many as the
            family has arguments.
        family: A NumPyro class, such as `dist.Gamma`. By default `priors.percy` chooses one from the range.
        low: The parameter's lower bound, where no family is given.
        high: Its upper bound, where no family is given.
        tolerance: The largest miss that is accepted, in sds of what was said. A larger one raises `ValueError`.

    Returns:
        The result, whose `prior` is the family's nearest member.

    Example:
        >>> result = jb.elicit.from_quantiles({0.05: 8, 0.5: 12, 0.95: 18}, dist.LogNormal)
        >>> round(float(jnp.exp(result.prior.loc)), 1), round(result.misfit, 2)
        (12.0, 0.0)
    """
    if family is not None and np.isfinite([low, high]).any():
        raise ValueError("Give a family, which has its own range, or else low= and high=.")
    form = form_on(float(low), float(high)) if family is None else form_of(family)
    levels, values = read_quantiles(quantiles, "the parameter", form.low, form.high)
    x = match_quantiles(form, levels, values)
    fitted, target = form.quantiles(x, levels), form.unbounded(values)
    misses = (form.unbounded(fitted) - target) / spread_of(levels, target)
    return Elicited(form.distribution(x), answers("parameter", levels, values, fitted, misses)).within(tolerance)


def sigma_quantiles(sum_squares: float, df: float, levels: np.ndarray) -> np.ndarray:
    """The quantiles of `InverseChi(sum_squares, df)`."""
    return np.sqrt(sum_squares / 2 / special.gammainccinv(df / 2, levels))


def read_scatter(scatter: Quantiles | float) -> tuple[np.ndarray, np.ndarray]:
    """The levels and values of the quantiles of an sd. A number alone is the median."""
    return read_quantiles(scatter if isinstance(scatter, Mapping) else {0.5: scatter}, "the scatter", 0)


def cshrp(
    slope: Quantiles, scatter: Quantiles | float, k: float | None = None, *, tolerance: float = TOLERANCE
) -> Elicited:
    """Fit the Canadian SHRP prior (b0, m, M, k) to an expert's opinion of a slope and of the scatter about it.

    Args:
        slope: Two or more quantiles of the slope, by level.
        scatter: Quantiles of the sd of readings about the line, or one number for its median.
        k: The prior's k, if it is not to be fitted. It is needed where only one value of the scatter is given. The
            opinion of the scatter is worth k − 2 readings.
        tolerance: The largest miss that is accepted, in sds of what was said. A larger one raises `ValueError`.

    Returns:
        The result, whose `prior` is a `NormalInverseGamma`. Its `to_cshrp()` gives the four numbers.

    Example:
        >>> result = jb.elicit.cshrp(slope={0.05: 0.02, 0.5: 0.08, 0.95: 0.14}, scatter={0.5: 1.3, 0.95: 1.8})
        >>> round(float(result.prior.to_cshrp().b0), 2)
        0.08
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
        centre, log_scale, log_sigma = x[:3]
        df = np.exp(x[3]) if k is None else k - 2
        return unit * centre, np.exp(2 * (log_sigma - log_scale)), df * np.exp(2 * log_sigma), df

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
    fitted_slopes, fitted_sigmas = fitted(x)
    slope_misses, sigma_misses = np.split(misses(x), [len(levels)])
    rows = answers("slope", levels, slopes, fitted_slopes, slope_misses)
    rows += answers("scatter", sigma_levels, sigmas, fitted_sigmas, sigma_misses)
    return Elicited(NormalInverseGamma.from_cshrp(b0, m, sum_squares, df + 2), rows).within(tolerance)
