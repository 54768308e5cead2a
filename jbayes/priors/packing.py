"""Priors as pytrees of plain floats, so that new numbers compile nothing.

NumPyro's own flattening drops support checks, keeps integers as integers, and holds derived numbers beside the named
ones, which then get no gradient. A packed distribution is rebuilt from its named arguments wherever it has them.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution

from jbayes._jax.graph import is_traced


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Named:
    arguments: dict[str, Any]
    kind: type = field(metadata={"static": True})

    def build(self) -> Distribution:
        return self.kind(**self.arguments)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Flattened:
    parts: tuple[Any, ...]
    kind: Any = field(metadata={"static": True})
    layout: Any = field(metadata={"static": True})

    def build(self) -> Distribution:
        distribution = self.kind.tree_unflatten(self.layout, unpack(self.parts))
        distribution._validate_args = True
        return distribution


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pinned:
    """A packed distribution of the user's own class, with the trace of its density: log_prob(value, *its numbers)."""

    packed: Any
    log_prob: Callable[..., Any] = field(metadata={"static": True})

    def build(self) -> Any:
        distribution, numbers = unpack(self.packed), jax.tree.leaves(self.packed)
        distribution.log_prob = lambda value: self.log_prob(value, *numbers)
        return distribution


def pack(tree: Any) -> Any:
    return jax.tree.map(_pack_leaf, tree, is_leaf=lambda node: isinstance(node, Distribution))


def unpack(tree: Any) -> Any:
    def is_packed(node: Any) -> bool:
        return isinstance(node, Named | _Flattened | Pinned)

    return jax.tree.map(lambda node: node.build() if is_packed(node) else node, tree, is_leaf=is_packed)


def as_float(value: Any) -> Any:
    if is_traced(value):
        return value * 1.0
    array = np.asarray(value)
    return array if array.dtype == bool else array.astype(np.float64)


def _pack_leaf(leaf: Any) -> Any:
    if not isinstance(leaf, Distribution):
        return as_float(leaf)
    kind = type(leaf)
    names = set(inspect.signature(kind).parameters) - {"validate_args"}
    if names and names == set(leaf.arg_constraints) and all(n in vars(leaf) and not hasattr(kind, n) for n in names):
        return Named({name: as_float(getattr(leaf, name)) for name in names}, kind)
    parts, layout = leaf.tree_flatten()
    return _Flattened(pack(parts), kind, layout)
