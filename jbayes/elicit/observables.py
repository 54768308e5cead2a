"""Priors from statements about what can be seen, such as the age at which a road reaches a roughness."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import Distribution
from scipy import special

from jbayes.elicit.parameters import Quantiles
from jbayes.elicit.result import TOLERANCE, Elicited, answers
from jbayes.numerics import sobol
from jbayes.numerics.optimise import least_squares
from jbayes.priors.matching import form_of, read_quantiles, spread_of

Observable = Callable[[dict[str, Array]], ArrayLike]  # a function of the parameters

_POINTS = 8192  # Sobol points, which stand for draws from the prior
_KNOTS = np.linspace(-4.5, 4.5, 91)  # in normal scores; quantile functions are slow, and smooth between these
_ONE_SD = [35, 45, 55]  # the places of the scores −1, 0 and 1 among those
_ANCHOR = 0.02  # the weight of the first guess, which settles what the statements leave open


def crossing(
    curve: Callable[[dict[str, Array], Array], Array], threshold: float, *, rising: bool = True, horizon: float = 200
) -> Observable:
    """Make the age at which a curve reaches a threshold an observable, for `from_observables`.

    Args:
        curve: A JAX function `(p, age) -> value` of a dict of parameters and an age.
        threshold: The value that it reaches.
        rising: Whether the measure rises as it worsens.
        horizon: The greatest age that is considered.

    Returns:
        A function of the parameters that gives that age. It is 0 if the curve starts past the threshold, and at most
        `horizon`.

    Example:
        >>> life = jb.elicit.crossing(lambda p, age: 1 + p["rate"] * age, 2.7)
        >>> round(float(life({"rate": 0.1})), 1)
        17.0
    """

    def age(p: dict[str, Array]) -> Array:
        def bisect(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            early, late = ends
            middle = (early + late) / 2
            past = (curve(p, middle) > threshold) == rising
            return jnp.where(past, early, middle), jnp.where(past, middle, late)

        _, late = lax.fori_loop(0, 32, bisect, (jnp.zeros(()), jnp.asarray(horizon, float)))
        return late

    return age


def from_observables(
    prior: Mapping[str, Distribution],
    statements: Mapping[str, tuple[Observable, Quantiles]],
    *,
    free: Sequence[str] | None = None,
    tolerance: float = TOLERANCE / 2,
) -> Elicited:
    """Move a first guess at the prior until functions of the parameters have the stated quantiles.

    Args:
        prior: The guess, as a dict with a distribution for each parameter. Each keeps its family.
        statements: By label, a pair of a JAX function of the dict of parameters, and its quantiles by level.
        free: The parameters whose priors may move. By default they are all that the statements depend on.
        tolerance: The largest miss that is accepted, in sds of what was said. A larger one raises `ValueError`.

    Returns:
        The result, whose `prior` is the dict of moved distributions, with the others as they were.

    Example:
        "The road reaches 2.7 m/km in 12 years, and very likely in 8 to 18."

        >>> life = jb.elicit.crossing(lambda p, age: 1 + p["rate"] * age, 2.7)
        >>> statements = {"years to 2.7": (life, {0.05: 8, 0.5: 12, 0.95: 18})}
        >>> result = jb.elicit.from_observables({"rate": dist.LogNormal(-3, 1)}, statements)
        >>> round(float(jnp.exp(result.prior["rate"].loc)), 2)
        0.14
    """
    if unknown := set(free or ()) - set(prior):
        raise ValueError(f"free= names {sorted(unknown)}, but the parameters are {list(prior)}.")
    if not statements:
        raise ValueError("There are no statements to match.")
    said = {label: read_quantiles(quantiles, repr(label)) for label, (_, quantiles) in statements.items()}
    read = _parameters_read(prior, statements)
    forms = {name: form_of(prior[name]) for name in read}
    guess = {name: form.free([float(getattr(prior[name], a)) for a in form.names]) for name, form in forms.items()}
    moving = [name for name in read if free is None or name in free]
    if not moving:
        raise ValueError("The statements depend on none of the parameters that may move.")
    scores = dict(zip(read, special.ndtri(sobol.uniform(_POINTS, len(read))), strict=True))
    observe = jax.jit(jax.vmap(lambda p: [jnp.asarray(f(p), float).reshape(()) for f, _ in statements.values()]))

    def split(x: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.cumsum([len(guess[name]) for name in moving])[:-1]
        return guess | dict(zip(moving, np.split(x, ends), strict=True))

    def knots(name: str, x: np.ndarray) -> np.ndarray:
        return forms[name].quantiles(x, special.ndtr(_KNOTS))

    def fitted(x: np.ndarray) -> list[np.ndarray]:
        p = {name: np.interp(scores[name], _KNOTS, knots(name, own)) for name, own in split(x).items()}
        with jax.enable_x64(True):
            return [
                _smooth_quantiles(np.asarray(v), levels)
                for v, (levels, _) in zip(observe(p), said.values(), strict=True)
            ]

    def misses(x: np.ndarray) -> list[np.ndarray]:
        return [
            (found - values) / spread_of(levels, values)
            for found, (levels, values) in zip(fitted(x), said.values(), strict=True)
        ]

    def drift(name: str, x: np.ndarray) -> np.ndarray:
        """How far the prior's centre and its log spread are from the guess."""
        old, new = (forms[name].unbounded(knots(name, own)[_ONE_SD]) for own in (guess[name], x))
        (old_low, old_centre, old_high), (low, centre, high) = old, new
        old_width = old_high - old_low
        return np.array([np.arcsinh((centre - old_centre) / old_width), np.log((high - low) / old_width)])

    def anchors(x: np.ndarray) -> list[np.ndarray]:
        return [_ANCHOR * drift(name, split(x)[name]) for name in moving]

    def residuals(x: np.ndarray) -> np.ndarray:
        return np.concatenate([*misses(x), *anchors(x)])

    def log_ratio_residuals(x: np.ndarray) -> np.ndarray:
        """From a guess that is orders of magnitude too small, differences hardly change, but ratios do."""
        pairs = zip(fitted(x), said.values(), strict=True)
        return np.concatenate(
            [*(np.log(np.maximum(found / values, 1e-30)) for found, (_, values) in pairs), *anchors(x)]
        )

    start = np.concatenate([guess[name] for name in moving])
    for label, found in zip(said, fitted(start), strict=True):
        if not np.isfinite(found).all():
            raise ValueError(f"Under the first guess at the prior, {label!r} is often not a finite number.")
    if all(values.min() > 0 for _, values in said.values()) and log_ratio_residuals(start).min() < -2:
        start = least_squares(log_ratio_residuals, start, 3e-3)
    x = least_squares(residuals, start, 3e-3)
    rows = []
    for (label, (levels, values)), found, missed in zip(said.items(), fitted(x), misses(x), strict=True):
        rows += answers(label, levels, values, found, missed)
    moved = {name: forms[name].distribution(split(x)[name]) for name in moving}
    return Elicited({**prior, **moved}, rows).within(tolerance)


def _parameters_read(
    prior: Mapping[str, Distribution], statements: Mapping[str, tuple[Observable, Quantiles]]
) -> list[str]:
    """The parameters that the statements depend on, found by tracing them."""
    read = set()

    class Recorder(dict[str, Array]):
        def __missing__(self, name: str) -> Array:
            if name not in prior:
                raise ValueError(f"A statement reads p[{name!r}], but the parameters are {list(prior)}.")
            read.add(name)
            return jnp.ones(())

    jax.eval_shape(lambda: [f(Recorder()) for f, _ in statements.values()])
    return [name for name in prior if name in read]


def _smooth_quantiles(
    values: Float[np.ndarray, " points"], levels: Float[np.ndarray, " levels"]
) -> Float[np.ndarray, " levels"]:
    """Means over a few order statistics, which move smoothly with the prior. Up to 2% of values may be NaN."""
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < 0.98 * len(values):
        return np.full(len(levels), np.nan)
    window = levels[:, None] + np.minimum(levels, 1 - levels)[:, None] * np.linspace(-0.08, 0.08, 65)
    return ordered[(window * len(ordered)).astype(int)].mean(axis=1)
