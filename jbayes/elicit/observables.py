"""Priors from statements about what can be seen, such as the age at which a road reaches a roughness."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from jbayes.elicit.parameters import Quantiles
from jbayes.elicit.result import TOLERANCE, Elicited, answers
from jbayes.numerics import sobol
from jbayes.numerics.optimise import least_squares
from jbayes.priors.matching import form_of, read_quantiles, spread_of

Observable = Callable[[dict[str, Array]], Any]

_POINTS = 8192
_KNOTS = np.linspace(-4.5, 4.5, 91)  # in normal scores; quantile functions are slow, and smooth between these
_ANCHOR = 0.02  # the weight of the first guess, which settles what the statements leave open


def crossing(
    curve: Callable[[dict[str, Array], Array], Array], threshold: float, *, rising: bool = True, horizon: float = 200
) -> Observable:
    """The age at which curve(p, age) reaches a threshold: 0 if it starts past it, and at most `horizon`.

    For a measure that falls as it worsens, give `rising=False`.
    """

    def age(p: dict[str, Array]) -> Array:
        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            past = (curve(p, middle) > threshold) == rising
            return jnp.where(past, ends[0], middle), jnp.where(past, middle, ends[1])

        return lax.fori_loop(0, 32, halve, (jnp.zeros(()), jnp.asarray(horizon, float)))[1]

    return age


def from_observables(
    prior: Mapping[str, Any],
    statements: Mapping[str, tuple[Observable, Quantiles]],
    *,
    free: Sequence[str] | None = None,
    tolerance: float = TOLERANCE / 2,
) -> Elicited:
    """Move a first guess at the prior until functions of the parameters have the stated quantiles.

    Args:
        prior: a distribution for each parameter. Each keeps its family.
        statements: by label, a function of the parameters and its quantiles.
        free: the parameters whose priors may move; by default all that the statements depend on.

    >>> from_observables(guess, {"years to 2.7": (crossing(curve, 2.7), {0.05: 8, 0.5: 12, 0.95: 18})}).prior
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
        old, new = (forms[name].unbounded(knots(name, own)[[35, 45, 55]]) for own in (guess[name], x))
        return np.array(
            [np.arcsinh((new[1] - old[1]) / (old[2] - old[0])), np.log((new[2] - new[0]) / (old[2] - old[0]))]
        )

    def anchors(x: np.ndarray) -> list[np.ndarray]:
        return [_ANCHOR * drift(name, split(x)[name]) for name in moving]

    def residuals(x: np.ndarray) -> np.ndarray:
        return np.concatenate([*misses(x), *anchors(x)])

    def by_ratio(x: np.ndarray) -> np.ndarray:
        """From a guess that is orders of magnitude too small, differences hardly change, but ratios do."""
        pairs = zip(fitted(x), said.values(), strict=True)
        return np.concatenate(
            [*(np.log(np.maximum(found / values, 1e-30)) for found, (_, values) in pairs), *anchors(x)]
        )

    start = np.concatenate([guess[name] for name in moving])
    for label, found in zip(said, fitted(start), strict=True):
        if not np.isfinite(found).all():
            raise ValueError(f"Under the first guess at the prior, {label!r} is often not a finite number.")
    if all(values.min() > 0 for _, values in said.values()) and by_ratio(start).min() < -2:
        start = least_squares(by_ratio, start, 3e-3)
    x = least_squares(residuals, start, 3e-3)
    rows = [
        a for label, *rest in zip(said, fitted(x), misses(x), strict=True) for a in answers(label, *said[label], *rest)
    ]
    moved = {name: forms[name].distribution(split(x)[name]) for name in moving}
    return Elicited({**prior, **moved}, rows).within(tolerance)


def _parameters_read(prior: Mapping[str, Any], statements: Mapping[str, tuple[Observable, Quantiles]]) -> list[str]:
    read = set()

    class Recorder(dict[str, Any]):
        def __missing__(self, name: str) -> Array:
            if name not in prior:
                raise ValueError(f"A statement reads p[{name!r}], but the parameters are {list(prior)}.")
            read.add(name)
            return jnp.ones(())

    jax.eval_shape(lambda: [f(Recorder()) for f, _ in statements.values()])
    return [name for name in prior if name in read]


def _smooth_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Means over a few order statistics, which move smoothly with the prior. Up to 2% of values may be NaN."""
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < 0.98 * len(values):
        return np.full(len(levels), np.nan)
    window = levels[:, None] + np.minimum(levels, 1 - levels)[:, None] * np.linspace(-0.08, 0.08, 65)
    return ordered[(window * len(ordered)).astype(int)].mean(axis=1)
