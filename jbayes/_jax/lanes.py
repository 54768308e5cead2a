"""Work under `vmap` whose cost differs from lane to lane. A *lane* is one index of the mapped axis, often a section.

`vmap` makes every lane do as much work as the slowest. The loops here gather a few lanes at a time, and have no
gradient, but for `where_needed`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.custom_batching import custom_vmap
from jaxtyping import PyTree

from jbayes._jax import host, loops, settings
from jbayes._jax.backend import on_cpu
from jbayes._jax.graph import Graph
from jbayes._jax.primitives import ByIdentity, standing_for

Result = TypeVar("Result")
State = TypeVar("State")

_SHARE = 16  # on an accelerator, one lane in so many is gathered at a time
_LEAST_LANES = 64
_AT_ONCE = 8  # distinct problems that are solved together
_SCRAMBLE = 2654435761, 2246822519  # the multipliers of a hash


def in_blocks(
    function: Callable[[Array], tuple[Result, Array | bool]], length: Array, width: int, attempts: int = 1
) -> Result:
    """The result of function(attempt), which also says whether that is good enough.

    On a CPU, `width` lanes of like `length` run together, so that loops to the longest of them waste little.
    Only lanes that need it make a later attempt. Its number is the same in all, so a `cond` on it is a real branch.
    """
    first = np.zeros((), jnp.result_type(int))
    compute, constants, shapes = _lift(function, first)

    def blank(*lanes: int) -> tuple[Result, Array]:
        return jax.tree.map(lambda x: jnp.zeros((*lanes, *x.shape), x.dtype), shapes)

    def run(constants: list[Array], length: Array) -> Result:
        if attempts == 1:
            return compute(constants, first)[0]

        def unfinished(state: tuple[PyTree, PyTree]) -> Array:
            attempt, (_, is_good_enough) = state
            return (attempt < attempts) & ~is_good_enough

        def try_again(state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            attempt, _ = state
            return attempt + 1, compute(constants, attempt)

        _, (result, _) = loops.while_loop(unfinished, try_again, (first, blank()))
        return result

    def block_by_block(
        size: int, batched: list[PyTree], constants: list[Array], length: Array
    ) -> tuple[Result, PyTree]:
        length, count = _for_all(size, length, batched[1]), min(size, width) if on_cpu() else size

        def make_attempt(attempt: Array, found: tuple[Result, Array]) -> tuple[Result, Array]:
            _, done = found
            order = jnp.argsort(jnp.where(done, 1, -length))

            def fill(block: Array, found: tuple[Result, Array]) -> tuple[Result, Array]:
                lanes = lax.dynamic_slice_in_dim(order, block * count, count)  # the last overlaps the one before
                own, axes = _gather(constants, batched[0], lanes)
                computed = jax.vmap(compute, (axes, None), axis_size=count)(own, attempt)
                places = jnp.where(done[lanes], size, lanes)
                return jax.tree.map(lambda x, new: x.at[places].set(new, mode="drop"), found, computed)

            return loops.fori_loop(0, -(-jnp.sum(~done) // count), fill, found)

        found = (loops.fori_loop(0, attempts, make_attempt, blank(size)) if size else blank(size))[0]
        return found, jax.tree.map(lambda _: True, found)

    blocked = custom_vmap(run)
    blocked.def_vmap(settings.standard()(block_by_block))
    # Gathering lanes would change which values vary over a mesh.
    return (run if loops.under_shard_map() else blocked)(*lax.stop_gradient((constants, length)))


def uneven_while(unfinished: Callable[[State], Array], step: Callable[[State], State], start: State) -> State:
    """`lax.while_loop`, for a dear step that some lanes take many times as often as most."""
    start = jax.tree.map(jnp.asarray, start)
    (test, test_constants, _), (advance, step_constants, _) = _lift(unfinished, start), _lift(step, start)

    @custom_vmap
    def loop(of_test: list[Array], of_step: list[Array], state: State) -> State:
        return lax.while_loop(lambda s: test(of_test, s), lambda s: advance(of_step, s), state)

    @loop.def_vmap
    @settings.standard()
    def few_at_a_time(
        size: int, batched: list[PyTree], of_test: list[Array], of_step: list[Array], state: State
    ) -> tuple[State, PyTree]:
        def waiting(state: State) -> Array:
            return jax.vmap(test, ([0 if mapped else None for mapped in batched[0]], 0))(of_test, state)

        def step_some(state: State) -> State:
            lanes = jnp.nonzero(waiting(state), size=_few_of(size), fill_value=size)[0]
            read = jnp.where(lanes < size, lanes, lanes[0])
            own, axes = _gather(of_step, batched[1], read)
            stepped = jax.vmap(advance, (axes, 0))(own, jax.tree.map(lambda x: x[read], state))
            return jax.tree.map(lambda x, new: x.at[lanes].set(new, mode="drop"), state, stepped)

        found = lax.while_loop(lambda state: waiting(state).any(), step_some, _for_all(size, state, batched[2]))
        return found, jax.tree.map(lambda _: True, found)

    return loop(test_constants, step_constants, start)


def once_for_each_kind(solve: Callable[[Array, Array], Array], kind: Array, argument: Array) -> Array:
    """solve(kind, argument), for a `kind` of one or two numbers. On a CPU, lanes that are alike share one solve."""
    if host.is_tracing():
        return host.by_distinct_values(solve, kind, argument)
    if not on_cpu():
        return solve(kind, argument)
    shared = custom_vmap(solve)

    @shared.def_vmap
    @settings.standard()
    def solve_distinct(size: int, batched: list[bool], kinds: Array, argument: Array) -> tuple[Array, bool]:
        if batched[1]:
            return jax.vmap(solve, (0 if batched[0] else None, 0))(kinds, argument), True
        # Each takes a slot by a hash of its kind. One holder of each slot is solved, with any that differ from it.
        index = jnp.arange(size, dtype=jnp.int32)
        bits = lax.bitcast_convert_type(kinds.astype(jnp.float32), jnp.uint32)
        slot = jnp.sum((bits ^ (bits >> 15)) * jnp.array(_SCRAMBLE[: kinds.shape[1]], jnp.uint32), 1, jnp.uint32) >> 19
        holder = jnp.zeros(2**13, index.dtype).at[slot].max(index)[slot]
        source = jnp.where(jnp.all(kinds[holder] == kinds, axis=1), holder, index)
        place = jnp.cumsum(source == index, dtype=jnp.int32)
        queue = jnp.zeros(size + _AT_ONCE, jnp.int32).at[place[source] - 1].set(source)

        def solve_next(step: Array, solved: Array) -> Array:
            chosen = lax.dynamic_slice_in_dim(queue, step * _AT_ONCE, _AT_ONCE)
            return solved.at[chosen].set(jax.vmap(solve, (0, None))(kinds[chosen], argument))

        blank = jnp.zeros((size, *argument.shape), argument.dtype)
        return loops.fori_loop(0, -(-place[-1] // _AT_ONCE), solve_next, blank)[source], True

    return shared(kind, argument)


def where_needed(needed: Array, function: Callable[[], Result]) -> Result:
    """function(), with its gradient, in each lane that has need of it. The others may get anything."""
    if loops.under_shard_map():
        return function()
    graph, structure = Graph.trace(function)
    graph, constants = graph.lifted(every=True)
    return jax.tree.unflatten(structure, _where_needed_p.bind(needed, *constants, body=ByIdentity.of(graph)))


def _result_types(*operands: ShapedArray, body: Graph) -> list[ShapedArray]:
    return [body.types[slot] for slot in body.outputs]


def _unless_none(needed: Array, *constants: Array, body: Graph) -> list[Array]:
    """The body in all lanes, if any needs it."""

    def blank() -> list[Array]:
        return [jnp.zeros(kind.shape, kind.dtype) for kind in _result_types(body=body)]

    # Without the checkpoint, the way not taken would still fill all that the gradient keeps with zeros.
    return lax.cond(_in_any_lane(needed), jax.checkpoint(lambda: body(*constants)), blank)


@settings.standard()
def _lane_by_lane(operands: Sequence[Array], axes: Sequence[int | None], body: Graph) -> list[Array]:
    if not on_cpu():
        return jax.vmap(partial(_unless_none, body=body), tuple(axes))(*operands)

    def of_lane(own: list[Array | None]) -> list[Array]:
        return _where_needed_p.bind(*(x if y is None else y for x, y in zip(operands, own, strict=True)), body=body)

    pairs = zip(operands, axes, strict=True)
    return lax.map(of_lane, [None if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs])


# Unlike a `custom_vmap`, it has a reverse gradient.
_where_needed_p = standing_for("jbayes_where_needed", _unless_none, _result_types, _lane_by_lane)


@custom_vmap
def _in_any_lane(flag: Array) -> Array:
    return flag


_in_any_lane.def_vmap(lambda size, batched, flags: (_in_any_lane(flags.any()), False))


def _few_of(size: int) -> int:
    return min(size, max(size // _SHARE, _LEAST_LANES))


def _for_all(size: int, tree: State, batched: PyTree) -> State:
    return jax.tree.map(lambda x, mapped: jnp.broadcast_to(x, (size, *jnp.shape(x)[mapped:])), tree, batched)


def _gather(constants: list[Array], batched: list[bool], lanes: Array) -> tuple[list[Array], list[int | None]]:
    """Those lanes' constants, and their axes for `vmap`."""
    own = [jnp.asarray(x)[lanes] if mapped else x for x, mapped in zip(constants, batched, strict=True)]
    return own, [0 if mapped else None for mapped in batched]


def _lift(
    function: Callable[..., Result], example: PyTree
) -> tuple[Callable[[list[Array], PyTree], Result], list[Array], PyTree]:
    """The function with what it closes over as a first argument, those values, and the shapes of its result."""
    graph, structure = Graph.trace(function, example)
    graph, constants = graph.lifted(every=True)

    def lifted(constants: list[Array], argument: PyTree) -> Result:
        return jax.tree.unflatten(structure, graph(*constants, *jax.tree.leaves(argument)))

    return lifted, constants, jax.tree.unflatten(structure, [graph.types[slot] for slot in graph.outputs])
