"""Let a trace ask a Python function for its values, at all the points that the interpreter holds at once.

The function is named by a number that is data. So one trace serves every function, and keeps none alive.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching

OfPoints = Callable[[np.ndarray], np.ndarray]  # from a row a point to a number for each

_functions: dict[int, OfPoints] = {}


@contextmanager
def registered(function: OfPoints) -> Iterator[float]:
    """Its handle, a small whole number."""
    handle = next(k for k in itertools.count() if _functions.setdefault(k, function) is function)
    try:
        yield float(handle)
    finally:
        del _functions[handle]


def call(handle: Array, point: Array) -> Array:
    """The registered function at one point. It has no gradient, and cannot be compiled."""
    return call_p.bind(handle, point)


def answer(handle: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For the interpreter, whose points have the coordinates first."""
    distinct, place = np.unique(points.reshape(len(points), -1).T, axis=0, return_inverse=True)
    return _functions[int(handle.flat[0])](distinct)[place].reshape(points.shape[1:])


def _batched(operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
    assert axes[0] is None and axes[1] is not None
    return call(operands[0], jnp.moveaxis(operands[1], axes[1], 1)), 0


call_p = Primitive("jbayes_call")
call_p.def_abstract_eval(lambda handle, point: point.update(shape=point.shape[1:]))
batching.primitive_batchers[call_p] = _batched
