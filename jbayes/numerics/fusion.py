"""Steer XLA's fusion on the CPU, where a reshape or a stack fused into arithmetic stops it from being vectorised."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def flatten(tensor: Array) -> Array:
    return lax.optimization_barrier(tensor).ravel()


def stack(rows: Iterable[Any]) -> Array:
    return lax.optimization_barrier(jnp.stack(lax.optimization_barrier(list(rows))))
