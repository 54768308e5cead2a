"""Roots of increasing functions."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

_MAX_STEPS = 80


def increasing_root(function: Callable[[Array], tuple[Array, Array]], start: Array, scale: Any, tol: Any) -> Array:
    """Solve function(x)[0] = 0 elementwise, given the slope in function(x)[1]. No gradient flows through this.

    Newton's method, kept inside the bracket found so far. Until there is one, a step is at most `scale`, which doubles.
    An element stops once its step is under `tol`.
    """
    start, scale, tol = lax.stop_gradient((start, scale, tol))

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, low, high, reach, last_step, done, steps = state
        value, slope = lax.stop_gradient(function(x))
        low, high = jnp.where(value < 0, x, low), jnp.where(value < 0, high, x)
        step = jnp.where(slope > 0, -value / slope, jnp.nan)
        bracketed = jnp.isfinite(high - low)
        useful = (x + step >= low) & (x + step <= high) & (jnp.abs(step) <= jnp.where(bracketed, last_step, reach))
        fallback = jnp.where(bracketed, (low + high) / 2 - x, jnp.where(value < 0, reach, -reach))
        step = jnp.where(done, 0, jnp.where(useful, step, fallback))
        finished = ~(jnp.abs(step) > jnp.where(useful, tol, tol / 16)) | jnp.isnan(value)
        return x + step, low, high, 2 * reach, 0.9 * jnp.abs(step), finished, steps + 1

    far = jnp.full_like(start, jnp.inf)
    state = (start, -far, far, scale + jnp.zeros_like(start), far, jnp.zeros(start.shape, bool), jnp.asarray(0))
    return lax.while_loop(lambda s: ~s[-2].all() & (s[-1] < _MAX_STEPS), improve, state)[0]
