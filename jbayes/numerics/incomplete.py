"""Both tails of the gamma and beta distributions, as logarithms that are exact however small the tail.

On the log or logit scale each density is log-concave. So the smaller tail is the density at the point times the
integral of a falling function, which one Gauss–Legendre rule gives. With no loop, it is differentiable in the shapes.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_DEPTH = 30.0  # nats of fall that the rule spans
_SHIFT = 4  # a small shape is raised by this much, by recurrence, so that the integrand has one scale


def _by_series(x: Array, coefficients: list[float], direct: Callable[[Array], Array]) -> Array:
    """On a CPU, XLA's own expm1 and log1p are not vectorised."""
    small = jnp.abs(x) < 0.03
    near, series = jnp.where(small, x, 0), jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        series = (series + coefficient) * near
    return jnp.where(small, series, direct(x))


def expm1(x: Array) -> Array:
    return _by_series(x, [1 / math.factorial(k) for k in range(1, 8)], lambda x: jnp.exp(x) - 1)


def log1p(x: Array) -> Array:
    return _by_series(x, [-((-1) ** k) / k for k in range(1, 10)], lambda x: jnp.log(1 + x))


def log1mexp(x: Array) -> Array:
    """log(1 − eˣ) for x ≤ 0."""
    near = x > -0.7
    return jnp.where(near, jnp.log(-expm1(jnp.where(near, x, -1))), log1p(-jnp.exp(jnp.where(near, -1, x))))


def stirling_remainder(x: Array) -> Array:
    """log Γ(x) less Stirling's formula. With it, the large terms of a density cancel on paper and not in floats."""
    small, raised = jnp.minimum(x, 8), jnp.where(x < 8, x + 8, x)
    square = 1 / raised**2
    series = (
        1 / 12
        - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square * (1 / 1188 - square * 691 / 360360))))
    ) / raised
    steps = math.prod((small + k) / (small + 8) for k in range(1, 8))
    return series + jnp.where(x < 8, (small + 0.5) * jnp.log(1 + 8 / small) - jnp.log(steps) - 8, 0)


def log_gamma_pdf(shape: Array, u: Array) -> Array:
    """Of u, the logarithm of a Gamma(shape, 1) variable."""
    offset = u - jnp.log(shape)
    return shape * (offset - expm1(offset)) + jnp.log(shape / (2 * np.pi)) / 2 - stirling_remainder(shape)


def logit_beta_pdf(a: Array, b: Array, u: Array) -> Array:
    """The log density of u, the logit of a Beta(a, b) variable."""
    total, lesser = a + b, jnp.where(a < b, a, b)  # written about the lesser shape, whose terms are the smaller
    offset = jnp.where(a < b, 1, -1) * (u - jnp.log(a / b))
    held = jnp.minimum(offset, 0.7 * np.log(jnp.finfo(offset.dtype).max))
    log_ratio = log1p(lesser / total * expm1(held)) + (offset - held)
    constant = jnp.log(a / total * b / (2 * np.pi)) / 2 - stirling_remainder(a) - stirling_remainder(b)
    return lesser * offset - total * log_ratio + constant + stirling_remainder(total)


def gamma_tails(shape: Array, u: Array) -> tuple[Array, Array]:
    """log P(G < eᵘ) and log P(G > eᵘ) for G ~ Gamma(shape, 1)."""
    u = jnp.minimum(u, 0.45 * np.log(jnp.finfo(u.dtype).max))
    x = jnp.exp(u)
    upper = x > shape + 1
    sign, raised = jnp.where(upper, 1, -1), jnp.where(upper, shape, shape + _SHIFT)
    area = lowered = _area(lambda s: x * expm1(sign * s) - sign * raised * s, sign * (x - raised), x)
    for k in reversed(range(_SHIFT)):
        lowered = (1 + jnp.where(upper, 0, x) * lowered) / (shape + k)
    return _both(log_gamma_pdf(shape, u) + jnp.log(jnp.where(upper, area, lowered)), upper)


def beta_tails(a: Array, b: Array, u: Array) -> tuple[Array, Array]:
    """log P(logit B < u) and log P(logit B > u) for B ~ Beta(a, b)."""
    upper = u > jnp.log((a + 1) / (b + 1))
    near, far, v = jnp.where(upper, b, a), jnp.where(upper, a, b), jnp.where(upper, -u, u)
    # Written in the lesser of x and 1 − x, which is exact.
    lesser, sign, total = jax.nn.sigmoid(jnp.where(v < 0, v, -v)), jnp.where(v < 0, -1, 1), a + b + _SHIFT
    pull = jnp.where(v < 0, near + _SHIFT, -far)
    area = _area(
        lambda s: pull * s + total * log1p(lesser * expm1(sign * s)),
        pull + sign * total * lesser,
        total * lesser * (1 - lesser),
    )
    x = jnp.where(v < 0, lesser, 1 - lesser)
    for k in reversed(range(_SHIFT)):
        area = (1 + x * (a + b + k) * area) / (near + k)
    return _both(logit_beta_pdf(a, b, u) + jnp.log(area), upper)


def _area(fall: Callable[[Array], Array], slope: Array, curvature: Array) -> Array:
    """∫ exp(−fall(s)) ds from 0 to ∞, for a convex fall that starts at zero with these two derivatives."""
    reach = 2 * _DEPTH / (slope + jnp.sqrt(slope**2 + 2 * _DEPTH * curvature))
    for _ in range(2):  # Newton's method, on log scales
        depth, growth = jax.jvp(fall, (reach,), (reach,))
        reach = lax.stop_gradient(reach * jnp.exp(jnp.log(_DEPTH / depth) * depth / growth))
    nodes, weights = (jnp.asarray(x.tolist(), reach.dtype) / 2 for x in (_NODES + 1, _WEIGHTS))
    reach = lax.optimization_barrier(reach)  # or XLA would work it out again at every node
    return reach * jnp.sum(weights * jax.vmap(lambda t: jnp.exp(-fall(reach * t)), out_axes=-1)(nodes), axis=-1)


def _both(found: Array, is_upper: Array) -> tuple[Array, Array]:
    other = log1mexp(jnp.minimum(found, -jnp.finfo(found.dtype).eps))
    return jnp.where(is_upper, other, found), jnp.where(is_upper, found, other)
