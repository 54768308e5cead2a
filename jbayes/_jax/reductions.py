"""Sums and maxima along a last axis, which XLA on the CPU would take one number at a time.

Folding the axis first, slice upon slice, vectorises. A sum is then four times as fast, and a maximum seven.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_VECTOR_WIDTH, _MOST_SLICES = 16, 16
_STEPS: dict[str, tuple[Callable[..., Array], ...]] = {"sum": (jnp.add, jnp.sum), "max": (jnp.maximum, jnp.max)}


def total(*factors: Array) -> Array:
    """The sum of the product of the factors, which is never stored. They broadcast on all axes but the last."""
    rank = max(x.ndim for x in factors)
    return fold_p.bind(*(lax.expand_dims(x, range(rank - x.ndim)) for x in factors), kind="sum")


def largest(x: Array) -> Array:
    """The maximum, with no gradient."""
    return fold_p.bind(lax.stop_gradient(x), kind="max")


def place_of_largest(x: Array) -> Array:
    """The index of the first maximum, or zero if there is a NaN. XLA's own argmax takes 4 ns a number."""
    x, count = lax.optimization_barrier(x), x.shape[-1]
    countdown = jnp.where(x == largest(x)[..., None], np.arange(count, 0, -1, dtype=np.int32), 0)
    return (count - largest(countdown)) % count


def _plainly(*factors: Array, kind: str) -> Array:
    return _STEPS[kind][1](reduce(jnp.multiply, factors), axis=-1)


def _folded(*factors: Array, kind: str) -> Array:
    length, factors = factors[0].shape[-1], lax.optimization_barrier(factors)
    slices = math.gcd(length // _VECTOR_WIDTH, _MOST_SLICES) if length % _VECTOR_WIDTH == 0 else 1
    if slices == 1:
        return _plainly(*factors, kind=kind)
    products = (reduce(jnp.multiply, parts) for parts in zip(*(jnp.split(x, slices, -1) for x in factors), strict=True))
    return _folded(reduce(_STEPS[kind][0], products), kind=kind)


def _batched(factors: Sequence[Array], axes: Sequence[int | None], kind: str) -> tuple[Array, int]:
    moved = (x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(factors, axes, strict=True))
    return fold_p.bind(*moved, kind=kind), 0


def _jvp(factors: Sequence[Array], tangents: Sequence[Array], kind: str) -> tuple[Array, Array]:
    terms = (
        _plainly(tangent, *factors[:place], *factors[place + 1 :], kind=kind)
        for place, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    )
    return fold_p.bind(*factors, kind=kind), reduce(jnp.add, terms)


fold_p = Primitive("jbayes_fold")
fold_p.def_impl(_plainly)
fold_p.def_abstract_eval(lambda *factors, kind: jax.make_jaxpr(partial(_plainly, kind=kind))(*factors).out_avals[0])
mlir.register_lowering(fold_p, mlir.lower_fun(_plainly, multiple_results=False))
mlir.register_lowering(fold_p, mlir.lower_fun(_folded, multiple_results=False), platform="cpu")
batching.primitive_batchers[fold_p] = _batched
ad.primitive_jvps[fold_p] = _jvp
