"""Split a function of one row into the part that rows share and the part that they do not.

XLA on the CPU moves nothing out of a loop, and its `pow` is ten times as slow as `exp` and `log` together. Users write
one plain function of parameters and a row; this runs the shared part once, before the loop over rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Literal


@dataclass(frozen=True)
class _Later:
    """A value that needs the row: its place on the tape."""

    slot: int


class Staged:
    """`function`, with everything that does not depend on its argument already computed."""

    def __init__(self, function: Callable[[Any], Any], example: Any) -> None:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(example)
        self._tape: list[tuple[Callable[..., Any], Sequence[Any]]] = []
        self._inputs = len(traced.in_avals)
        self._structure = jax.tree.structure(shapes)
        self._outputs = self._run(traced, [_Later(slot) for slot in range(self._inputs)])

    def __call__(self, argument: Any) -> Any:
        values = jax.tree.leaves(argument)

        def read(item: Any) -> Any:
            return values[item.slot] if isinstance(item, _Later) else item

        for operation, operands in self._tape:
            values.append(operation(*map(read, operands)))
        return jax.tree.unflatten(self._structure, map(read, self._outputs))

    @property
    def shared(self) -> Any:
        """The function's result, with None for each leaf that depends on the argument."""
        return jax.tree.unflatten(self._structure, [None if isinstance(o, _Later) else o for o in self._outputs])

    def _apply(self, operation: Callable[..., Any], *operands: Any) -> Any:
        if not any(isinstance(operand, _Later) for operand in operands):
            return operation(*operands)
        self._tape.append((operation, operands))
        return _Later(self._inputs + len(self._tape) - 1)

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
            elif primitive.name == "pow" and _is_real_power(equation):
                base, exponent = operands
                edges = self._apply(_edges, exponent)
                results = [self._apply(_power, base, self._apply(_log_size, base), exponent, edges)]
            else:
                result = self._apply(partial(primitive.bind, **primitive.get_bind_params(equation.params)), *operands)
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
