"""Exact predictive distributions, and the summaries of a mixture of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int
from numpyro.distributions import Distribution

from jbayes._jax import loops
from jbayes.engines.conjugate.marginals import Marginal, Student, mixture_quantiles

_BLOCK = 16  # cells of counts in one step of the sum
_CELLS = 512  # to the spread of a count, or to its distance from the centre
_MOST_BLOCKS = 4096


class _CountState(NamedTuple):
    start: Float[Array, ""]  # the least count that is not yet summed
    below: Float[Array, ""]  # the probability of the counts under that
    quantiles: Float[Array, " levels"]  # infinite until found
    blocks: Int[Array, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Continuous:
    """A response that is `marginal`, or its exponential."""

    mean: Array
    variance: Array
    marginal: Marginal
    exponentiated: bool = field(default=False, metadata={"static": True})

    @classmethod
    def student(cls, standard: Student, loc: Array, scale: Array) -> "Continuous":
        df = jnp.where(standard.df > 2, standard.df, 3)
        variance = jnp.where(standard.df > 2, scale**2 * df / (df - 2), jnp.inf)
        return cls(jnp.where(standard.df > 1, loc, jnp.nan), variance, Marginal(standard, loc, scale))

    def mixture_quantiles(self, weights: Array, levels: Array) -> Array:
        found = mixture_quantiles(weights, self.marginal, levels)[0]
        return jnp.exp(found) if self.exponentiated else found


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Count:
    """A whole number up to `top`, with the NumPyro distribution kind(*arguments). Its centre and spread are finite."""

    mean: Array
    variance: Array
    arguments: tuple[Array | float, ...]
    centre: Array
    spread: Array
    top: Any  # a plain number in one component, and an array once the components are stacked
    kind: Callable[..., Distribution] = field(metadata={"static": True})

    @classmethod
    def of(
        cls, kind: Callable[..., Distribution], arguments: tuple[Array | float, ...], top: Array | float = np.inf
    ) -> "Count":
        exact = kind(*arguments)
        mean, sd = exact.mean, jnp.sqrt(exact.variance)
        centre, spread = jnp.where(sd < mean, mean, 0), jnp.where(sd < mean, sd, 0)
        return cls(mean, exact.variance, arguments, centre, spread, top, kind)

    def mixture_quantiles(self, weights: Array, levels: Array) -> Array:
        """Sum the probabilities upward: one by one to 1,024, and beyond in cells, which is good to 1e-5 in level."""
        self, weights, levels = lax.stop_gradient((self, weights, levels))

        def advance(state: _CountState) -> _CountState:
            start, below, found, blocks = state
            near = jnp.min(jnp.maximum(jnp.abs(start - self.centre), self.spread))
            width = jnp.maximum(jnp.floor(jnp.minimum(jnp.minimum(start, self.top[0] - start), near) / _CELLS), 1)
            firsts = start + width * np.arange(_BLOCK)
            middles = firsts + jnp.floor((width - 1) / 2 + np.arange(_BLOCK) % 2 / 2)
            each = jax.vmap(lambda arguments: self.kind(*arguments).log_prob(middles))(self.arguments)
            mass = width * jnp.where(firsts <= self.top[0], jnp.sum(weights[:, None] * jnp.exp(each), axis=0), 0)
            before = below + jnp.sum(jnp.where(np.tri(_BLOCK, k=-1, dtype=bool), mass, 0), axis=1)
            wanted = levels[:, None] * (1 - 64 * jnp.finfo(mass.dtype).eps) - before
            inside = jnp.where(wanted <= mass, firsts + jnp.maximum(jnp.ceil(width * wanted / mass) - 1, 0), jnp.inf)
            found = jnp.minimum(found, inside.min(axis=1))
            return _CountState(start + width * _BLOCK, below + mass.sum(), found, blocks + 1)

        def unfinished(state: _CountState) -> Array:
            start, below, found, blocks = state
            return jnp.isinf(found).any() & (start <= self.top[0]) & (blocks < _MOST_BLOCKS) & ~jnp.isnan(below)

        start = _CountState(jnp.zeros(()), jnp.zeros(()), jnp.full(len(levels), jnp.inf, float), jnp.asarray(0))
        _, below, found, _ = loops.while_loop(unfinished, advance, start)
        return jnp.where(jnp.isnan(below), jnp.nan, jnp.minimum(found, self.top[0]))


def mixture_moments(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """The mean and sd, from the components' along the first axis."""
    if len(weights) == 1:
        return means[0], jnp.sqrt(variances[0])
    weights = weights.reshape(-1, *[1] * (means.ndim - 1))
    has_mean, has_variance = jnp.isfinite(means), jnp.isfinite(variances)
    mean = jnp.sum(weights * jnp.where(has_mean, means, 0), axis=0)
    squares = jnp.where(has_variance, variances, 0) + (jnp.where(has_mean, means, 0) - mean) ** 2
    missing = jnp.sum(jnp.where(has_mean, 0, means), axis=0)
    return mean + missing, jnp.where(has_variance.all(axis=0), jnp.sqrt(jnp.sum(weights * squares, axis=0)), jnp.inf)
