"""JAX's loops, made to work under `shard_map`.

Under `shard_map` a loop's state must be typed from the start as varying over the mesh axes that it will vary over.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

State = TypeVar("State")
Tree = TypeVar("Tree")


def while_loop(unfinished: Callable[[State], Array], step: Callable[[State], State], start: State) -> State:
    cast = _caster(lambda: (start, step(start), unfinished(start)))
    return lax.while_loop(unfinished, lambda state: cast(step(state)), cast(start))


def fori_loop(low: Array | int, high: Array | int, step: Callable[[Array, State], State], start: State) -> State:
    cast = _caster(lambda: (start, step(jnp.asarray(low), start), high))
    return lax.fori_loop(low, high, lambda index, state: cast(step(index, state)), cast(start))


def cond(condition: Array, first: Callable[[], Tree], second: Callable[[], Tree]) -> Tree:
    cast = _caster(lambda: (first(), second(), condition))
    return lax.cond(condition, lambda: cast(first()), lambda: cast(second()))


def alike(tree: Tree) -> Tree:
    """With every leaf varying over the axes that any does."""
    return _caster(lambda: tree)(tree)


def under_shard_map() -> bool:
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def _caster(trial: Callable[[], PyTree]) -> Callable[[Tree], Tree]:
    """A function that types every leaf as varying over each mesh axis that any result of `trial` varies over."""
    if not under_shard_map():
        return lambda tree: tree
    axes = frozenset().union(*(kind.manual_axis_type.varying for kind in jax.make_jaxpr(trial)().out_avals))

    def cast(leaf: Array) -> Array:
        missing = tuple(axes - jax.typeof(leaf).manual_axis_type.varying)
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return lambda tree: jax.tree.map(cast, tree)
