"""Climb a log density by Newton's method, in a frame that follows its curvature.

The frame is a lower triangle whose columns are one local standard deviation long, so nothing depends on units.
Derivatives are differences along those columns. They need no gradient of the user's function, compile it only once,
and see a kink or a cliff as the smooth shape that it has at the scale of the posterior.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics import linalg, loops
from jbayes.numerics.trees import choose

_MAX_GROWTH = 4.0  # of a column in one step
_FUNNEL_DROP = 12.0  # nats of mass that a climb may lose before it counts as sliding down a funnel


class Spot(NamedTuple):
    """A position, its frame, its log density, and Laplace's estimate of the log mass around it (less a constant)."""

    position: Array
    frame: Array
    height: Array
    log_mass: Array


class Climb(NamedTuple):
    end: Spot
    heaviest: Spot  # of all the spots on the way, since the top of a funnel holds no mass
    converged: Array
    steps: Array


class _State(NamedTuple):
    climb: Climb
    direction: Array  # the whole Newton step from the end
    gain: Array  # what that step promises
    length: Array  # the share of it to try
    stopped: Array


def stencil_size(dimension: int) -> int:
    return dimension**2 + dimension + 1


def climb(
    log_density: Callable[[Array], Array],
    start: Array,
    frame: Array,
    widest: Array,
    max_steps: Any,
    exact: bool = False,
) -> Climb:
    """Climb to within 0.1 sd of a mode or, if `exact`, as near as rounding allows.

    No column of the frame grows past `widest` in any coordinate, and no first step goes past a few times that.
    """
    eps = jnp.finfo(start.dtype).eps
    precision = 30 * eps**0.5 if exact else 0.1

    def step(state: _State) -> _State:
        end, heaviest, _, steps = state.climb
        trial = end.position + state.length * state.direction
        noise = eps * jnp.where(jnp.isfinite(end.height), 1 + jnp.abs(end.height), 1)
        spacing = jnp.clip(4 * jnp.cbrt(noise), 0 if exact else 0.25, 1e3)
        height, slope, curvature = _differences(log_density, trial, spacing * end.frame)
        new_frame, slope, scales = _refit(end.frame, slope / spacing, curvature / spacing**2, widest)
        better = (height > end.height) & jnp.isfinite(new_frame.sum() + slope.sum())
        # A column that has just grown has not been tested at its new length.
        volume = linalg.log_determinant(new_frame) - jnp.log(jnp.maximum(scales, 1)).sum()
        spot = Spot(trial, new_frame, height, height + volume)
        direction, distance = linalg.product(new_frame, slope), jnp.linalg.norm(slope)
        steady = jnp.all((scales < 1.5) & (scales > 0.3))
        # Down a wall like exp(u), whole steps fall short every time, and gain more than they promise.
        outran = height - end.height > 1.15 * state.gain * state.length * (2 - jnp.minimum(state.length, 1))
        length = jnp.where(outran & (distance > 3) & (steps > 0), 2.0, 1.0)
        last = jnp.max(jnp.abs(trial - end.position) / widest)
        length = jnp.minimum(length, jnp.maximum(3 * last, 1) / jnp.max(jnp.abs(direction) / widest))

        # A step too short to matter still measures the frame anew.
        near = ~better & (state.gain * state.length**2 < precision**2 / 2) & jnp.isfinite(spot.log_mass + distance)
        accept = better | (near & (height > end.height - 1))
        converged = accept & steady & ((distance < precision) | near)
        converged |= ~accept & (state.gain * state.length**2 < precision**2 / 1e4) & jnp.isfinite(end.height)  # a cliff
        end = choose(accept, spot, end)
        heaviest = choose(end.log_mass > heaviest.log_mass, end, heaviest)
        lost = ~jnp.isfinite(end.height) | ((end.log_mass < heaviest.log_mass - _FUNNEL_DROP) & (not exact))
        return _State(
            Climb(end, heaviest, converged, steps + 1),
            jnp.where(accept, direction, state.direction),
            jnp.where(accept, distance**2 / 2, state.gain),
            jnp.where(accept, length, jnp.minimum(state.length / 4, 1)),
            converged | lost,
        )

    nowhere = Spot(start, frame, *jnp.full(2, -jnp.inf, start.dtype))
    no, zero = jnp.asarray(False), jnp.zeros((), start.dtype)
    state = _State(Climb(nowhere, nowhere, no, jnp.asarray(0)), jnp.zeros_like(start), zero, zero, no)
    state = loops.while_loop(lambda s: ~s.stopped & (s.climb.steps < max_steps), step, state)
    return state.climb


def _differences(log_density: Callable[[Array], Array], centre: Array, steps: Array) -> tuple[Array, Array, Array]:
    """The value, the slope and minus the second derivatives, in units of the columns of `steps`."""
    size = len(centre)
    first, second = np.triu_indices(size, 1)
    axes = np.eye(size)
    offsets = np.concatenate([axes, axes[first] + axes[second]])
    offsets = np.concatenate([np.zeros((1, size)), offsets, -offsets])
    padded = np.pad(offsets, ((0, -len(offsets) % 4), (0, 0)))  # whole SIMD vectors
    points = centre[:, None] + linalg.product(steps, jnp.asarray(padded.T, centre.dtype))
    values = lax.stop_gradient(jax.vmap(log_density, 1)(points))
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


def _refit(frame: Array, slope: Array, curvature: Array, widest: Array) -> tuple[Array, Array, Array]:
    """Change the frame so that the curvature is the identity; give it, the slope in it and each column's growth.

    This is elimination from the last column back, which keeps the frame lower triangular. Pivots are made positive.
    """
    index = np.arange(len(slope))

    def eliminate(state: Any, k: Any) -> tuple[Any, Array]:
        frame, slope, curvature = state
        row = jnp.where(index < k, curvature[k], 0)
        floor = jnp.maximum(_MAX_GROWTH**-2, jnp.max(jnp.abs(frame[:, k]) / widest) ** 2)
        definite = jnp.max(row**2 / jnp.maximum(jnp.abs(jnp.diagonal(curvature)), _MAX_GROWTH**-2))
        pivot = jnp.maximum(jnp.abs(curvature[k, k]), floor)
        pivot = jnp.where(pivot > definite, pivot, 2 * definite)
        ratio, scale = row / pivot, lax.rsqrt(pivot)
        stretch = jnp.where(index == k, scale, 1)
        frame = (frame - frame[:, k, None] * ratio[None, :]) * stretch[None, :]
        return (frame, (slope - slope[k] * ratio) * stretch, curvature - row[:, None] * ratio[None, :]), scale

    state = (frame, slope, curvature)
    (frame, slope, _), scales = lax.scan(eliminate, loops.alike(state), index, reverse=True, unroll=len(index) <= 2)
    return frame, slope, scales
