"""Quantiles of the gamma, beta and Student t distributions, differentiable in their shapes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.scipy import special

from jbayes.numerics.roots import increasing_root

Solver = Callable[[Array, Array], Array]


def log_gamma_quantile(shape: Array, level: Array) -> Array:
    """The logarithm of the quantiles of Gamma(shape, 1), for one shape and a vector of levels."""
    return _shared(_log_gamma, jnp.stack([shape]), level)


def logit_beta_quantile(a: Array, b: Array, level: Array) -> Array:
    """The logit of the quantiles of Beta(a, b)."""
    return _shared(_logit_beta, jnp.stack([a, b]), level)


def student_quantile(df: Array, level: Array) -> Array:
    """The quantiles of the standard Student t."""
    return _shared(_student, jnp.stack([df]), level)


def log_gamma_ratio(x: Array) -> Array:
    """log Γ(x + ½) − log Γ(x) − ½ log x, without the cancellation of large x."""
    small = jnp.minimum(x, 30)
    direct = special.gammaln(small + 0.5) - special.gammaln(small) - jnp.log(small) / 2
    r = 1 / x
    return jnp.where(x < 30, direct, r * (-1 / 8 + r**2 * (1 / 192 + r**2 * (-1 / 640 + r**2 * 17 / 14336))))


def _is_large(shape: Array) -> Array:
    """Past this, an expansion about the normal is more exact than JAX's incomplete functions."""
    return shape > (3e4 if jnp.finfo(shape.dtype).bits == 64 else 100)


def _log_gamma_cumulants(shape: Array) -> Array:
    """The first four cumulants of the logarithm of a gamma variable, as series in 1/shape."""
    r = 1 / shape
    return jnp.stack([jnp.log(shape) - r / 2 - r**2 / 12, r + r**2 / 2 + r**3 / 6, -(r**2) - r**3, 2 * r**3])


def _cornish_fisher(cumulants: Array, level: Array) -> Array:
    mean, variance, third, fourth = cumulants
    skew, excess, z = third / variance**1.5, fourth / variance**2, special.ndtri(level)
    shift = skew * (z**2 - 1) / 6 + excess * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36
    return mean + jnp.sqrt(variance) * (z + shift)


def _invert(cdf: Callable[[Array], Array], cumulants: Array, level: Array, large: Array) -> Array:
    """Solve for the logit of the CDF, which is close to straight in both tails."""
    guess, sd = _cornish_fisher(cumulants, level), jnp.sqrt(cumulants[1])

    def excess(x: Array) -> Array:
        return jnp.where(large, (x - guess) / sd, special.logit(jnp.clip(cdf(x), 0, 1)) - special.logit(level))

    root = increasing_root(excess, guess, 2 / sd, sd * jnp.finfo(guess.dtype).eps ** 0.45)[0]
    return jnp.where(level <= 0, -jnp.inf, jnp.where(level >= 1, jnp.inf, root))


def _log_gamma(shapes: Array, level: Array) -> Array:
    large = _is_large(shapes[0])
    shape = jnp.where(large, 1, shapes[0])

    def cdf(u: Array) -> Array:
        return jnp.where(u < -40, jnp.exp(shape * u - lax.lgamma(shape + 1)), special.gammainc(shape, jnp.exp(u)))

    return _invert(cdf, _log_gamma_cumulants(jnp.maximum(shapes[0], 1)), level, large)


def _logit_beta(shapes: Array, level: Array) -> Array:
    large = _is_large(shapes.min())
    a, b = jnp.where(large, 1, shapes)

    def cdf(u: Array) -> Array:
        """Worked from the nearer end of (0, 1), where x is exact, and by its leading power where x would underflow."""
        near, far, held = jnp.where(u < 0, a, b), jnp.where(u < 0, b, a), jnp.minimum(abs(u), 60)
        tail = special.betainc(near, far, special.expit(-held)) * jnp.exp(near * (held - abs(u)))
        return jnp.where(u < 0, tail, 1 - tail)

    of_a, of_b = _log_gamma_cumulants(jnp.maximum(shapes, 1)).T
    return _invert(cdf, of_a + of_b * jnp.array([-1, 1, -1, 1]), level, large)


def _student(shapes: Array, level: Array) -> Array:
    df = shapes[0]
    large = _is_large(30 * jnp.sqrt(df) if jnp.finfo(df.dtype).bits == 32 else 10 * df)
    # df/(df + t²) is Beta(df/2, 1/2).
    logit = _logit_beta(jnp.stack([jnp.where(large, 1, df / 2), 0.5]), 2 * jnp.minimum(level, 1 - level))
    z = special.ndtri(level)
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    series = z + (terms[0] + (terms[1] + terms[2] / df) / df) / df
    return jnp.where(large, series, jnp.sign(level - 0.5) * jnp.sqrt(df) * jnp.exp(-logit / 2))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _shared(solver: Solver, shapes: Array, level: Array) -> Array:
    """solver(shapes, level), run once for each distinct set of shapes in a `vmap`.

    A solve takes microseconds on a CPU, longer than the rest of a closed form, and a batch has few distinct shapes.
    """
    valid = jnp.all((shapes > 0) & jnp.isfinite(shapes))
    shapes = jnp.where(valid, shapes, 1)
    if jax.default_backend() != "cpu":
        return jnp.where(valid, solver(shapes, level), jnp.nan)
    solve = custom_vmap(solver)

    @solve.def_vmap
    def solve_distinct(size: int, batched: list[bool], shapes: Array, level: Array) -> tuple[Array, bool]:
        if batched[1]:
            return jax.vmap(solver, (0 if batched[0] else None, 0))(shapes, level), True

        def solve_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
            solved, quantiles = state
            chosen = shapes[jnp.argmin(solved)]
            same = jnp.all(shapes == chosen, axis=1)
            return solved | same, jnp.where(same[:, None], solver(chosen, level)[None], quantiles)

        start = jnp.zeros(size, bool), jnp.zeros((size, len(level)), level.dtype)
        return lax.while_loop(lambda state: ~state[0].all(), solve_next, start)[1], True

    return jnp.where(valid, solve(shapes, level), jnp.nan)


@_shared.defjvp
def _shared_jvp(solver: Solver, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Central differences, because JAX's incomplete beta function has no derivative in its shapes."""
    (shapes, level), (shapes_dot, level_dot) = lax.stop_gradient(primals), tangents
    step = jnp.finfo(level.dtype).eps ** 0.25

    def slope(shapes_step: Any, level_step: Any) -> Array:
        above = _shared(solver, shapes + shapes_step, level + level_step)
        return jnp.nan_to_num(
            (above - _shared(solver, shapes - shapes_step, level - level_step)) / 2, posinf=0, neginf=0
        )

    level_step = step * jnp.minimum(level, 1 - level)
    tangent = slope(0, level_step) / jnp.where(level_step > 0, level_step, 1) * level_dot
    for k in range(len(shapes)):
        change = step * jnp.where(shapes[k] > 0, shapes[k], 1)
        tangent += slope(jnp.zeros_like(shapes).at[k].set(change), 0) / change * shapes_dot[k]
    return _shared(solver, *primals), tangent
