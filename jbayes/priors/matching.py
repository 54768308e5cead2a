"""Distributions that match stated moments or quantiles. This runs on the host, with SciPy's quantile functions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from scipy import special

from jbayes.numerics.optimise import least_squares
from jbayes.priors.shifted import BetaBetween, GammaAbove, GammaBelow

_INF = math.inf


@dataclass(frozen=True)
class PriorFamily:
    """A family of distributions. A vector `x` holds its arguments unconstrained: a `loc` as it is, others as logs."""

    kind: Callable[..., dist.Distribution]
    names: tuple[str, ...]
    quantile: Callable[..., np.ndarray]  # (levels, *arguments)
    from_moments: Callable[[float, float], tuple[float, ...]]  # the arguments, from a mean and sd: exact or near
    low: float = -_INF
    high: float = _INF

    def arguments(self, x: np.ndarray) -> list[float]:
        return [float(value if name == "loc" else np.exp(value)) for name, value in zip(self.names, x, strict=True)]

    def free(self, arguments: Sequence[float]) -> np.ndarray:
        """The vector `x` for these arguments."""
        return np.array(
            [value if name == "loc" else np.log(value) for name, value in zip(self.names, arguments, strict=True)]
        )

    def quantiles(self, x: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return self.quantile(levels, *self.arguments(x))

    def distribution(self, x: np.ndarray) -> dist.Distribution:
        return self.kind(*self.arguments(x))

    def unbounded(self, values: np.ndarray) -> np.ndarray:
        """On the log or logit scale, where a miss near a bound counts for what it is."""
        if self.low == -_INF and self.high == _INF:
            return values
        gaps = (values - self.low, self.high - values)
        above, below = (
            np.log(np.maximum(gap, 1e-300)) if np.isfinite(end) else 0
            for gap, end in zip(gaps, (self.low, self.high), strict=True)
        )
        return np.subtract(above, below)


def _beta_moments(mean: float, sd: float) -> tuple[float, float]:
    size = max(mean * (1 - mean) / sd**2 - 1, 1e-12)
    return mean * size, (1 - mean) * size


def _lognormal_moments(mean: float, sd: float) -> tuple[float, float]:
    variance = math.log1p((sd / mean) ** 2)
    return math.log(mean) - variance / 2, math.sqrt(variance)


def _located(kind: type, standard: Callable[[np.ndarray], np.ndarray]) -> PriorFamily:
    return PriorFamily(kind, ("loc", "scale"), lambda q, loc, scale: loc + scale * standard(q), lambda m, s: (m, s))


_SHAPE_RATE = ("concentration", "rate")
FORMS = {
    form.kind: form
    for form in (
        _located(dist.Normal, special.ndtri),
        _located(dist.Logistic, special.logit),
        _located(dist.Cauchy, lambda q: np.tan(np.pi * (q - 0.5))),
        _located(dist.Gumbel, lambda q: -np.log(-np.log(q))),
        _located(dist.Laplace, lambda q: np.sign(0.5 - q) * np.log(1 - 2 * np.abs(q - 0.5))),
        PriorFamily(
            dist.StudentT,
            ("df", "loc", "scale"),
            lambda q, df, loc, s: loc + s * special.stdtrit(df, q),
            lambda m, s: (6, m, s),
        ),
        PriorFamily(
            dist.LogNormal,
            ("loc", "scale"),
            lambda q, loc, s: np.exp(loc + s * special.ndtri(q)),
            _lognormal_moments,
            0,
        ),
        PriorFamily(
            dist.Gamma,
            _SHAPE_RATE,
            lambda q, a, r: special.gammaincinv(a, q) / r,
            lambda m, s: ((m / s) ** 2, m / s**2),
            0,
        ),
        PriorFamily(
            dist.InverseGamma,
            _SHAPE_RATE,
            lambda q, a, r: r / special.gammainccinv(a, q),
            lambda m, s: (2 + (m / s) ** 2, m * (1 + (m / s) ** 2)),
            0,
        ),
        PriorFamily(
            dist.Weibull,
            ("scale", "concentration"),
            lambda q, s, k: s * (-np.log1p(-q)) ** (1 / k),
            lambda m, s: (m, m / s),
            0,
        ),
        PriorFamily(dist.Exponential, ("rate",), lambda q, rate: -np.log1p(-q) / rate, lambda m, s: (1 / m,), 0),
        PriorFamily(dist.HalfNormal, ("scale",), lambda q, s: s * special.ndtri((1 + q) / 2), lambda m, s: (m,), 0),
        PriorFamily(dist.HalfCauchy, ("scale",), lambda q, s: s * np.tan(np.pi * q / 2), lambda m, s: (m,), 0),
        PriorFamily(
            dist.Beta,
            ("concentration1", "concentration0"),
            lambda q, a, b: special.betaincinv(a, b, q),
            _beta_moments,
            0,
            1,
        ),
    )
}


def form_on(low: float, high: float) -> PriorFamily:
    """Percy's rule: a normal on the whole line, a gamma on a half-line and a beta on an interval."""
    if not low < high:
        raise ValueError(f"A range must have low < high, not {low} and {high}.")
    if np.isinf(low) and np.isinf(high):
        return FORMS[dist.Normal]
    kind: Callable[..., dist.Distribution]
    if np.isinf(high):
        standard, kind, origin, width = FORMS[dist.Gamma], partial(GammaAbove, low=low), low, 1.0
    elif np.isinf(low):
        standard, kind, origin, width = FORMS[dist.Gamma], partial(GammaBelow, high=high), high, -1.0
    else:
        standard, kind, origin, width = FORMS[dist.Beta], partial(BetaBetween, low=low, high=high), low, high - low
    if (low, high) == (standard.low, standard.high):
        return standard
    return replace(
        standard,
        kind=kind,
        quantile=lambda q, *x: origin + width * standard.quantile(q if width > 0 else 1 - q, *x),
        from_moments=lambda mean, sd: standard.from_moments((mean - origin) / width, sd / abs(width)),
        low=low,
        high=high,
    )


