"""Indexing and choosing, on every leaf of a pytree."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def choose(condition: Array, first: Any, second: Any) -> Any:
    """`where` on two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


def assign(tree: Any, index: Any, values: Any) -> None:
    for whole, part in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        whole[index] = part
