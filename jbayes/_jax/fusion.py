"""Steer XLA's fusion on the CPU, where a reshape or a stack fused into arithmetic stops it from being vectorised."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike


def flatten(tensor: Array) -> Array:
    return lax.optimization_barrier(tensor).ravel()


def stack(rows: Iterable[ArrayLike]) -> Array:
    return lax.optimization_barrier(jnp.stack(lax.optimization_barrier(list(rows))))


def constant(values: np.ndarray) -> Array:
    """A table of numbers for a compiled program.

    It is a copy because JAX keeps the dtype that it first gave a NumPy array, though a later program wants another.
    The barrier keeps XLA from working through the table, slowly, while it compiles.
    """
    return lax.optimization_barrier(jnp.asarray(np.array(values, dtype=jnp.result_type(float), order="C")))
