"""Run a stretch that was written for float64 in float32, which is two or three times as fast on a CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jbayes._jax.graph import Graph, Jaxprs, Operation
from jbayes._jax.host.rules import ELEMENTWISE, IDENTITIES, RULES

Result = TypeVar("Result")

_CALLS = frozenset({"cond", "jit", "scan", "while", "jbayes_map", "jbayes_longest"})
_ANY_FLOAT = (frozenset([*ELEMENTWISE, *IDENTITIES, *RULES]) | _CALLS) - {"bitcast_convert_type", "fft", "nextafter"}
_TYPE_PARAMETERS = "dtype", "new_dtype", "out_dtype", "preferred_element_type"


def in_single(function: Callable[[], Result]) -> Result:
    """function(), with its results back in their own types. It has no gradient.

    Its constants stay those of float64, so a guard against overflow may fail. The caller must measure what is lost.
    """
    graph, structure = Graph.trace(function, without_rules=True)
    found = zip(_run(graph), graph.outputs, strict=True)
    return jax.tree.unflatten(structure, [lax.stop_gradient(jnp.asarray(x, graph.types[s].dtype)) for x, s in found])


def _run(graph: Graph, *arguments: ArrayLike) -> list[ArrayLike]:
    values = {slot: _narrowed(x, graph.types[slot].dtype) for slot, x in graph.constants.items()}
    values.update(zip(graph.inputs, arguments, strict=True))
    for operation in graph.operations:
        found = _apply(graph, operation, [values[slot] for slot in operation.inputs])
        values.update(zip(operation.outputs, found, strict=True))
    return [values[slot] for slot in graph.outputs]


def _apply(graph: Graph, operation: Operation, operands: list[ArrayLike]) -> Sequence[ArrayLike]:
    has_a_rule_inside = operation.name not in _CALLS and any(True for _ in operation.bodies())
    if operation.name not in _ANY_FLOAT or has_a_rule_inside:
        widened = (jnp.asarray(x, graph.types[s].dtype) for x, s in zip(operands, operation.inputs, strict=True))
        return [_narrowed(x, x.dtype) for x in operation.bind(*widened)]
    params = {
        name: _single(value) if name in _TYPE_PARAMETERS else _narrowed_bodies(value)
        for name, value in operation.params.items()
    }
    return operation._replace(params=params).bind(*operands)


def _narrowed_bodies(value: object) -> object:
    if type(value) is tuple:
        return tuple(map(_narrowed_bodies, value))
    if not isinstance(value, Graph | Jaxprs):
        return value
    body = Graph.read(value, without_rules=True)
    examples = [jax.ShapeDtypeStruct(body.types[s].shape, _single(body.types[s].dtype)) for s in body.inputs]
    jaxpr = jax.make_jaxpr(partial(_run, body))(*examples)
    return type(value).read(jaxpr) if isinstance(value, Graph) else jaxpr


def _single(dtype: np.dtype | None) -> np.dtype | None:
    return np.dtype(np.float32) if dtype is not None and dtype == np.float64 else dtype


def _narrowed(value: ArrayLike, dtype: np.dtype) -> ArrayLike:
    if dtype != np.float64:
        return value
    if isinstance(value, Array):
        return lax.convert_element_type(value, np.float32)
    with np.errstate(over="ignore"):
        return np.asarray(value, np.float32)
