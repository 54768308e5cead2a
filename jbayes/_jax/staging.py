"""Split a function of one row into the part that rows share and the part that they do not.

Users write one plain function of parameters and a row, and XLA on the CPU makes a poor loop of it: it moves nothing
out, its `pow` is five times as slow as `exp` and `log` together, and one `exp` fused behind another stalls the
processor. This runs the shared part once, rewrites `pow`, and stores a slow result before the next one needs it.

The *tape* is the list of operations that are left to run for each row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jbayes._jax.backend import on_cpu
from jbayes._jax.graph import Graph

Result = TypeVar("Result")

_SLOW = frozenset({"exp", "expm1", "log", "log1p", "logistic", "tanh"})


@dataclass(frozen=True)
class _Later:
    """A value that needs the row: its place on the tape."""

    slot: int
    slow: frozenset[int] = frozenset()  # the latest slow operations on the way to it


class Staged:
    """`function`, with everything that does not depend on its argument already computed.

    With `saturate`, exp stops short of zero and infinity. A likelihood that levels off then stays level for ever,
    where overflow would end it with a cliff and make an improper posterior look proper.
    """

    def __init__(self, function: Callable[..., PyTree], example: PyTree, saturate: bool = False) -> None:
        self._saturate = saturate
        graph, self._structure = Graph.trace(function, example)
        self._tape: list[tuple[Callable[..., PyTree], Sequence[object]]] = []
        self._stored: set[int] = set()
        self._inputs = len(graph.inputs)
        self._outputs = self._run(graph)

    def __call__(self, argument: PyTree) -> PyTree:
        values = jax.tree.leaves(argument)

        def read(item: object) -> object:
            return values[item.slot] if isinstance(item, _Later) else item

        for operation, operands in self._tape:
            value = operation(*map(read, operands))
            values.append(jax.lax.optimization_barrier(value) if len(values) in self._stored else value)
        return jax.tree.unflatten(self._structure, map(read, self._outputs))

    @property
    def shared(self) -> PyTree:
        """The function's result, with None for each leaf that depends on the argument."""
        return jax.tree.unflatten(self._structure, [None if isinstance(o, _Later) else o for o in self._outputs])

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(output, _Later) for output in self._outputs)

    def _apply(self, operation: Callable[..., Result], *operands: object, slow: bool = False) -> Result | _Later:
        later = [operand for operand in operands if isinstance(operand, _Later)]
        if not later:
            return operation(*operands)
        slot, earlier = self._inputs + len(self._tape), frozenset().union(*(operand.slow for operand in later))
        self._tape.append((operation, operands))
        if slow and on_cpu():
            self._stored |= earlier
        return _Later(slot, frozenset([slot]) if slow else earlier)

    def _run(self, graph: Graph) -> list[ArrayLike | _Later]:
        known = graph.constants | {slot: _Later(place) for place, slot in enumerate(graph.inputs)}
        for operation in graph.operations:
            operands = [known[slot] for slot in operation.inputs]
            if operation.name == "exp" and self._saturate:
                results = [self._apply(_saturated_exp, *operands, slow=True)]
            elif operation.name == "pow" and _is_real_power(graph, *operation.inputs):
                base, exponent = operands
                log_size, edges = self._apply(_log_size, base, slow=True), self._apply(_edges, exponent)
                results = [self._apply(_power, base, log_size, exponent, edges, slow=True)]
            else:
                found = self._apply(operation.bind, *operands, slow=operation.name in _SLOW)
                results = [self._apply(partial(_item, place), found) for place in range(len(operation.outputs))]
            known.update(zip(operation.outputs, results, strict=True))
        return [known[slot] for slot in graph.outputs]


def _item(index: int, results: Sequence[Array]) -> Array:
    return results[index]


def _saturated_exp(x: Array) -> Array:
    limit = 0.9 * jnp.log(jnp.finfo(jnp.result_type(x)).max)
    return jnp.exp(jnp.where(jnp.isinf(x), x, jnp.clip(x, -limit, limit)))


def _is_real_power(graph: Graph, base: int, exponent: int) -> bool:
    if (
        isinstance(power := graph.constants.get(exponent), float | int | np.ndarray)
        and np.isin(power, (-1, 1, 2, 3)).all()
    ):
        return False  # XLA multiplies these out
    dtype = graph.types[base].dtype
    return dtype == graph.types[exponent].dtype and jnp.issubdtype(dtype, jnp.floating)


def _log_size(base: Array) -> Array:
    """Finite even for an infinite base, whose zeroth power is one."""
    log_size = jnp.log(jnp.where(base == 0, 1, jnp.abs(base)))
    return jnp.minimum(log_size, jnp.finfo(log_size.dtype).max)


def _edges(exponent: Array) -> tuple[Array, Array]:
    """The powers of minus one and of zero."""
    half = exponent / 2
    sign = jnp.where(half == jnp.floor(half), 1, jnp.where(exponent == jnp.floor(exponent), -1, jnp.nan))
    return sign, jnp.where(exponent > 0, 0, jnp.where(exponent == 0, 1, jnp.inf))


def _power(base: Array, log_size: Array, exponent: Array, edges: tuple[Array, Array]) -> Array:
    size = jnp.exp(exponent * log_size)
    return jnp.where(base == 0, edges[1], size * jnp.where(base < 0, edges[0], 1)).astype(size.dtype)
