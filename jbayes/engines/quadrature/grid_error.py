"""The moments of a posterior on a grid, with their errors from nested rules and from what lies beyond the ends.

The *nested rules* of an axis are the two that take every other node along it.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jbayes._jax.fusion import constant
from jbayes.engines.quadrature.grid import Grid, Weighted

_ORDER = 8  # of the differences that measure roughness
# The share of the nested rules' gap, and of the roughness, that is taken to move a CDF. On a coarse grid even a normal
# density shows both, though its error is a hundredth of them. On a fine one only a kink, a jump or a spike does.
_COARSE, _SHARE_ON_COARSE, _SHARE_ON_FINE = 16, 0.1, 0.4
# A tail is not falling where its outermost slice has over this share of the next one's sum, and is not negligible. Most
# of its series then lies past those two slices, so only a walk along the tail can tell whether it converges.
_NOT_FALLING, _NEGLIGIBLE = 0.7, 1e-8
_LEAST_DECAY = 1e-4  # from one slice to the next, which bounds the sum of a tail's geometric series
# The factor on the mass that the differences show, since they see only the part of a narrow feature that is at a node.
_ROUGHNESS_MARGIN = 1.5


class Moments(NamedTuple):
    mean: Float[Array, " elements"]
    sd: Float[Array, " elements"]
    mean_error: Float[Array, " elements"]  # these two in sds
    sd_error: Float[Array, " elements"]
    cdf_error: Float[Array, ""]
    unbounded: Bool[Array, ""]  # some tail is not falling at the end of the grid


def moments(
    grid: Grid, found: Weighted, existing: Int[Array, " elements"], closed: Bool[Array, "2 dimension"] | bool
) -> Moments:
    """The mean and sd of each element, with their errors.

    `existing` counts how many of the two exist. `closed` marks the ends of the axes, low and high, that lie on a bound
    of the prior's support.

    Each sum that is needed is the nodes times a fixed pattern, so matrix products give them all.
    """
    patterns = _patterns(grid)
    offset = found.nodes.values - found.middle[:, None]
    mass, first, second = (
        jnp.matmul(part, patterns, precision="highest")
        for part in (
            found.weight,
            found.weight * offset,
            found.weight * offset * offset + found.weight * found.nodes.variance,
        )
    )
    shift = first[:, :1]
    variance = second[:, :1] - shift**2
    second = jnp.where(existing[:, None] >= 2, (second - 2 * shift * first + shift**2 * mass) / variance - mass, 0)
    first = jnp.where(existing[:, None] >= 1, (first - shift * mass) * lax.rsqrt(variance), 0)

    gap, beyond, unbounded = _errors(grid, jnp.concatenate([mass[None], first, second / 2]), closed)
    errors, size = gap + beyond, len(shift)
    share = _SHARE_ON_COARSE if grid.size <= _COARSE else _SHARE_ON_FINE
    return Moments(
        found.middle + shift[:, 0],
        jnp.sqrt(jnp.maximum(variance[:, 0], 0)),
        errors[1 : size + 1],
        errors[size + 1 :],
        beyond[0] + share * (errors[0] + _roughness(found.weight.reshape(grid.shape))),
        unbounded,
    )


def of_mass(grid: Grid, weight: Array) -> Array:
    """The share by which the evidence may be off. The gap between nested rules is about the root of that."""
    gap, beyond, _ = _errors(grid, jnp.matmul(weight, _patterns(grid), precision="highest")[None], False)
    return gap[0] ** 1.5 + beyond[0]


def _patterns(grid: Grid) -> Array:
    """Columns: ones; then for each axis alternating signs, its two ends, and the nodes next to those."""
    index = grid.indices
    shells = [index == place for place in (0, grid.size - 1, 1, grid.size - 2)]
    return constant(np.concatenate([np.ones((1, index.shape[1])), (-1.0) ** index, *shells]).T)


def _errors(grid: Grid, by_pattern: Array, closed: Array | bool) -> tuple[Array, Array, Array]:
    """For each row's sum, the nested rules' gap and what lies beyond the ends; and whether any tail fails to fall."""
    sums = jnp.abs(by_pattern[:, 1:].reshape(-1, 5, len(grid.shape)))
    # The alternating sum is half the gap between the two rules that take every other node of an axis.
    nested, outer, inner = sums[:, 0], sums[:, 1:3], sums[:, 3:]
    # Evenly spaced in t, a power-law tail is a geometric series.
    outer = jnp.where(closed, 0, outer)
    ratio = jnp.where(outer > 0, outer / inner, 0)
    beyond = jnp.sum(outer / jnp.where(ratio < 1, jnp.maximum(1 - ratio, _LEAST_DECAY), 1 / grid.size), axis=(1, 2))
    return nested.max(axis=1), beyond, jnp.any((ratio > _NOT_FALLING) & (outer > _NEGLIGIBLE))


def _roughness(weight: Array) -> Array:
    """The mass in features that are as narrow as a cell, such as the neck of a funnel, by high differences.

    Nested rules agree on such a feature when it lies midway between nodes, though both miss it.
    """
    size = len(weight)
    order = min(_ORDER, size - 1)
    differences = constant(np.diff(np.eye(size), order, axis=1) / 2**order)
    along = (jnp.tensordot(weight, differences, (axis, 0), precision="highest") for axis in range(weight.ndim))
    return _ROUGHNESS_MARGIN * jnp.stack([jnp.abs(difference).sum() for difference in along]).max()


def rounding(log_evidence: Array, grid: Grid) -> Array:
    """What floating point adds: noise in the log density, and nodes too close together to tell apart."""
    steps = jnp.max(jnp.abs(grid.centre / jnp.diagonal(grid.cholesky)))
    return 2 * jnp.finfo(grid.centre.dtype).eps * (jnp.abs(log_evidence) + steps)
