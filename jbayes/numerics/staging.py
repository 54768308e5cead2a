"""Split a function of one row into the part that rows share and the part that they do not.

Users write one plain function of parameters and a row, and XLA on the CPU makes a poor loop of it: it moves nothing
out, its `pow` is five times as slow as `exp` and `log` together, and one `exp` fused behind another stalls the
processor. This runs the shared part once, rewrites `pow`, and stores a slow result before the next one needs it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Literal

from jbayes.numerics.backend import on_cpu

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

    def __init__(self, function: Callable[[Any], Any], example: Any, saturate: bool = False) -> None:
        self._saturate = saturate
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(example)
        self._tape: list[tuple[Callable[..., Any], Sequence[Any]]] = []
        self._stored: set[int] = set()
        self._inputs = len(traced.in_avals)
        self._structure = jax.tree.structure(shapes)
        self._outputs = self._run(traced, [_Later(slot) for slot in range(self._inputs)])

    def __call__(self, argument: Any) -> Any:
        values = jax.tree.leaves(argument)

        def read(item: Any) -> Any:
            return values[item.slot] if isinstance(item, _Later) else item

        for operation, operands in self._tape:
            value = operation(*map(read, operands))
            values.append(jax.lax.optimization_barrier(value) if len(values) in self._stored else value)
        return jax.tree.unflatten(self._structure, map(read, self._outputs))

    @property
    def shared(self) -> Any:
        """The function's result, with None for each leaf that depends on the argument."""
        return jax.tree.unflatten(self._structure, [None if isinstance(o, _Later) else o for o in self._outputs])

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(output, _Later) for output in self._outputs)

    def _apply(self, operation: Callable[..., Any], *operands: Any, slow: bool = False) -> Any:
        later = [operand for operand in operands if isinstance(operand, _Later)]
        if not later:
            return operation(*operands)
        slot, earlier = self._inputs + len(self._tape), frozenset().union(*(operand.slow for operand in later))
        self._tape.append((operation, operands))
        if slow and on_cpu():
            self._stored |= earlier
        return _Later(slot, frozenset([slot]) if slow else earlier)

    def _run(self, traced: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr = traced.jaxpr
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else known[atom]

        for equation in _needed(jaxpr):
            operands = [read(atom) for atom in equation.invars]
            primitive = equation.primitive
            if primitive.name == "jit":
                results = self._run(equation.params["jaxpr"], operands)
            elif primitive.name == "exp" and self._saturate:
                results = [self._apply(_saturated_exp, *operands, slow=True)]
            elif primitive.name == "pow" and _is_real_power(equation):
                base, exponent = operands
                edges = self._apply(_edges, exponent)
                results = [
                    self._apply(_power, base, self._apply(_log_size, base, slow=True), exponent, edges, slow=True)
                ]
            else:
                bind = partial(primitive.bind, **primitive.get_bind_params(equation.params))
                result = self._apply(bind, *operands, slow=primitive.name in _SLOW)
                if primitive.multiple_results:
                    results = [self._apply(partial(_item, i), result) for i in range(len(equation.outvars))]
                else:
                    results = [result]
            known.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the outputs depend on. NumPyro's argument checks leave many that they do not."""
    live = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    kept = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or live.intersection(equation.outvars):
            live.update(atom for atom in equation.invars if not isinstance(atom, Literal))
            kept.append(equation)
    return kept[::-1]


def _item(index: int, results: Sequence[Any]) -> Any:
    return results[index]


def _saturated_exp(x: Array) -> Array:
    limit = 0.9 * jnp.log(jnp.finfo(jnp.result_type(x)).max)
    return jnp.exp(jnp.where(jnp.isinf(x), x, jnp.clip(x, -limit, limit)))


def _is_real_power(equation: Any) -> bool:
    base, exponent = equation.invars
    if isinstance(exponent, Literal) and float(exponent.val) in (-1.0, 1.0, 2.0, 3.0):
        return False  # XLA multiplies these out
    return base.aval.dtype == exponent.aval.dtype and jnp.issubdtype(base.aval.dtype, jnp.floating)


def _log_size(base: Array) -> Array:
    return jnp.log(jnp.where(base == 0, 1, jnp.abs(base)))


def _edges(exponent: Array) -> tuple[Array, Array]:
    """The powers of minus one and of zero."""
    half = exponent / 2
    sign = jnp.where(half == jnp.floor(half), 1, jnp.where(exponent == jnp.floor(exponent), -1, jnp.nan))
    return sign, jnp.where(exponent > 0, 0, jnp.where(exponent == 0, 1, jnp.inf))


def _power(base: Array, log_size: Array, exponent: Array, edges: tuple[Array, Array]) -> Array:
    size = jnp.exp(exponent * log_size)
    return jnp.where(base == 0, edges[1], size * jnp.where(base < 0, edges[0], 1)).astype(size.dtype)