def form_of(family: type[dist.Distribution] | dist.Distribution) -> PriorFamily:
    """The family of a NumPyro class, or of a distribution."""
    if isinstance(family, GammaAbove | GammaBelow | BetaBetween):
        return form_on(float(getattr(family, "low", -_INF)), float(getattr(family, "high", _INF)))
    kind = family if isinstance(family, type) else type(family)
    if kind not in FORMS:
        raise ValueError(f"Cannot fit a {kind.__name__}. The families are {', '.join(k.__name__ for k in FORMS)}.")
    return FORMS[kind]


def read_quantiles(
    quantiles: Mapping[float, float], what: str, low: float = -_INF, high: float = _INF
) -> tuple[Float[np.ndarray, " levels"], Float[np.ndarray, " levels"]]:
    """The levels in order, and their values, if they agree with each other and with the range."""
    if not isinstance(quantiles, Mapping) or not quantiles:
        raise TypeError(f"Give {what} as a dict of levels and values, such as {{0.05: 8, 0.5: 12, 0.95: 18}}.")
    levels, values = np.array(sorted((float(level), float(value)) for level, value in quantiles.items())).T
    for k, (level, value) in enumerate(zip(levels, values, strict=True)):
        if not 0 < level < 1:
            raise ValueError(f"The levels of {what} must be between 0 and 1, such as 0.95, not {level:g}.")
        if not low < value < high:
            raise ValueError(f"The {level:g} quantile of {what} is {value:g}, but must be inside ({low:g}, {high:g}).")
        if k and value <= values[k - 1]:
            raise ValueError(
                f"The answers for {what} contradict each other: the {level:g} quantile ({value:g}) must be above the "
                f"{levels[k - 1]:g} quantile ({values[k - 1]:g})."
            )
    return levels, values


def spread_of(levels: np.ndarray, values: np.ndarray) -> float:
    """The sd of the normal through the outer quantiles. A lone quantile is measured against its own size."""
    return float(np.ptp(values) / np.ptp(special.ndtri(levels))) if len(levels) > 1 else abs(values[0]) / 4 or 1.0


def match_quantiles(
    form: PriorFamily, levels: Float[np.ndarray, " levels"], values: Float[np.ndarray, " levels"]
) -> Float[np.ndarray, " dimension"]:
    """The `x` of the member whose quantiles are nearest, by least squares on the unbounded scale."""
    if len(levels) < len(form.names):
        raise ValueError(f"This family has {len(form.names)} numbers to settle, so it needs as many quantiles.")
    target, middle = form.unbounded(values), float(np.interp(0.5, levels, values))
    room = min(middle - form.low, form.high - middle)
    start = form.free(form.from_moments(middle, min(spread_of(levels, values), 0.9 * room)))
    unit = spread_of(levels, target)
    return least_squares(lambda x: (form.unbounded(form.quantiles(x, levels)) - target) / unit, start)


def percy(
    low: float = -_INF,
    high: float = _INF,
    *,
    mean: float | None = None,
    sd: float | None = None,
    quantiles: Mapping[float, float] | None = None,
) -> dist.Distribution:
    """Choose a prior by Percy's rule: a normal on the whole line, a gamma on a half-line and a beta on an interval.

    Give either a mean and an sd, or quantiles. `elicit.from_quantiles` shows how well quantiles are matched.

    Args:
        low: The parameter's lower bound.
        high: Its upper bound.
        mean: The prior's mean.
        sd: Its standard deviation.
        quantiles: Two or more of its quantiles, by level, such as `{0.05: 60, 0.95: 92}`.

    Returns:
        A NumPyro distribution, moved and scaled to the bounds.

    Example:
        >>> prior = jb.priors.percy(0, mean=0.04, sd=0.02)
        >>> type(prior).__name__, float(prior.concentration), float(prior.rate)
        ('Gamma', 4.0, 100.0)
    """
    form = form_on(float(low), float(high))
    if quantiles is not None and mean is None and sd is None:
        return form.distribution(match_quantiles(form, *read_quantiles(quantiles, "the prior", form.low, form.high)))
    if quantiles is not None or mean is None or sd is None:
        raise ValueError("Give either mean= and sd=, or quantiles=.")
    if not low < mean < high:
        raise ValueError(f"The mean, {mean:g}, must be inside the range ({low:g}, {high:g}).")
    most = math.sqrt((mean - low) * (high - mean))  # the sd with all the mass at the two bounds
    if not 0 < sd < most:
        raise ValueError(f"With a mean of {mean:g} on ({low:g}, {high:g}) the sd must be in (0, {most:g}), not {sd:g}.")
    return form.kind(*form.from_moments(float(mean), float(sd)))
