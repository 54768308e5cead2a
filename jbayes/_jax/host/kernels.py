"""A kernel, compiled for one shape of block, and run on any number of sections and points.

A *point* is one index of the maps around a kernel, such as a node of a grid. A *group* is a fixed number of one
section's points, a *block* is a fixed number of groups that are vectorised together, and one call loops over blocks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import lru_cache
from threading import Event, Lock

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes._jax import settings
from jbayes._jax.graph import Graph, Operation
from jbayes._jax.host.marks import longest_p, map_p
from jbayes._jax.host.rules import MANY, Shape, empty, full

_KERNELS_KEPT = 128
_POINTS = 32  # in a group, which shares a section's rows. Groups of 8 take twice as long for each point.
_POINTS_ON_MANY_ROWS, _MANY_ROWS = 128, 512
_IN_CACHE = 2**14  # numbers in the largest array of a block
_MOST_IN_A_GROUP = 2**15  # likewise of a group, whose spare points are then not worth their cost
_WIDEST = 32  # groups in a block, so that a few sections do not pay for many
_BLOCKS = 32  # in a call, so that dispatching it costs little
_SERIAL_BLOCKS, _MANY_NUMBERS = 128, 2**14
_NUMBERS_A_CALL = 2**19
_ALIGNMENT = 64  # bytes; JAX takes such an array without a copy


class Varies(Enum):
    NOT = 0
    BY_SECTION = 1
    BY_POINT = 2


class Stopped(Exception):
    """The job was given up, as after Ctrl-C."""


class Compiled:
    """A call takes groups of points by block, and runs only as many blocks as are in use."""

    def __init__(self, graph: Graph, varies: tuple[Varies, ...], serial: bool) -> None:
        self._graph, self._varies = graph, varies
        sizes = [math.prod(graph.types[slot].shape) for slot in graph.inputs]
        own = max((size for size, how in zip(sizes, varies, strict=True) if how is Varies.BY_SECTION), default=1)
        each = max((size for size, how in zip(sizes, varies, strict=True) if how is Varies.BY_POINT), default=0)
        self._points = 1 if not 0 < each < MANY else _POINTS if own < _MANY_ROWS else _POINTS_ON_MANY_ROWS
        self._points = min(self._points, _power_of_two(_MOST_IN_A_GROUP // largest(graph)))
        own = max(own, each * self._points)
        width = min(_IN_CACHE // max(largest(graph) * self._points, own), _WIDEST)
        self._width = 1 if serial else _power_of_two(width)
        self._results = [graph.types[slot] for slot in graph.outputs]
        results = sum(kind.size for kind in self._results) * self._points
        self._blocks = min(_power_of_two(_NUMBERS_A_CALL // (self._width * max(own, results))), _BLOCKS)
        if serial:  # such work is long, and a call cannot be interrupted
            self._blocks = min(_power_of_two(_MANY_NUMBERS * 4 // own), _SERIAL_BLOCKS) if own < _MANY_NUMBERS else 1
        self._packs: dict[np.dtype, list[int]] = {}  # results of a type share an array, which is one loop to compile
        for place, kind in enumerate(self._results):
            self._packs.setdefault(kind.dtype, []).append(place)
        self._lock = Lock()
        self._executable: Callable[..., list[Array]] | None = None

    def _in_blocks(self, used: Array, *operands: Array) -> list[Array]:
        function: Callable[..., list[Array]] = self._graph
        if self._points > 1:
            function = jax.vmap(function, [0 if how is Varies.BY_POINT else None for how in self._varies])
        axes = [None if how is Varies.NOT else 0 for how in self._varies]

        leading = (self._width, *[self._points] * (self._points > 1))

        def block(index: Array, found: list[Array]) -> list[Array]:
            own = [x if a is None else lax.dynamic_index_in_dim(x, index, 0, False) for x, a in zip(operands, axes)]  # noqa: B905
            if self._width > 1:
                results = jax.vmap(function, axes, axis_size=self._width)(*own)
            else:  # a `vmap` would turn every branch into both
                results = [x[None] for x in function(*(x if a is None else x[0] for x, a in zip(own, axes)))]  # noqa: B905
            flat = [x.reshape(*leading, -1) for x in lax.optimization_barrier(results)]
            packed = [jnp.concatenate([flat[place] for place in places], -1) for places in self._packs.values()]
            return [lax.dynamic_update_index_in_dim(x, y, index, 0) for x, y in zip(found, packed, strict=True)]

        blank = [jnp.zeros((self._blocks, *leading, size), dtype) for dtype, size in self._pack_sizes().items()]
        return lax.fori_loop(0, used, block, blank)

    def _pack_sizes(self) -> dict[np.dtype, int]:
        return {dtype: sum(self._results[place].size for place in places) for dtype, places in self._packs.items()}

    def _call(self, used: int, operands: list[np.ndarray]) -> list[np.ndarray]:
        if self._executable is None:
            with self._lock:
                if self._executable is None:
                    jitted = jax.jit(self._in_blocks, compiler_options=settings.compiler_options(True))
                    self._executable = jitted.lower(np.int32(used), *operands).compile()
        return [np.asarray(x) for x in self._executable(np.int32(used), *operands)]

    def __call__(self, operands: Sequence[np.ndarray], lanes: Shape, stop: Event) -> list[np.ndarray]:
        """The results, given the lanes that any operand varies along."""
        sections, points = lanes[-1], math.prod(lanes[:-1])
        groups_each, capacity = -(-points // self._points), self._blocks * self._width
        groups = sections * groups_each
        inner = (self._points,) * (self._points > 1)
        arranged = [
            self._arrange(full(x, self._graph.types[slot].shape), how, lanes, groups_each, -groups % capacity)
            for x, slot, how in zip(operands, self._graph.inputs, self._varies, strict=True)
        ]
        found = [np.empty((groups, *inner, size), dtype) for dtype, size in self._pack_sizes().items()]
        for start in range(0, groups, capacity):
            if stop.is_set():
                raise Stopped
            count = min(capacity, groups - start)
            blocks = -(-count // self._width)
            owners = np.minimum(np.arange(start, start + blocks * self._width) // groups_each, sections - 1)
            parts = []
            for x, how in zip(arranged, self._varies, strict=True):
                if how is Varies.BY_POINT:
                    x = x[start : start + capacity]
                elif how is Varies.BY_SECTION:
                    x, each = _aligned((capacity, *x.shape[1:]), x.dtype), x
                    np.take(each, owners, 0, x[: len(owners)], "clip")
                parts.append(x if how is Varies.NOT else x.reshape(self._blocks, self._width, *x.shape[1:]))
            for whole, part in zip(found, self._call(blocks, parts), strict=True):
                whole[start : start + count] = part.reshape(capacity, *whole.shape[1:])[:count]
        results, depth = dict[int, np.ndarray](), len(lanes)
        for pack, places in zip(found, self._packs.values(), strict=True):
            pack, start = pack.reshape(sections, groups_each * self._points, -1)[:, :points], 0
            for place in places:
                kind = self._results[place]
                x = pack[..., start : start + kind.size].reshape(sections, *lanes[:-1], *kind.shape)
                x = x.transpose(*range(depth, depth + kind.ndim), *range(1, depth), 0)
                results[place] = empty(x.shape, x.dtype)
                results[place][...], start = x, start + kind.size
        return [results[place] for place in range(len(results))]

    def _arrange(self, x: np.ndarray, how: Varies, lanes: Shape, groups_each: int, spare: int) -> np.ndarray:
        """With the sections first, and points in groups."""
        rank = x.ndim - len(lanes)
        own = x.shape[:rank]
        if how is Varies.NOT:
            return np.array(x.reshape(own), order="C")
        x = x.transpose(-1, *range(rank, x.ndim - 1), *range(rank))
        if how is Varies.BY_SECTION:
            return np.ascontiguousarray(x.reshape(len(x), *own))
        sections, points = lanes[-1], math.prod(lanes[:-1])
        groups = _aligned((sections * groups_each + spare, *(self._points,) * (self._points > 1), *own), x.dtype)
        by_section = groups[: sections * groups_each].reshape(sections, -1, *own)
        by_section[:, :points].reshape(sections, *lanes[:-1], *own)[...] = x  # it only splits an axis, so is a view
        # Spare places hold copies, since a loop in the kernel might not end on other numbers.
        by_section[:, points:] = by_section[:, :1]
        groups[sections * groups_each :][: self._width] = groups[sections * groups_each - 1]
        return groups


compiled = lru_cache(maxsize=_KERNELS_KEPT)(Compiled)


def largest(graph: Graph) -> int:
    """The size of the largest array that it makes."""
    return max((_largest_of(graph, operation) for operation in graph.operations), default=1)


def _largest_of(graph: Graph, operation: Operation) -> int:
    lanes = graph.types[operation.inputs[-1]].shape[0] if operation.primitive is map_p else 1
    inside = [lanes * largest(body) for body in operation.bodies()]
    return max([*(graph.types[slot].size for slot in operation.outputs), *inside], default=1)


def around_core(graph: Graph, mark: Operation, by_point: Sequence[int]) -> Graph:
    """The same computation, with only its steps on many numbers, and those between them, still inside the mark.

    The others are most of the steps, and so would be most of the time to compile. Where the inputs at some
    places vary `by_point`, every step that reads those is on many numbers.
    """
    operations = graph.operations
    is_large = [max(_largest_of(graph, op), *(graph.types[s].size for s in op.inputs), 0) >= MANY for op in operations]
    after_large, before_large = {graph.inputs[place] for place in by_point}, set[int]()
    for operation, large in zip(operations, is_large, strict=True):
        if large or operation.primitive is longest_p or after_large.intersection(operation.inputs):
            after_large.update(operation.outputs)
    for operation, large in zip(operations[::-1], is_large[::-1], strict=True):
        if large or before_large.intersection(operation.outputs):
            before_large.update(operation.inputs)
    before, core, after = list[Operation](), list[Operation](), list[Operation]()
    for operation, large in zip(operations, is_large, strict=True):
        follows = after_large.intersection(operation.outputs)
        large = large or operation.primitive is longest_p or bool(by_point and follows)
        if large or (follows and before_large.intersection(operation.outputs)):
            core.append(operation)
        elif follows:
            after.append(operation)
        else:
            before.append(operation)
    made = {slot for operation in core for slot in operation.outputs}
    read = dict.fromkeys(slot for operation in core for slot in operation.inputs)
    needed = dict.fromkeys([*(slot for operation in after for slot in operation.inputs), *graph.outputs])
    inputs = tuple(slot for slot in read if slot not in made and slot not in graph.constants)
    outputs = tuple(slot for slot in needed if slot in made)
    inner = Graph(inputs, graph.constants, tuple(core), outputs, graph.types).pruned()
    call = mark._replace(params=mark.params | {"jaxpr": inner}, inputs=inputs, outputs=outputs)
    return replace(graph, operations=(*before, call, *after))


def _power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def _aligned(shape: Shape, dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    space = np.empty(size + _ALIGNMENT, np.uint8)
    start = -space.ctypes.data % _ALIGNMENT
    return space[start : start + size].view(dtype).reshape(shape)
