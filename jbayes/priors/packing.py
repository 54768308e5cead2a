"""Priors as pytrees of plain floats, so that new numbers compile nothing.

NumPyro's own flattening drops support checks, keeps integers as integers, and holds derived numbers beside the named
ones, which then get no gradient. A packed distribution is rebuilt from its named arguments wherever it has them.
"""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree
from numpyro.distributions import Distribution

from jbayes._jax.graph import is_traced


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Named:
    """A distribution as its class and the arguments of its constructor."""

    arguments: dict[str, Array | np.ndarray]
    kind: type[Distribution] = field(metadata={"static": True})

    def build(self) -> Distribution:
        return self.kind(**self.arguments)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Flattened:
    """A distribution that cannot be rebuilt from named arguments, as NumPyro flattens it."""

    parts: tuple[PyTree, ...]
    kind: type[Distribution] = field(metadata={"static": True})
    layout: Hashable = field(metadata={"static": True})

    def build(self) -> Distribution:
        distribution = self.kind.tree_unflatten(self.layout, unpack(self.parts))
        distribution._validate_args = True
        return distribution


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pinned:
    """A packed distribution of the user's own class, with the trace of its density: log_prob(value, *its numbers)."""

    packed: PyTree
    log_prob: Callable[..., Array] = field(metadata={"static": True})

    def build(self) -> Distribution:
        distribution, numbers = unpack(self.packed), jax.tree.leaves(self.packed)
        distribution.log_prob = lambda value: self.log_prob(value, *numbers)
        return distribution


def pack(tree: PyTree) -> PyTree:
    return jax.tree.map(_pack_leaf, tree, is_leaf=lambda node: isinstance(node, Distribution))


def unpack(tree: PyTree) -> PyTree:
    def is_packed(node: object) -> bool:
        return isinstance(node, Named | _Flattened | Pinned)

    return jax.tree.map(lambda node: node.build() if is_packed(node) else node, tree, is_leaf=is_packed)


def as_float(value: Any) -> Array | np.ndarray:
    if is_traced(value):
        return value * 1.0
    array = np.asarray(value)
    return array if array.dtype == bool else array.astype(np.float64)


def _pack_leaf(leaf: Distribution | ArrayLike) -> Named | _Flattened | Array | np.ndarray:
    if not isinstance(leaf, Distribution):
        return as_float(leaf)
    kind = type(leaf)
    names = set(inspect.signature(kind).parameters) - {"validate_args"}
    keeps_arguments = all(name in vars(leaf) and not hasattr(kind, name) for name in names)
    if names and names == set(leaf.arg_constraints) and keeps_arguments:
        return Named({name: as_float(getattr(leaf, name)) for name in names}, kind)
    parts, layout = leaf.tree_flatten()
    return _Flattened(pack(parts), kind, layout)
