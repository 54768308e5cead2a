"""JAX's loops, made to work under `shard_map`, and one for lanes of uneven length.

Under `shard_map` a loop's state must be typed from the start as varying over the mesh axes that it will vary over.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jbayes.numerics.trees import take

_SHARE = 16  # one lane in so many takes each step of an uneven loop
_LEAST_LANES = 64


def while_loop(unfinished: Callable[[Any], Any], step: Callable[[Any], Any], start: Any) -> Any:
    cast = _caster(lambda: (start, step(start), unfinished(start)))
    return lax.while_loop(unfinished, lambda state: cast(step(state)), cast(start))


def fori_loop(low: Any, high: Any, step: Callable[[Array, Any], Any], start: Any) -> Any:
    cast = _caster(lambda: (start, step(jnp.asarray(low), start), high))
    return lax.fori_loop(low, high, lambda index, state: cast(step(index, state)), cast(start))


def cond(condition: Array, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    cast = _caster(lambda: (first(), second(), condition))
    return lax.cond(condition, lambda: cast(first()), lambda: cast(second()))


def alike(tree: Any) -> Any:
    """With every leaf varying over the axes that any does."""
    return _caster(lambda: tree)(tree)


def _caster(trial: Callable[[], Any]) -> Callable[[Any], Any]:
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return lambda tree: tree
    axes = frozenset().union(*(kind.manual_axis_type.varying for kind in jax.make_jaxpr(trial)().out_avals))

    def cast(leaf: Any) -> Any:
        missing = tuple(axes - jax.typeof(leaf).manual_axis_type.varying)
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return lambda tree: jax.tree.map(cast, tree)


def uneven_while(unfinished: Callable[[Any], Array], step: Callable[[Any], Any], start: Any) -> Any:
    """`lax.while_loop`, for a dear step that some lanes of a `vmap` take many times as often as most. No gradient.

    A plain loop would step every lane until the slowest is done. This gathers a few unfinished lanes at a time.
    """
    start = jax.tree.map(jnp.asarray, start)
    (test, test_constants), (advance, step_constants) = _lift(unfinished, start), _lift(step, start)

    @custom_vmap
    def loop(of_test: list[Any], of_step: list[Any], state: Any) -> Any:
        return lax.while_loop(lambda s: test(of_test, s), lambda s: advance(of_step, s), state)

    @loop.def_vmap
    def few_at_a_time(size: int, batched: list[Any], of_test: list[Any], of_step: list[Any], state: Any) -> Any:
        test_axes, step_axes = ([0 if mapped else None for mapped in flags] for flags in batched[:2])
        state = jax.tree.map(
            lambda x, mapped: x if mapped else jnp.broadcast_to(x, (size, *x.shape)), state, batched[2]
        )

        def waiting(state: Any) -> Array:
            return jax.vmap(test, (test_axes, 0))(of_test, state)

        def step_some(state: Any) -> Any:
            lanes = jnp.nonzero(waiting(state), size=min(size, max(size // _SHARE, _LEAST_LANES)), fill_value=size)[0]
            read = jnp.where(lanes < size, lanes, lanes[0])
            own = [x if axis is None else jnp.asarray(x)[read] for x, axis in zip(of_step, step_axes, strict=True)]
            stepped = jax.vmap(advance, (step_axes, 0))(own, take(state, read))
            return jax.tree.map(lambda x, new: x.at[lanes].set(new, mode="drop"), state, stepped)

        found = lax.while_loop(lambda state: waiting(state).any(), step_some, state)
        return found, jax.tree.map(lambda _: True, found)

    return loop(test_constants, step_constants, start)


def _lift(function: Callable[[Any], Any], example: Any) -> tuple[Callable[[list[Any], Any], Any], list[Any]]:
    """The function with what it closes over as a first argument, and those values."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(example)

    def lifted(constants: list[Any], argument: Any) -> Any:
        found = jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves(argument))
        return jax.tree.unflatten(jax.tree.structure(shapes), found)

    return lifted, list(traced.consts)
