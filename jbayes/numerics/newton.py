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

from jbayes._jax import host, loops
from jbayes.numerics import linalg
from jbayes.numerics.trees import choose

_MAX_GROWTH = 4.0  # of a column in one step
_FUNNEL_DROP = 12.0  # nats of mass that a climb may lose before it counts as sliding down a funnel
# In `widest`s. A longer stride could pass all the way down a funnel, to where rounding makes its mass look large.
_LONGEST_STRIDE = 2.0
_OUTRUN = 1.15  # a step that gains so many times what it promised was too short


class Laplace(NamedTuple):
    """A normal approximation about a position. Its log mass leaves out the constant d/2·log 2π."""

    position: Array
    cholesky: Array
    log_density: Array
    log_mass: Array


class Ascent(NamedTuple):
    end: Laplace
    heaviest: Laplace  # of all on the way, since the top of a funnel holds no mass
    converged: Array
    steps: Array


class _NewtonState(NamedTuple):
    ascent: Ascent
    direction: Array  # the whole Newton step from the end
    promised_gain: Array  # of that step
    length: Array  # the share of it to try
    stopped: Array


def stencil_size(dimension: int) -> int:
    return dimension**2 + dimension + 1


def climb(
    target: Callable[[Array], Array],
    start: Array,
    cholesky: Array,
    widest: Array,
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
        log_density, slope, curvature = _differences(target, trial, spacing * end.cholesky)
        new_cholesky, slope, growth = _refit(end.cholesky, slope / spacing, curvature / spacing**2, widest)
        gain = log_density - end.log_density
        better = (log_density > end.log_density) & jnp.isfinite(new_cholesky.sum() + slope.sum())
        # A column that has just grown has not been tested at its new length.
        log_volume = linalg.log_determinant(new_cholesky) - jnp.log(jnp.maximum(growth, 1)).sum()
        reached = Laplace(trial, new_cholesky, log_density, log_density + log_volume)
        direction, distance = linalg.product(new_cholesky, slope), jnp.sqrt(jnp.sum(slope**2))
        steady = jnp.all((growth < 1.5) & (growth > 0.3))

        # Down a wall like exp(u), whole steps fall short every time, and gain more than they promise.
        promised = state.promised_gain * state.length * (2 - jnp.minimum(state.length, 1))
        length = jnp.where((gain > _OUTRUN * promised) & (distance > 3) & (steps > 0), 2.0, 1.0)
        last_stride = jnp.max(jnp.abs(trial - end.position) / widest)
        length = jnp.minimum(
            length, jnp.clip(3 * last_stride, 1, _LONGEST_STRIDE) / jnp.max(jnp.abs(direction) / widest)
        )

        # A step too short to matter still measures the curvature anew.
        at_stake = state.promised_gain * state.length**2
        negligible = ~better & (at_stake < tolerance**2 / 2) & jnp.isfinite(reached.log_mass + distance)
        accept = better | (negligible & (gain > -1))
        at_mode = accept & steady & ((distance < tolerance) | negligible)
        at_cliff = ~accept & (at_stake < tolerance**2 / 1e4) & jnp.isfinite(end.log_density)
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
    """The value, the slope and minus the second derivatives, in units of the columns of `steps`."""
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
    bend, clear = -(up + down), up_known & down_known
    place = np.diag(np.arange(size))
    place[first, second] = place[second, first] = size + np.arange(len(first))
    diagonal, both = bend[:size], clear[place] & clear[:size, None] & clear[None, :size]
    cross = jnp.where(both, (bend[place] - diagonal[:, None] - diagonal[None, :]) / 2, 0)
    return values[0], (up - down)[:size] / 2, jnp.where(axes == 1, diagonal[None, :], cross)


def _refit(cholesky: Array, slope: Array, curvature: Array, widest: Array) -> tuple[Array, Array, Array]:
    """Change the factor so that the curvature is the identity; give it, the slope in it and each column's growth.

    This is elimination from the last column back, which keeps the factor lower triangular. Pivots are made positive.
    """
    index = np.arange(len(slope))

    def eliminate(state: tuple[Array, Array, Array], k: Array) -> tuple[tuple[Array, Array, Array], Array]:
        cholesky, slope, curvature = state
        own, column = linalg.at(curvature, k), linalg.at(cholesky.T, k)
        row = jnp.where(index < k, own, 0)
        floor = jnp.maximum(_MAX_GROWTH**-2, jnp.max(jnp.abs(column) / widest) ** 2)
        definite = jnp.max(row**2 / jnp.maximum(jnp.abs(linalg.diagonal(curvature)), _MAX_GROWTH**-2))
        pivot = jnp.maximum(jnp.abs(linalg.at(own, k)), floor)
        pivot = jnp.where(pivot > definite, pivot, 2 * definite)
        ratio, growth = row / pivot, lax.rsqrt(pivot)
        stretch = jnp.where(index == k, growth, 1)
        cholesky = (cholesky - column[:, None] * ratio[None, :]) * stretch[None, :]
        slope = (slope - linalg.at(slope, k) * ratio) * stretch
        return (cholesky, slope, curvature - row[:, None] * ratio[None, :]), growth

    state = loops.alike((cholesky, slope, curvature))
    (cholesky, slope, _), growth = lax.scan(eliminate, state, jnp.asarray(index), reverse=True, unroll=len(index) <= 2)
    return cholesky, slope, growth
