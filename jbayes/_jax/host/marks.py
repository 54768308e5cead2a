"""What steps write so that the interpreter can run them well. In any other trace these are plain JAX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import PyTree

from jbayes._jax.graph import KERNEL_PREFIX, Graph
from jbayes._jax.primitives import ByIdentity, standing_for

Result = TypeVar("Result")

KERNEL, SERIAL_KERNEL, DISTINCT = (KERNEL_PREFIX + kind for kind in ("kernel", "serial_kernel", "distinct"))
SWEEP = KERNEL_PREFIX + "sweep"

_tracing: ContextVar[bool] = ContextVar("tracing for the host", default=False)


def is_tracing() -> bool:
    """Whether the present trace is for the interpreter."""
    return _tracing.get()


@contextmanager
def tracing(for_host: bool = True) -> Iterator[None]:
    token = _tracing.set(for_host)
    try:
        yield
    finally:
        _tracing.reset(token)


def _named(name: str, function: Callable[..., Result], *arguments: PyTree) -> Result:
    def call(*arguments: PyTree) -> Result:
        return function(*arguments)

    call.__name__ = name
    return jax.jit(call)(*arguments)


def kernel(function: Callable[[], Result], serial: bool = False) -> Result:
    """function(), as a stretch that is worth compiling for a large job. With `serial`, a section at a time."""
    return _named(SERIAL_KERNEL if serial else KERNEL, function) if is_tracing() else function()


def sweep(function: Callable[[], Result]) -> Result:
    """As `kernel`, for a pass over all of a section's nodes. It is run in slices that fit the cache."""
    return _named(SWEEP, function) if is_tracing() else function()


def by_distinct_values(function: Callable[..., Result], *arguments: Array) -> Result:
    """function(*arguments), which is dear and has the same arguments in many sections."""
    return _named(DISTINCT, function, *arguments)


def vmap(
    function: Callable[..., Result], in_axes: int | Sequence[int | None] = 0, out_axes: int = 0
) -> Callable[..., Result]:
    """`jax.vmap`, with one axis for each argument. For the interpreter it is left as a call of the plain function.

    That halves the time to trace a search, since JAX goes through a loop several times for each `vmap` around it.
    """

    def mapped(*arguments: PyTree) -> Result:
        axes = [in_axes] * len(arguments) if isinstance(in_axes, int) else in_axes
        moving = [
            None if axis is None else jax.tree.map(lambda x, axis=axis: jnp.moveaxis(x, axis, 0) if axis else x, part)
            for part, axis in zip(arguments, axes, strict=True)
        ]

        def of_one(moving: list[PyTree]) -> Result:
            return function(*(a if axis is None else m for a, m, axis in zip(arguments, moving, axes, strict=True)))

        example = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], jnp.result_type(x)), moving)
        body, structure = Graph.trace(of_one, example)
        body, captured = body.lifted()
        found = map_p.bind(*captured, *jax.tree.leaves(moving), body=ByIdentity.of(body), shared=len(captured))
        return jax.tree.unflatten(structure, [jnp.moveaxis(x, 0, out_axes) if out_axes else x for x in found])

    return mapped if is_tracing() else jax.vmap(function, in_axes, out_axes)


def _expand(*operands: Array, body: Graph, shared: int) -> list[Array]:
    return jax.vmap(partial(body, *operands[:shared]))(*operands[shared:])


def _map_types(*operands: ShapedArray, body: Graph, shared: int) -> list[ShapedArray]:
    return [body.types[slot].update(shape=(operands[-1].shape[0], *body.types[slot].shape)) for slot in body.outputs]


map_p = standing_for("jbayes_map", _expand, _map_types)


def longest(count: Array) -> Array:
    """The greatest count among the sections that run together. A loop to that bound needs no mask for each."""
    return longest_p.bind(count)


longest_p = Primitive("jbayes_longest")
longest_p.def_impl(lambda count: count)
longest_p.def_abstract_eval(lambda count: count)
mlir.register_lowering(longest_p, lambda context, count: [count])
batching.primitive_batchers[longest_p] = lambda counts, axes: (longest(counts[0].max(axes[0], initial=0)), None)
