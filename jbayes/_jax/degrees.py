"""Bound the degree of a traced function as a polynomial in some of its inputs."""

import math
from collections.abc import Collection

import numpy as np

from jbayes._jax.graph import Graph, Operation

_SUMS = frozenset({
    "add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "broadcast_in_dim", "concatenate", "copy", "pad", "reshape",
    "rev", "slice", "split", "squeeze", "stack", "tile", "transpose", "unstack",
})  # fmt: skip
_PRODUCTS = frozenset({"mul", "dot_general"})
# These are linear in the operands at some places, while the others stand still.
_LINEAR_IN = {
    "div": slice(0, 1),
    "dynamic_slice": slice(0, 1),
    "dynamic_update_slice": slice(0, 2),
    "gather": slice(0, 1),
    "scatter": slice(0, None, 2),
    "scatter-add": slice(0, None, 2),
    "select_n": slice(1, None),
    "triangular_solve": slice(1, 2),
}


def degree(graph: Graph, variables: Collection[int]) -> float:
    """In the inputs at those places, while they are finite. It is infinite for what is not provably a polynomial."""
    degrees: dict[int, float] = {graph.inputs[place]: 1 for place in variables}
    for operation in graph.operations:
        operands = [degrees.get(slot, 0) for slot in operation.inputs]
        if operation.name == "optimization_barrier":
            degrees.update(zip(operation.outputs, operands, strict=True))
        elif any(operands):
            degrees.update(dict.fromkeys(operation.outputs, _of_result(graph, operation, operands)))
    return max((degrees.get(slot, 0) for slot in graph.outputs), default=0)


def _of_result(graph: Graph, operation: Operation, operands: list[float]) -> float:
    name = operation.name
    if name in _SUMS or (name == "convert_element_type" and graph.types[operation.outputs[0]].dtype.kind == "f"):
        return max(operands)
    if name in _PRODUCTS:
        return sum(operands)
    if name in _LINEAR_IN:
        others = list(operands)
        del others[_LINEAR_IN[name]]
        return math.inf if any(others) else max(operands)
    if _is_square(graph, operation):
        return 2 * operands[0]
    return 0 if max(operands) < math.inf and _tests_finiteness(graph, operation) else math.inf


def _is_square(graph: Graph, operation: Operation) -> bool:
    if operation.name == "pow":
        return _is_constant(graph, operation.inputs[1], [2])
    return operation.name == "square" or (operation.name == "integer_pow" and operation.params["y"] == 2)


def _tests_finiteness(graph: Graph, operation: Operation) -> bool:
    """As NumPyro's checks of a real argument do."""
    if operation.name not in ("eq", "ne"):
        return operation.name == "is_finite"
    left, right = operation.inputs
    return left == right or _is_constant(graph, right, [-np.inf, np.inf])


def _is_constant(graph: Graph, slot: int, among: list[float]) -> bool:
    value = graph.constants.get(slot)
    return isinstance(value, float | int | np.ndarray | np.number) and bool(np.isin(value, among).all())
