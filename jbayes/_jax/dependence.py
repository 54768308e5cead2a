"""What a traced function's results read, and how they depend on the rows of its arguments.

The function is traced at two numbers of rows. An axis that grows with them is a row axis, and the two graphs are walked
in step. Only operations that are known to keep rows apart may touch such an axis, so a failure proves nothing.
"""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._jax.graph import Graph, Jaxprs, Operation, constant_key, is_traced, parameter_key
from jbayes._jax.host.rules import ELEMENTWISE, IDENTITIES

_LAYOUT = IDENTITIES | {"broadcast_in_dim", "convert_element_type", "device_put", "reshape", "squeeze", "transpose"}

# These keep rows apart whenever their result has one row axis: reducing or contracting that axis would remove it.
_ROW_WISE = (_LAYOUT - {"reshape"}) | set(ELEMENTWISE) | {
    "argmax", "argmin", "bitcast_convert_type", "dot_general", "integer_pow", "le_to", "lt_to", "polygamma",
    "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum", "round", "stack", "unstack",
    "zeta",
}  # fmt: skip

# The parameter that names the axes along which each of these mixes or moves elements.
_ALONG = {
    "concatenate": "dimension", "cumlogsumexp": "axis", "cummax": "axis", "cummin": "axis", "cumprod": "axis",
    "cumsum": "axis", "iota": "dimension", "rev": "dimensions", "sort": "dimension", "split": "axis",
}  # fmt: skip

# Padding makes lagged values that no real row has, such as a time step of zero. A mask hides the NaN that follows, but
# not from a reverse gradient. So lagged values may meet only operations with finite slopes everywhere.
_NEVER_SINGULAR = _LAYOUT | {
    "abs", "add", "concatenate", "cos", "cumsum", "dot_general", "iota", "logistic", "max", "min", "mul", "neg",
    "reduce_sum", "select_n", "sin", "slice", "square", "stack", "sub", "tanh",
}  # fmt: skip

_SIZES = frozenset({"limit_indices", "new_sizes", "shape", "slice_sizes"})  # parameters that the types repeat


class Dependence(NamedTuple):
    """How a value depends on the rows. With the defaults, it does not."""

    axis: int | None = None  # along which element i reads row i alone
    is_lagged: bool = False  # elements read other rows too, but more rows only add elements at the end
    is_total: bool = False  # a sum with a term for each row, which reads that row alone


_SHARED, _TOTAL = Dependence(), Dependence(is_total=True)


class _Unproved(Exception):
    pass


def follow_rows(first: Graph, second: Graph, lengths: tuple[int, int]) -> list[Dependence] | None:
    """For each output of a function, from its graphs at two lengths. None if any cannot be proved."""
    try:
        return _Traversal(first, second, lengths).outputs()
    except _Unproved:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Unproved


