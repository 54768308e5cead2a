"""Steer gradients: around NaN, and along another way than the value took."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax.graph import is_traced

Tree = TypeVar("Tree")


def only_where(condition: Array | bool, tree: Tree) -> Tree:
    """The same values, with a gradient of exactly zero unless the condition holds."""

    def gate(leaf: Array) -> Array:
        if is_traced(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating):
            return jnp.where(condition, leaf, lax.stop_gradient(leaf))
        return leaf

    return jax.tree.map(gate, tree)


def through_live_nodes(
    result: Tree,
    log_density: Float[Array, " nodes"],
    nodes: Float[Array, "dimension nodes"],
    evaluate: Callable[[Array], Tree],
) -> Tree:
    """`result`, which is evaluate(nodes), with its gradient taken only where the density counts.

    Far out a density overflows, and zero weight times an infinite slope is NaN. So the gradient comes from a second
    evaluation, with such nodes moved to the best one. Without a gradient, nothing reads it and XLA drops it.
    """
    result, log_density = lax.stop_gradient((result, log_density))
    live = log_density > log_density.max() - 0.7 * jnp.log(jnp.finfo(nodes.dtype).max)
    again = evaluate(jnp.where(live, nodes, nodes[:, jnp.argmax(log_density), None]))
    return jax.tree.map(lambda value, other: value + jnp.where(live, tangent_of(other), 0), result, again)


def with_gradient_of(again: Tree, found: Tree) -> Tree:
    """The values of `found` with the gradient of `again`, which is the same pytree computed in a dearer way."""

    def join(value: Array, other: Array) -> Array:
        return value + tangent_of(other) if jnp.issubdtype(value.dtype, jnp.floating) else value

    return jax.tree.map(join, lax.stop_gradient(found), again)


@jax.custom_jvp
def tangent_of(x: Array) -> Array:
    """Zero, with the gradient of x. Where none is taken, x is never computed."""
    return jnp.where(False, x, 0)  # unlike zeros_like, this is batched wherever x is


tangent_of.defjvp(lambda primals, tangents: (tangent_of(*primals), tangents[0]))


@jax.custom_jvp
def first_order(x: Array) -> Array:
    """x, with NaN for its second derivatives. An implicit gradient holds its slope still, so its own would be wrong."""
    return x


@jax.custom_jvp
def _one_with_no_slope(x: Array) -> Array:
    return jnp.ones_like(x)


first_order.defjvp(lambda primals, tangents: (first_order(*primals), tangents[0] * _one_with_no_slope(*primals)))
_one_with_no_slope.defjvp(lambda primals, tangents: (_one_with_no_slope(*primals), tangents[0] * jnp.nan))


@jax.custom_jvp
def with_unknown_slope(x: Array) -> Array:
    """x, with NaN for every derivative in it."""
    return x


with_unknown_slope.defjvp(lambda primals, tangents: (primals[0], tangents[0] * jnp.nan))
