"""CDFs and quantiles of the gamma, beta and Student t distributions, differentiable in their shapes."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jbayes._jax import lanes, settings
from jbayes.numerics.incomplete import beta_tails, gamma_tails
from jbayes.numerics.roots import increasing_root


def log_gamma_quantile(shape: Array, level: Array) -> Array:
    """The logarithm of the quantiles of Gamma(shape, 1), for one shape and a vector of levels."""
    return _quantile(_GAMMA, jnp.stack([shape]), level)


def logit_beta_quantile(a: Array, b: Array, level: Array) -> Array:
    """The logit of the quantiles of Beta(a, b)."""
    return _quantile(_BETA, jnp.stack([a, b]), level)


def student_quantile(df: Array, level: Array) -> Array:
    """The quantiles of the standard Student t."""
    return _quantile(_STUDENT, jnp.stack([df]), level)


def log_gamma_cdf(shape: Array, u: Array) -> Array:
    """At u, of the logarithm of a gamma variable."""
    return jax.nn.sigmoid(_GAMMA.log_odds(jnp.stack([shape]), u))


def logit_beta_cdf(a: Array, b: Array, u: Array) -> Array:
    return jax.nn.sigmoid(_BETA.log_odds(jnp.stack([a, b]), u))


def student_cdf(df: Array, t: Array) -> Array:
    """df/(df + t²) is Beta(df/2, 1/2)."""
    tiny = jnp.finfo(t.dtype).eps ** 0.5
    size = jnp.where(abs(t) < tiny, tiny, abs(t))
    tail = jnp.exp(beta_tails(df / 2, jnp.full_like(df, 0.5), jnp.log(df) - 2 * jnp.log(size))[0]) / 2
    return jnp.where(t < -tiny, tail, 0.5 + (0.5 - tail) * (t / size))


def log_gamma_ratio(x: Array) -> Array:
    """log Γ(x + ½) − log Γ(x) − ½ log x, without the cancellation of large x."""
    # Γ's recurrence moves a small x to where the series holds.
    small, r = jnp.minimum(x, 16), 1 / jnp.where(x < 16, x + 16, x)
    steps = math.prod((small + k) / (small + k + 0.5) for k in range(16)) * jnp.sqrt(1 + 16 / small)
    series = r * (-1 / 8 + r**2 * (1 / 192 + r**2 * (-1 / 640 + r**2 * 17 / 14336)))
    return series + jnp.where(x < 16, jnp.log(steps), 0)


def _log_gamma_cumulants(shape: Array) -> Array:
    """The first four cumulants of the logarithm of a gamma variable, as series in 1/shape."""
    r = 1 / shape
    return jnp.stack([jnp.log(shape) - r / 2 - r**2 / 12, r + r**2 / 2 + r**3 / 6, -(r**2) - r**3, 2 * r**3])


def _logit_beta_cumulants(shapes: Array) -> Array:
    of_a, of_b = _log_gamma_cumulants(shapes).T
    return of_a + of_b * jnp.array([-1, 1, -1, 1])


class _TailDistribution(NamedTuple):
    """A distribution on the real line, by its two log tails and, for large shapes, its cumulants."""

    tails: Callable[[Array, Array], tuple[Array, Array]]
    cumulants: Callable[[Array], Array]

    def _expansion(self, shapes: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Whether the expansion about the normal is the more exact, and its mean, sd, skewness and excess."""
        mean, variance, third, fourth = self.cumulants(jnp.maximum(shapes, 1))
        large = shapes.min() > (1e6 if jnp.finfo(shapes.dtype).bits == 64 else 100)
        return large, mean, jnp.sqrt(variance), third / variance**1.5, fourth / variance**2

    def log_odds(self, shapes: Array, u: Array) -> Array:
        """The logit of the CDF, which is close to straight in both tails."""
        large, mean, sd, skew, excess = self._expansion(shapes)
        below, above = self.tails(jnp.where(large, 1, shapes), u)
        x = jnp.clip((u - mean) / sd, -9, 9)
        z = jnp.where(large, x - skew * (x**2 - 1) / 6 - excess * (x**3 - 3 * x) / 24, 0)
        z += jnp.where(large, skew**2 * (4 * x**3 - 7 * x) / 36, 0)
        tail = lax.erfc(abs(z) * 0.5**0.5) / 2
        return jnp.where(large, jnp.where(z < 0, 1, -1) * special.logit(tail), below - above)

    def solve(self, shapes: Array, level: Array) -> Array:
        """From Cornish and Fisher's guess."""
        (_, mean, sd, skew, excess), z = self._expansion(shapes), special.ndtri(level)
        shift = skew * (z**2 - 1) / 6 + excess * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36
        root = increasing_root(
            lambda u: self.log_odds(shapes, u) - special.logit(level),
            mean + sd * (z + shift),
            2 / sd,
            sd * jnp.finfo(sd.dtype).eps ** 0.45,
        )[0]
        return jnp.where(level <= 0, -jnp.inf, jnp.where(level >= 1, jnp.inf, root))


class _StudentDistribution(NamedTuple):
    def log_odds(self, shapes: Array, t: Array) -> Array:
        return special.logit(student_cdf(shapes[0], t))

    def solve(self, shapes: Array, level: Array) -> Array:
        logit = _BETA.solve(jnp.stack([shapes[0] / 2, 0.5]), 2 * jnp.minimum(level, 1 - level))
        return jnp.sign(level - 0.5) * jnp.sqrt(shapes[0]) * jnp.exp(-logit / 2)


_GAMMA = _TailDistribution(lambda shapes, u: gamma_tails(shapes[0], u), lambda shapes: _log_gamma_cumulants(shapes[0]))
_BETA = _TailDistribution(lambda shapes, u: beta_tails(shapes[0], shapes[1], u), _logit_beta_cumulants)
_STUDENT = _StudentDistribution()


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _quantile(kind: _TailDistribution | _StudentDistribution, shapes: Array, level: Array) -> Array:
    """A solve takes microseconds, longer than the rest of a closed form, so sections of equal shapes share it."""
    valid = jnp.all((shapes > 0) & jnp.isfinite(shapes))
    return jnp.where(valid, lanes.once_for_each_kind(kind.solve, jnp.where(valid, shapes, 1), level), jnp.nan)


@_quantile.defjvp
@settings.standard()
def _quantile_jvp(
    kind: _TailDistribution | _StudentDistribution, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The implicit derivative."""
    root = _quantile(kind, *primals)
    known = jnp.isfinite(root)
    at, shapes = jnp.where(known, root, 0), jnp.where(known.any(), primals[0], 1)
    slope = jax.jvp(partial(kind.log_odds, shapes), (at,), (jnp.ones_like(at),))[1]
    moved = jax.jvp(
        lambda shapes, level: special.logit(level) - kind.log_odds(shapes, at),
        (shapes, jnp.where(known, primals[1], 0.5)),
        tangents,
    )[1]
    return root, jnp.where(known, moved / slope, 0)