class _Traversal:
    def __init__(self, first: Graph, second: Graph, lengths: tuple[int, int]) -> None:
        self.first, self.second, self.lengths, self.more_rows = first, second, lengths, lengths[1] - lengths[0]
        self.known: dict[tuple[int, int], Dependence] = {}

    def outputs(self) -> list[Dependence]:
        for pair in _pairs(self.first.inputs, self.second.inputs):
            self.known[pair] = Dependence(self._row_axis(*pair))
        _require(len(self.first.operations) == len(self.second.operations))
        for operation, twin in zip(self.first.operations, self.second.operations, strict=True):
            self._step(operation, twin)
        return [self._read(*pair) for pair in _pairs(self.first.outputs, self.second.outputs)]

    def _row_axis(self, slot: int, twin: int) -> int | None:
        one, other = self.first.types[slot], self.second.types[twin]
        _require(one.dtype == other.dtype)
        growth = [after - before for before, after in _pairs(one.shape, other.shape)]
        _require([step for step in growth if step] in ([], [self.more_rows]))
        return growth.index(self.more_rows) if any(growth) else None

    def _read(self, slot: int, twin: int) -> Dependence:
        if (slot, twin) in self.known:
            return self.known[slot, twin]
        _require(slot in self.first.constants and twin in self.second.constants)
        key = constant_key(self.first.constants[slot], self.first.types[slot])
        _require(key == constant_key(self.second.constants[twin], self.second.types[twin]))
        return _SHARED

    def _step(self, operation: Operation, twin: Operation) -> None:
        _require(operation.name == twin.name and operation.params.keys() == twin.params.keys())
        operands = [self._read(*pair) for pair in _pairs(operation.inputs, twin.inputs)]
        results = _pairs(operation.outputs, twin.outputs)
        axes = [self._row_axis(*pair) for pair in results]
        has_rows = any(axis is not None for axis in [*axes, *(operand.axis for operand in operands)])
        for name, value in operation.params.items():
            if not (has_rows and (name in _SIZES or _is_body(value))):
                _require(_key(value) == _key(twin.params[name]))

        is_lagged = any(operand.is_lagged for operand in operands)
        if _TOTAL in operands:
            _require(not has_rows and self._is_linear(operation, operands))
            found = [_TOTAL]
        elif not has_rows:
            found = [_SHARED] * len(axes)
        elif operation.name in ("cond", "scan", "while"):
            _require(not is_lagged)
            for body, other in zip(operation.bodies(), twin.bodies(), strict=True):
                inner = _Traversal(_without_rules(body), _without_rules(other), self.lengths).outputs()
                _require(not any(x.is_lagged or x.is_total for x in inner))
            found = [Dependence(axis) for axis in axes]
        elif operation.name in ("dot_general", "reduce_sum") and axes == [None]:
            _require(not is_lagged)
            found = [_TOTAL]
        else:
            _require(None not in axes)
            axis = axes[0] or 0
            is_lagged |= self._lags(operation, [operand.axis for operand in operands], axis)
            is_lagged |= self.first.types[operation.outputs[0]].shape[axis] != self.lengths[0]
            _require(not is_lagged or self._is_never_singular(operation, operands))
            found = [Dependence(axis, is_lagged) for axis in axes]
        self.known.update(zip(results, found, strict=True))

    def _is_linear(self, operation: Operation, operands: list[Dependence]) -> bool:
        if not _is_real(self.first, operation.outputs[0]) or len(operation.outputs) > 1:
            return False
        if operation.name == "mul":
            return _SHARED in operands
        if operation.name == "div":
            return operands[1] == _SHARED
        return operation.name in _LAYOUT | {"add", "neg", "reduce_sum", "sub"} and _SHARED not in operands

    def _is_never_singular(self, operation: Operation, operands: list[Dependence]) -> bool:
        if operation.name == "div" and operands[1].axis is None:
            return True
        if operation.name == "integer_pow":
            return bool(operation.params["y"] >= 0)
        return operation.name in _NEVER_SINGULAR or not _is_real(self.first, operation.outputs[0])

    def _lags(self, operation: Operation, sources: list[int | None], axis: int) -> bool:
        """False if an operation keeps rows apart, and true if it only looks back. Its result has the row `axis`."""
        name, params = operation.name, operation.params
        if name in _ROW_WISE:
            return False
        if name in _ALONG:
            along = params[_ALONG[name]]
            if axis not in (along if isinstance(along, tuple) else (along,)):
                return False
            _require(name in ("concatenate", "cumsum", "iota") and not params.get("reverse"))
            _require(all(source is None for source in sources[:-1]))
            return True
        _require(operation.inputs)
        before, after = (self.first.types[slots[0]].shape for slots in (operation.inputs, operation.outputs))
        source = sources[0]
        if name == "slice":
            _require(params["strides"] is None or params["strides"][axis] == 1)
            return before[axis] != after[axis]
        if name == "reshape":
            _require(source is not None and params["dimensions"] is None and before[source] == after[axis])
            _require(math.prod(before[:source]) == math.prod(after[:axis]))
        elif name == "dynamic_slice":
            _require(before[axis] == after[axis])
        elif name == "pad":
            _require(not any(params["padding_config"][axis]))
        elif name == "triangular_solve":
            _require(source is None and axis != len(after) - (2 if params["left_side"] else 1))
        elif any(map(_is_search, params.values())):
            _require(source is None)
        elif name in ("scatter", "scatter-add"):
            numbers = params["dimension_numbers"]
            _require(sources[1] is None and not numbers.operand_batching_dims)
            _require(axis not in (*numbers.inserted_window_dims, *numbers.scatter_dims_to_operand_dims))
            window = numbers.update_window_dims[axis - sum(other < axis for other in numbers.inserted_window_dims)]
            _require(sources[2] == window and self.first.types[operation.inputs[2]].shape[window] == after[axis])
        elif name == "gather":
            numbers = params["dimension_numbers"]
            _require(sources[1] != self.first.types[operation.inputs[1]].ndim - 1)
            if source is not None and source not in numbers.operand_batching_dims:
                is_whole = params["slice_sizes"][source] == before[source]
                _require(is_whole and sources[1] is None and source not in numbers.start_index_map)
        else:
            raise _Unproved
        return False


