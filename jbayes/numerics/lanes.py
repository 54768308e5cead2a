"""Work under `vmap` whose cost differs from lane to lane.

`vmap` makes every lane do as much as the dearest. The loops here gather a few lanes at a time, and have no gradient.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jbayes.numerics import loops
from jbayes.numerics.backend import on_cpu
from jbayes.numerics.trees import take

_SHARE = 16  # on an accelerator, one lane in so many is gathered at a time
_LEAST_LANES = 64


def in_blocks(function: Callable[[Array, Array], tuple[Any, Any]], length: Array, width: int, attempts: int = 1) -> Any:
    """The result of function(a length of at least `length`, attempt), which also says whether that is good enough.

    On a CPU, `width` lanes of like length run together and are all given the greatest, so that loops stop there.
    Only lanes that need it make a later attempt. Its number is the same in all, so a `cond` on it is a real branch.
    """
    first = np.zeros((), jnp.result_type(int))
    compute, constants, shapes = _lift(lambda arguments: function(*arguments), (length, first))

    def blank(*lanes: int) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((*lanes, *x.shape), x.dtype), shapes)

    def run(constants: list[Any], length: Array) -> Any:
        if attempts == 1:
            return compute(constants, (length, first))[0]
        return loops.while_loop(
            lambda state: (state[0] < attempts) & ~state[1][1],
            lambda state: (state[0] + 1, compute(constants, (length, state[0]))),
            (first, blank()),
        )[1][0]

    def block_by_block(size: int, batched: list[Any], constants: list[Any], length: Array) -> Any:
        length, count = _for_all(size, length, batched[1]), min(size, width) if on_cpu() else size

        def attend(attempt: Array, found: Any) -> Any:
            done = found[1]
            order = jnp.argsort(jnp.where(done, 1, -length))

            def fill(block: Array, found: Any) -> Any:
                lanes = lax.dynamic_slice_in_dim(order, block * count, count)  # the last overlaps the one before
                own, axes = _gather(constants, batched[0], lanes)
                computed = jax.vmap(compute, (axes, None), axis_size=count)(own, (length[lanes[0]], attempt))
                places = jnp.where(done[lanes], size, lanes)
                return jax.tree.map(lambda x, new: x.at[places].set(new, mode="drop"), found, computed)

            return loops.fori_loop(0, -(-jnp.sum(~done) // count), fill, found)

        found = (loops.fori_loop(0, attempts, attend, blank(size)) if size else blank(size))[0]
        return found, jax.tree.map(lambda _: True, found)

    blocked = custom_vmap(run)
    blocked.def_vmap(block_by_block)
    # Gathering lanes would change which values vary over a mesh.
    return (run if loops.under_shard_map() else blocked)(*lax.stop_gradient((constants, length)))


def uneven_while(unfinished: Callable[[Any], Array], step: Callable[[Any], Any], start: Any) -> Any:
    """`lax.while_loop`, for a dear step that some lanes take many times as often as most."""
    start = jax.tree.map(jnp.asarray, start)
    (test, test_constants, _), (advance, step_constants, _) = _lift(unfinished, start), _lift(step, start)

    @custom_vmap
    def loop(of_test: list[Any], of_step: list[Any], state: Any) -> Any:
        return lax.while_loop(lambda s: test(of_test, s), lambda s: advance(of_step, s), state)

    @loop.def_vmap
    def few_at_a_time(size: int, batched: list[Any], of_test: list[Any], of_step: list[Any], state: Any) -> Any:
        def waiting(state: Any) -> Array:
            return jax.vmap(test, ([0 if mapped else None for mapped in batched[0]], 0))(of_test, state)

        def step_some(state: Any) -> Any:
            lanes = jnp.nonzero(waiting(state), size=_few_of(size), fill_value=size)[0]
            read = jnp.where(lanes < size, lanes, lanes[0])
            own, axes = _gather(of_step, batched[1], read)
            stepped = jax.vmap(advance, (axes, 0))(own, take(state, read))
            return jax.tree.map(lambda x, new: x.at[lanes].set(new, mode="drop"), state, stepped)

        found = lax.while_loop(lambda state: waiting(state).any(), step_some, _for_all(size, state, batched[2]))
        return found, jax.tree.map(lambda _: True, found)

    return loop(test_constants, step_constants, start)


def unless_none(needed: Array, function: Callable[[], Array], blank: Array) -> Array:
    """function(), with its gradient, in all lanes if any has need of it. Else `blank`."""
    if loops.under_shard_map():
        return function()
    # Without the checkpoint, the way not taken would still fill all that the gradient keeps with zeros.
    return lax.cond(_in_any_lane(needed), jax.checkpoint(function), lambda: blank)


@custom_vmap
def _in_any_lane(flag: Array) -> Array:
    return flag


_in_any_lane.def_vmap(lambda size, batched, flags: (_in_any_lane(flags.any()), False))


def _few_of(size: int) -> int:
    return min(size, max(size // _SHARE, _LEAST_LANES))


def _for_all(size: int, tree: Any, batched: Any) -> Any:
    return jax.tree.map(lambda x, mapped: jnp.broadcast_to(x, (size, *jnp.shape(x)[mapped:])), tree, batched)


def _gather(constants: list[Any], batched: list[bool], lanes: Array) -> tuple[list[Any], list[int | None]]:
    """Those lanes' constants, and their axes for `vmap`."""
    own = [jnp.asarray(x)[lanes] if mapped else x for x, mapped in zip(constants, batched, strict=True)]
    return own, [0 if mapped else None for mapped in batched]


def _lift(function: Callable[[Any], Any], example: Any) -> tuple[Callable[[list[Any], Any], Any], list[Any], Any]:
    """The function with what it closes over as a first argument, those values, and the shapes of its result."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(example)

    def lifted(constants: list[Any], argument: Any) -> Any:
        found = jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves(argument))
        return jax.tree.unflatten(jax.tree.structure(shapes), found)

    return lifted, list(traced.consts), shapes
