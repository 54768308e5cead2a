"""Whether a function's result rests on an index that comes from the data and is out of range.

JAX wraps a negative index and clamps one past the end, so either would credit a row to the wrong element. Here what
such an index reads is marked as *tainted*, and the marks are carried forward as NaN would be. A read that the data
discard, as `where(lane >= 0, b[lane], 0)` does, never reaches the result. An index that was clipped is in range.
"""

from collections.abc import Callable, Sequence
from enum import IntFlag
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from jbayes._jax import loops
from jbayes._jax.graph import Graph, Jaxprs, Operation, is_traced, scan_counts
from jbayes._jax.host.rules import ELEMENTWISE

Pairs = list[tuple[Array, Array]]  # values and their taints, as a loop holds them
Taint = Array | None  # a flag for each element of a value, or None where none can be set

_MOVES = frozenset({"broadcast_in_dim", "concatenate", "reshape", "rev", "slice", "squeeze", "stack", "transpose"})
_COPIES = frozenset({"convert_element_type", "copy", "pvary", "stop_gradient"})
_ARITHMETIC = _MOVES | _COPIES | {"add", "sub", "mul", "dynamic_slice", "gather"}


class _Inputs(IntFlag):
    """What a value depends on."""

    CONSTANTS = 0
    DATA = 1
    PARAMETERS = 2
    LOGIC = 4  # more than arithmetic was done to it


class _Value(NamedTuple):
    array: Array
    source: _Inputs
    taint: Taint = None


def in_range(function: Callable[..., PyTree], parameters: PyTree, data: PyTree, *known: PyTree) -> Array | bool:
    """For function(parameters, data, *known). Plain True if no index depends on the data.

    A branch that the parameters choose counts as taken, since other values of them may take it.
    """
    arguments = (parameters, data, *known)
    graph, captured = Graph.trace(function, *arguments, without_rules=True)[0].lifted()
    kinds = [_Inputs.PARAMETERS, _Inputs.PARAMETERS, _Inputs.DATA] + [_Inputs.CONSTANTS] * len(known)
    inputs = [
        (x, kind) for part, kind in zip((captured, *arguments), kinds, strict=True) for x in jax.tree.leaves(part)
    ]
    if not _has_index_from_data(graph, [kind for _, kind in inputs]):
        return True
    outputs = _Pass(graph, [_Value(lax.stop_gradient(jnp.asarray(x)), kind) for x, kind in inputs]).outputs
    return jnp.logical_not(_any(outputs))


def _indexes(operation: Operation) -> tuple[int, ...]:
    if operation.name in ("dynamic_slice", "dynamic_update_slice"):
        return operation.inputs[1 if operation.name == "dynamic_slice" else 2 :]
    if operation.name == "gather" or operation.name.startswith("scatter"):
        return operation.inputs[1:2]
    return operation.inputs[:1] if operation.name == "cond" and len(operation.params["branches"]) > 1 else ()


def _sources(graph: Graph, inputs: Sequence[_Inputs]) -> dict[int, _Inputs]:
    found = {slot: _Inputs.PARAMETERS if is_traced(x) else _Inputs.CONSTANTS for slot, x in graph.constants.items()}
    found |= zip(graph.inputs, inputs, strict=True)
    for operation in graph.operations:
        source = reduce(or_, (found[slot] for slot in operation.inputs), _Inputs.CONSTANTS)
        source |= _Inputs.LOGIC if source and operation.name not in _ARITHMETIC else _Inputs.CONSTANTS
        found |= dict.fromkeys(operation.outputs, source)
    return found


def _has_index_from_data(graph: Graph, inputs: Sequence[_Inputs]) -> bool:
    sources = _sources(graph, inputs)

    def from_data(slots: Sequence[int]) -> bool:
        return any(sources[slot] & _Inputs.DATA for slot in slots)

    def holds_an_index(operation: Operation) -> bool:
        return any(_indexes(inner) for body in operation.bodies() for inner in body.everything())

    return any(from_data(_indexes(op)) or (from_data(op.inputs) and holds_an_index(op)) for op in graph.operations)