def _pairs(first: Sequence[int], second: Sequence[int]) -> list[tuple[int, int]]:
    _require(len(first) == len(second))
    return list(zip(first, second, strict=True))


def _is_search(parameter: object) -> bool:
    """Newer versions of JAX trace `searchsorted` as one operation, which holds the shapes of its operands."""
    return type(parameter).__name__ == "SearchSorted"


def _key(parameter: object) -> object:
    is_nan = isinstance(parameter, float | np.floating) and math.isnan(parameter)  # as a gather's fill is
    return repr(parameter) if is_nan or _is_search(parameter) else parameter_key(parameter)


def _is_body(parameter: object) -> bool:
    return any(isinstance(x, Jaxprs) for x in (parameter if isinstance(parameter, tuple) else [parameter]))


def _without_rules(body: Graph) -> Graph:
    examples = [body.types[slot] for slot in body.inputs]
    return Graph.trace(body, *examples, without_rules=True)[0]


def part(graph: Graph, outputs: Sequence[int]) -> Graph:
    """What these values need. Its inputs are only those that they read."""
    needed = tuple(operation._replace(has_effects=False) for operation in graph.operations)
    found = replace(graph, operations=needed, outputs=tuple(outputs)).pruned()
    read = {*outputs, *(slot for operation in found.operations for slot in operation.inputs)}
    return replace(found, inputs=tuple(slot for slot in graph.inputs if slot in read))


def mapped(graph: Graph, over: Collection[int]) -> Graph:
    """Under `vmap` over a new first axis of some of its inputs."""
    axes = [0 if slot in over else None for slot in graph.inputs]
    examples = [
        jax.ShapeDtypeStruct((2,) * (slot in over) + graph.types[slot].shape, graph.types[slot].dtype)
        for slot in graph.inputs
    ]
    return Graph.trace(jax.vmap(graph, in_axes=tuple(axes)), *examples, without_rules=True)[0]


def arithmetic(graph: Graph) -> list[frozenset[Hashable]]:
    """A digest of each output's formula, without layout and indexing, which JAX simplifies where there is one row."""
    digests: dict[int, frozenset[Hashable]] = {slot: frozenset([("input", slot)]) for slot in graph.inputs}
    for slot, value in graph.constants.items():
        numbers = np.asarray(value) if _is_real(graph, slot) and not is_traced(value) else np.empty(0)
        digests[slot] = frozenset([numbers.astype(float).tobytes()] if numbers.size else [])
    for operation in graph.operations:
        operands = tuple(digests[slot] for slot in operation.inputs)
        digest = frozenset[Hashable]().union(*operands)
        if operation.name in ELEMENTWISE and any(_is_real(graph, slot) for slot in operation.inputs):
            digest = frozenset([hash((operation.name, operands))])
        digests.update(dict.fromkeys(operation.outputs, digest))
    return [digests[slot] for slot in graph.outputs]


def _is_real(graph: Graph, slot: int) -> bool:
    return bool(jnp.issubdtype(graph.types[slot].dtype, jnp.floating))


def copies(graph: Graph, source: int) -> set[int]:
    """The values that hold a source's own numbers, in any layout."""
    found = {source}
    for operation in graph.operations:
        if operation.name in _LAYOUT and len(operation.inputs) == 1 and operation.inputs[0] in found:
            before, after = (graph.types[slots[0]].dtype for slots in (operation.inputs, operation.outputs))
            if before == after or (_is_real(graph, operation.outputs[0]) and after.itemsize >= before.itemsize):
                found.add(operation.outputs[0])
    return found


def expects_nan(graph: Graph, source: int) -> bool:
    """Whether an input is tested for NaN, or is replaced wherever some other input says."""
    same = copies(graph, source)
    for operation in graph.operations:
        if operation.name in ("eq", "is_finite", "ne") and same.issuperset(operation.inputs):
            return True
        if operation.name == "select_n" and same.intersection(operation.inputs[1:]):
            deciding = part(graph, operation.inputs[:1]).inputs
            if deciding and source not in deciding:
                return True
    return False
