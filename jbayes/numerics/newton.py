"""Climb a log density by Newton's method, in a basis that follows its curvature.

The basis is a Cholesky factor of the local covariance. Its columns are one local standard deviation long, so nothing
depends on units. Derivatives are differences along those columns. They need no gradient of the user's function, use
its kernel alone, and see a kink or a cliff as the smooth shape that it has at the scale of the posterior.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jbayes._jax import host, loops
from jbayes.numerics import linalg
from jbayes.numerics.trees import choose

_MAX_GROWTH = 4.0  # of a column in one step
_FUNNEL_DROP = 12.0  # nats of mass that a climb may lose before it counts as sliding down a funnel
# In `widest`s. A longer stride could pass all the way down a funnel, to where rounding makes its mass look large.
_LONGEST_STRIDE = 2.0
_UNDERSHOOT = 1.15  # a step that gains so many times what it promised was too short
_FAR_FROM_MODE = 3  # sds, beyond which the step after such a one is doubled
# The curvature is steady, as it must be at a mode, where no column's length changes by a factor outside these.
_LEAST_STEADY_GROWTH, _MOST_STEADY_GROWTH = 0.3, 1.5
_MOST_LOSS = 1  # nats that a negligible step may lose and still be taken
_CLIFF_RATIO = 1e4  # a climb is at a cliff once a step fails that promises so many times less than tolerance²


class Laplace(NamedTuple):
    """A normal approximation about a position, or several along a first axis.

    Its log mass leaves out the constant d/2·log 2π.
    """

    position: Float[Array, "*modes dimension"]
    cholesky: Float[Array, "*modes dimension dimension"]
    log_density: Float[Array, " *modes"]
    log_mass: Float[Array, " *modes"]


class Ascent(NamedTuple):
    end: Laplace
    heaviest: Laplace  # of all on the way, since the top of a funnel holds no mass
    converged: Bool[Array, ""]
    steps: Int[Array, ""]


class _NewtonState(NamedTuple):
    ascent: Ascent
    direction: Float[Array, " dimension"]  # the whole Newton step from the end
    promised_gain: Float[Array, ""]  # of that step
    length: Float[Array, ""]  # the share of it to try
    stopped: Bool[Array, ""]


def stencil_size(dimension: int) -> int:
    """The evaluations of the density in one Newton step."""
    return dimension**2 + dimension + 1


def climb(
    target: Callable[[Array], Array],
    start: Float[Array, " dimension"],
    cholesky: Float[Array, "dimension dimension"],
    widest: Float[Array, " dimension"],
    max_steps: Array | int,
    precision: Array | float | None = 0.1,
) -> Ascent:
    """Climb a log density to within `precision` sds of a mode or, with None, as near as rounding allows.

    No column of the factor grows past `widest` in any coordinate, and no step goes past twice that.
    """
    eps, exact = jnp.finfo(start.dtype).eps, precision is None
    tolerance = 30 * eps**0.5 if precision is None else precision

    def step(state: _NewtonState) -> _NewtonState:
        end, heaviest, _, steps = state.ascent
        trial = end.position + state.length * state.direction
        noise = eps * jnp.where(jnp.isfinite(end.log_density), 1 + jnp.abs(end.log_density), 1)
        spacing = jnp.clip(4 * jnp.cbrt(noise), 0 if exact else 0.25, 1e3)
        log_density, gradient, negative_hessian = _differences(target, trial, spacing * end.cholesky)
        new_cholesky, gradient, growth = _refit(end.cholesky, gradient / spacing, negative_hessian / spacing**2, widest)
        gain = log_density - end.log_density
        better = (log_density > end.log_density) & jnp.isfinite(new_cholesky.sum() + gradient.sum())
        # A column that has just grown has not been tested at its new length.
        log_volume = linalg.log_determinant(new_cholesky) - jnp.log(jnp.maximum(growth, 1)).sum()
        reached = Laplace(trial, new_cholesky, log_density, log_density + log_volume)
        direction, distance = linalg.product(new_cholesky, gradient), jnp.sqrt(jnp.sum(gradient**2))
        steady = jnp.all((growth < _MOST_STEADY_GROWTH) & (growth > _LEAST_STEADY_GROWTH))

        # Down a wall like exp(u), whole steps fall short every time, and gain more than they promise.
        promised = state.promised_gain * state.length * (2 - jnp.minimum(state.length, 1))
        fell_short = gain > _UNDERSHOOT * promised
        length = jnp.where(fell_short & (distance > _FAR_FROM_MODE) & (steps > 0), 2.0, 1.0)
        last_stride = jnp.max(jnp.abs(trial - end.position) / widest)
        longest_stride = jnp.clip(3 * last_stride, 1, _LONGEST_STRIDE)
        length = jnp.minimum(length, longest_stride / jnp.max(jnp.abs(direction) / widest))

        # A step too short to matter still measures the curvature anew.
        at_stake = state.promised_gain * state.length**2
        negligible = ~better & (at_stake < tolerance**2 / 2) & jnp.isfinite(reached.log_mass + distance)
        accept = better | (negligible & (gain > -_MOST_LOSS))
        at_mode = accept & steady & ((distance < tolerance) | negligible)
        at_cliff = ~accept & (at_stake < tolerance**2 / _CLIFF_RATIO) & jnp.isfinite(end.log_density)
        end = choose(accept, reached, end)
        heaviest = choose(end.log_mass > heaviest.log_mass, end, heaviest)
        in_funnel = (end.log_mass < heaviest.log_mass - _FUNNEL_DROP) & (not exact)
        return _NewtonState(
            Ascent(end, heaviest, at_mode | at_cliff, steps + 1),
            jnp.where(accept, direction, state.direction),
            jnp.where(accept, distance**2 / 2, state.promised_gain),
            jnp.where(accept, length, jnp.minimum(state.length / 4, 1)),
            at_mode | at_cliff | in_funnel | ~jnp.isfinite(end.log_density),
        )

    def unfinished(state: _NewtonState) -> Array:
        return ~state.stopped & (state.ascent.steps < max_steps)

    no, zero = jnp.asarray(False), jnp.zeros((), start.dtype)
    nowhere = Laplace(start, cholesky, zero - jnp.inf, zero - jnp.inf)
    first = _NewtonState(Ascent(nowhere, nowhere, no, jnp.zeros((), int)), jnp.zeros_like(start), zero, zero, no)
    return loops.while_loop(unfinished, step, first).ascent


def _differences(target: Callable[[Array], Array], centre: Array, steps: Array) -> tuple[Array, Array, Array]:
    """The value, the gradient and the negative Hessian by central differences, in units of the columns of `steps`."""
    size = len(centre)
    first, second = np.triu_indices(size, 1)
    axes = np.eye(size)
    offsets = np.concatenate([axes, axes[first] + axes[second]])
    offsets = np.concatenate([np.zeros((1, size)), offsets, -offsets])
    padded = np.pad(offsets, ((0, -len(offsets) % 4), (0, 0)))  # whole SIMD vectors
    points = centre[:, None] + linalg.product(steps, jnp.asarray(padded.T, centre.dtype))
    values = lax.stop_gradient(host.vmap(target, 1)(points))
    up, down = (values[1 : len(offsets)] - values[0]).reshape(2, -1)
    # Beyond a cliff, pretend that the density falls: the climb then slides along the edge.
    up_known, down_known = jnp.isfinite(up), jnp.isfinite(down)
    fall = -jnp.maximum(jnp.abs(jnp.where(up_known, up, jnp.where(down_known, down, 1))), 0.02) * 1.2
    up, down = jnp.where(up_known, up, fall), jnp.where(down_known, down, fall)
    second_difference, clear = -(up + down), up_known & down_known
    place = np.diag(np.arange(size))
    place[first, second] = place[second, first] = size + np.arange(len(first))
    diagonal, both = second_difference[:size], clear[place] & clear[:size, None] & clear[None, :size]
    cross = jnp.where(both, (second_difference[place] - diagonal[:, None] - diagonal[None, :]) / 2, 0)
    return values[0], (up - down)[:size] / 2, jnp.where(axes == 1, diagonal[None, :], cross)


def _refit(cholesky: Array, gradient: Array, negative_hessian: Array, widest: Array) -> tuple[Array, Array, Array]:
    """Change the Cholesky factor so that the negative Hessian is the identity in its basis.

    Gives the new factor, the gradient in its basis, and each column's growth. This is elimination from the last column
    back, which keeps the factor lower triangular. Pivots are made positive.
    """
    index = np.arange(len(gradient))

    def eliminate(state: tuple[Array, Array, Array], k: Array) -> tuple[tuple[Array, Array, Array], Array]:
        cholesky, gradient, negative_hessian = state
        own, column = linalg.at(negative_hessian, k), linalg.at(cholesky.T, k)
        row = jnp.where(index < k, own, 0)
        floor = jnp.maximum(_MAX_GROWTH**-2, jnp.max(jnp.abs(column) / widest) ** 2)
        definite = jnp.max(row**2 / jnp.maximum(jnp.abs(linalg.diagonal(negative_hessian)), _MAX_GROWTH**-2))
        pivot = jnp.maximum(jnp.abs(linalg.at(own, k)), floor)
        pivot = jnp.where(pivot > definite, pivot, 2 * definite)
        ratio, growth = row / pivot, lax.rsqrt(pivot)
        stretch = jnp.where(index == k, growth, 1)
        cholesky = (cholesky - column[:, None] * ratio[None, :]) * stretch[None, :]
        gradient = (gradient - linalg.at(gradient, k) * ratio) * stretch
        return (cholesky, gradient, negative_hessian - row[:, None] * ratio[None, :]), growth

    state = loops.alike((cholesky, gradient, negative_hessian))
    (cholesky, gradient, _), growth = lax.scan(
        eliminate, state, jnp.asarray(index), reverse=True, unroll=len(index) <= 2
    )
    return cholesky, gradient, growth