def _either(*taints: Taint) -> Taint:
    present = [taint for taint in taints if taint is not None]
    return reduce(or_, present) if present else None


def _any(values: Sequence[_Value]) -> Array:
    return reduce(or_, (value.taint.any() for value in values if value.taint is not None), jnp.asarray(False))


def _flags(value: _Value) -> Array:
    return jnp.zeros(jnp.shape(value.array), bool) if value.taint is None else value.taint


class _Pass:
    """Runs a graph, with each value's taint beside it. Only what the taints need survives pruning."""

    def __init__(self, graph: Graph, inputs: Sequence[_Value]) -> None:
        sources = _sources(graph, [value.source for value in inputs])
        self._makers = {slot: operation for operation in graph.operations for slot in operation.outputs}
        self._values = {slot: _Value(x, sources[slot]) for slot, x in graph.constants.items()}
        self._values |= zip(graph.inputs, inputs, strict=True)
        for operation in graph.operations:
            operands = [self._values[slot] for slot in operation.inputs]
            arrays = operation.bind(*(operand.array for operand in operands))
            for slot, array, taint in zip(operation.outputs, arrays, self._taints(operation, operands), strict=True):
                whole = None if taint is None else jnp.broadcast_to(taint, jnp.shape(array))
                self._values[slot] = _Value(array, sources[slot], whole)
        self.outputs = [self._values[slot] for slot in graph.outputs]

    def _taints(self, operation: Operation, operands: list[_Value]) -> Sequence[Taint]:
        name, params = operation.name, operation.params
        is_clean = all(operand.taint is None for operand in operands)
        if is_clean and not any(operand.source & _Inputs.DATA for operand in operands):
            return [None] * len(operation.outputs)
        if name == "cond":
            return self._branches(operation, operands)
        if name in ("while", "scan"):
            return _while(params, operands) if name == "while" else _scan(params, operands)
        if name == "jit":
            return [value.taint for value in _Pass(_body(params["jaxpr"]), operands).outputs]
        if _indexes(operation):
            return [self._indexed(operation, operands)]
        if name == "convert_element_type" and _rounds(operands[0].array, params["new_dtype"]):
            return [_either(operands[0].taint, ~jnp.isfinite(operands[0].array))]  # NaN would become index 0
        return [None if is_clean else _carried(operation, operands)] * len(operation.outputs)

    def _as_written(self, slot: int) -> Array | None:
        """An index from the data, before JAX's `where(i < 0, i + length, i)`. None where it went through none."""
        maker = self._makers.get(slot)
        if maker is None or not self._values[slot].source & _Inputs.DATA:
            return None
        if maker.name in _MOVES | _COPIES:
            parts = [self._as_written(part) for part in maker.inputs]
            if all(part is None for part in parts):
                return None
            pairs = zip(maker.inputs, parts, strict=True)
            return maker.bind(*(self._values[own].array if part is None else part for own, part in pairs))[0]
        if maker.name == "select_n" and len(maker.inputs) == 3:
            negative, index, wrapped = maker.inputs
            if self._is_made(negative, "lt", index) and self._is_made(wrapped, "add", index):
                return self._values[index].array
        return None

    def _is_made(self, slot: int, name: str, first_input: int) -> bool:
        maker = self._makers.get(slot)
        return maker is not None and maker.name == name and maker.inputs[0] == first_input

    def _outside(self, slot: int, last: int | np.ndarray | None) -> Taint:
        """With no `last`, the function has said what an index past the end means, and only a wrap is a fault."""
        index, written = self._values[slot], self._as_written(slot)
        if not index.source & _Inputs.DATA:
            return index.taint
        wrapped = None if written is None else written != index.array
        if last is None:
            return _either(index.taint, wrapped)
        last = np.minimum(last, np.iinfo(index.array.dtype).max).astype(index.array.dtype)
        return _either(
            index.taint, wrapped, (index.array < 0) | (index.array > np.broadcast_to(last, index.array.shape))
        )

    def _indexed(self, operation: Operation, operands: list[_Value]) -> Taint:
        params, slots, shape = operation.params, _indexes(operation), np.array(jnp.shape(operands[0].array), int)
        held = (
            [operands[0], *operands[1 : len(operands) - len(slots)]] if "dynamic" in operation.name else operands[::2]
        )
        inherited = _any(held) if any(value.taint is not None for value in held) else None
        if operation.name == "gather":
            numbers = params["dimension_numbers"]
            last = (shape - params["slice_sizes"])[list(numbers.start_index_map)]
            outside = self._outside(slots[0], None if _has_own_rule(params, operands[0].array.dtype) else last)
            return _either(
                inherited, None if outside is None else jnp.expand_dims(outside.any(-1), numbers.offset_dims)
            )
        if operation.name.startswith("scatter"):
            # `nonzero`, `bincount` and their like drop a write on purpose, at an index that logic has made.
            drops = self._made_by_logic(slots[0])
            last = shape[list(params["dimension_numbers"].scatter_dims_to_operand_dims)] - 1
            outside = operands[1].taint if drops else self._outside(slots[0], last)
            return _either(inherited, None if outside is None else outside.any())
        sizes = params["slice_sizes"] if operation.name == "dynamic_slice" else jnp.shape(operands[1].array)
        if operation.name == "dynamic_slice" and inherited is not None:
            inherited = lax.dynamic_slice(_flags(operands[0]), [start.array for start in operands[1:]], sizes)
        return _either(inherited, *map(self._outside, slots, shape - np.array(sizes, int)))

    def _made_by_logic(self, slot: int) -> bool:
        """Apart from JAX's own wrap."""
        maker = self._makers.get(slot)
        if maker is not None and maker.name in _MOVES | _COPIES:
            return any(map(self._made_by_logic, maker.inputs))
        if maker is not None and self._as_written(slot) is not None:
            slot = maker.inputs[1]
        return bool(self._values[slot].source & _Inputs.LOGIC)

    def _branches(self, operation: Operation, operands: list[_Value]) -> list[Taint]:
        index, *arguments = operands
        of_index, maker = index.taint, self._makers.get(operation.inputs[0])
        if maker is not None and maker.name == "clamp" and index.source & _Inputs.DATA:  # as `lax.switch` does
            of_index = _either(of_index, self._values[maker.inputs[1]].array != index.array)
        each = [_Pass(_body(branch), arguments).outputs for branch in operation.params["branches"]]
        return [_either(of_index, _chosen(index, cases)) for cases in zip(*each, strict=True)]


