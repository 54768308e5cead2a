"""Indexing, joining and choosing, on every leaf of a pytree."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

Tree = TypeVar("Tree")


def choose(condition: Array, first: Tree, second: Tree) -> Tree:
    """`where` on two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def take(tree: Tree, index: object) -> Tree:
    """`leaf[index]` for every leaf."""
    return jax.tree.map(lambda x: x[index], tree)


def joined(*trees: Tree) -> Tree:
    """Pytrees of NumPy arrays, end to end along their first axis."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def assign(tree: PyTree, index: object, values: PyTree) -> None:
    """`leaf[index] = value` in place, for a pytree of NumPy arrays."""
    for whole, part in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        whole[index] = part
