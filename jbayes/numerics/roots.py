"""Roots of increasing functions."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes._jax import loops

_MAX_STEPS = 60
_FIRST_REACH = 4  # before there is a bracket, a step may move the function by this much at the guessed slope
_SHORT_SECANT = 30  # in tol². The secant method's next error goes as the product of its last two steps.


class _SecantState(NamedTuple):
    """The loop carries these as the rows of one array."""

    x: Array
    step: Array  # the one that led to x; zero once done
    value: Array  # before that step
    slope: Array
    low: Array  # the bracket
    high: Array


_X, _STEP, _SLOPE = map(_SecantState._fields.index, ("x", "step", "slope"))


def increasing_root(
    function: Callable[[Array], Array], start: Array, slope: Array | float, tol: Array | float
) -> tuple[Array, Array]:
    """Solve function(x) = 0 elementwise, from a guess at the root and its slope. Gives both, with no gradient.

    The secant method, kept inside the bracket found so far. An element stops once its step is under `tol`.
    """
    start, slope, tol = lax.stop_gradient(jnp.broadcast_arrays(start, slope, tol))
    reach = _FIRST_REACH / slope

    def improve(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        stacked, count = carry
        old = _SecantState(*stacked)
        value = lax.stop_gradient(function(old.x))
        low, high = jnp.where(value < 0, old.x, old.low), jnp.where(value < 0, old.high, old.x)
        first, done = count == 0, (old.step == 0) & (count > 0)
        slope = jnp.where(first | done, old.slope, (value - old.value) / old.step)
        step, width = -value / slope, high - low
        longest = jnp.where(
            width < jnp.inf, jnp.where(count % 3 == 2, 0.5, 1) * width, jnp.fmax(reach, 3 * abs(old.step))
        )
        useful = (slope > 0) & (slope < jnp.inf) & (abs(step) <= longest)
        step = jnp.where(useful, step, jnp.where(value < 0, 1, -1) * jnp.fmin(width / 2, longest))
        # A slope is trusted only once it has been measured, and over a short way.
        settled = useful & ~first & (abs(step) <= tol) & (abs(step * old.step) <= _SHORT_SECANT * tol**2)
        step = jnp.where(first & (abs(step) < tol / 4), tol / 4, jnp.where(done, 0, step))
        settled |= ~(width > tol / 16) | jnp.isnan(value + step)
        return jnp.stack([old.x + step, jnp.where(settled, 0, step), value, slope, low, high]), count + 1

    def unfinished(carry: tuple[Array, Array]) -> Array:
        stacked, count = carry
        is_first = count == 0
        is_moving = jnp.any(stacked[_STEP] != 0)
        return is_first | (is_moving & (count < _MAX_STEPS))

    zero = jnp.zeros_like(start)
    state = jnp.stack([start, zero, zero, slope, zero - jnp.inf, zero + jnp.inf]), jnp.asarray(0)
    stacked, _ = loops.while_loop(unfinished, improve, state)
    return stacked[_X], stacked[_SLOPE]