def _body(jaxpr: Jaxprs | Graph) -> Graph:
    return Graph.read(jaxpr, without_rules=True)


def _rounds(array: Array, dtype: np.dtype) -> bool:
    return jnp.issubdtype(jnp.result_type(array), jnp.floating) and jnp.issubdtype(dtype, jnp.integer)


def _has_own_rule(gather: dict[str, Any], dtype: np.dtype) -> bool:
    """Whether it was asked to clip, or to fill with something other than JAX's stand-in for a missing value."""
    if gather["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        # `vmap` turns a plain b[i] into a gather that clips too, but that one keeps the axes that it indexes.
        numbers = gather["dimension_numbers"]
        collapses = set(numbers.start_index_map) <= set(numbers.collapsed_slice_dims)
        return gather["mode"] == lax.GatherScatterMode.CLIP and collapses
    fill = gather["fill_value"]
    if jnp.issubdtype(dtype, jnp.integer):
        return fill != (np.iinfo(dtype).min or np.iinfo(dtype).max)
    return not (fill if dtype == np.bool_ else np.isnan(fill))


def _chosen(choice: _Value, cases: Sequence[_Value]) -> Taint:
    if choice.source & _Inputs.PARAMETERS or all(case.taint is None for case in cases):
        return _either(*(case.taint for case in cases))
    return lax.select_n(choice.array, *map(_flags, cases))


def _carried(operation: Operation, operands: list[_Value]) -> Taint:
    if operation.name == "select_n":
        return _either(operands[0].taint, _chosen(operands[0], operands[1:]))
    if operation.name in ("mul", "and"):  # a zero from the data masks the other operand

        def unmasked(value: _Value, mask: _Value) -> Taint:
            may_mask = mask.taint is None and not mask.source & _Inputs.PARAMETERS
            return value.taint & (mask.array != 0) if may_mask and value.taint is not None else value.taint

        return _either(unmasked(*operands), unmasked(*operands[::-1]))
    if operation.name in _MOVES:
        return operation.bind(*loops.alike([_flags(operand) for operand in operands]))[0]
    if operation.name in ELEMENTWISE or operation.name in _COPIES or operation.name == "integer_pow":
        return _either(*(operand.taint for operand in operands))
    if operation.name.startswith("reduce_") and "axes" in operation.params:
        return _flags(operands[0]).any(tuple(operation.params["axes"]))
    return _any(operands)


def _settled(body: Graph, before: list[_Value], state: list[_Value], after: list[_Value]) -> list[_Inputs]:
    """What a loop's state comes to depend on."""
    sources = [value.source for value in state]
    while True:
        found = _sources(body, [value.source for value in before] + sources + [value.source for value in after])
        wider = [source | found[slot] for source, slot in zip(sources, body.outputs, strict=False)]
        if wider == sources:
            return sources
        sources = wider


def _pairs(values: Sequence[_Value]) -> Pairs:
    return [(value.array, loops.alike((_flags(value), value.array))[0]) for value in values]


def _unpaired(pairs: Pairs, sources: Sequence[_Inputs]) -> list[_Value]:
    return [_Value(array, source, taint) for (array, taint), source in zip(pairs, sources, strict=True)]


def _while(params: dict[str, Any], operands: list[_Value]) -> list[Taint]:
    test, body = _body(params["cond_jaxpr"]), _body(params["body_jaxpr"])
    tested, stepped = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    of_test, of_body, state = operands[:tested], operands[tested:stepped], operands[stepped:]
    sources = _settled(body, of_body, state, [])
    # Where the data say how long it runs, they also say how far its counter goes.
    of_length = _sources(test, [value.source for value in of_test] + sources)[test.outputs[0]]
    sources = [source | of_length for source in sources]

    def goes_on(pairs: Pairs) -> _Value:
        return _Pass(test, of_test + _unpaired(pairs, sources)).outputs[0]

    def step(pairs: Pairs) -> Pairs:
        found, going = _pairs(_Pass(body, of_body + _unpaired(pairs, sources)).outputs), goes_on(pairs).array
        if not going.ndim:
            return found
        # Under `vmap` each lane stops by itself.
        return jax.tree.map(lambda new, old: jnp.where(_along(going, new), new, old), found, pairs)

    end = loops.while_loop(lambda pairs: goes_on(pairs).array.any(), step, _pairs(state))
    return [taint | _any([goes_on(end)]) for _, taint in end]


def _along(flags: Array, array: Array) -> Array:
    return jnp.expand_dims(flags, tuple(range(flags.ndim, array.ndim)))


def _scan(params: dict[str, Any], operands: list[_Value]) -> list[Taint]:
    body, (constant, carried) = _body(params["jaxpr"]), scan_counts(params)
    constants, state, sequences = operands[:constant], operands[constant:][:carried], operands[constant + carried :]
    sources = _settled(body, constants, state, sequences) + [value.source for value in sequences]

    def step(pairs: Pairs, items: Pairs) -> tuple[Pairs, list[Array]]:
        found = _Pass(body, constants + _unpaired(pairs + items, sources)).outputs
        return _pairs(found[:carried]), [_flags(value) for value in found[carried:]]

    end, stacked = lax.scan(step, _pairs(state), _pairs(sequences), params["length"], params["reverse"])
    return [*(taint for _, taint in end), *stacked]
