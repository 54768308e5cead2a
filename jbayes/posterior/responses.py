"""Responses from one point's distribution, for a prediction by points."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jbayes._jax import host
from jbayes.priors.spread import from_uniform, moments_of

_RANDOM_DRAWS = 8  # at each point, for a distribution that Sobol points cannot be sent through
_WIDENING = 2.0  # the scale of the logistic that reaches the far tails, in the response's sds


def draw(response: dist.Distribution, uniform: Array, index: Array, is_wide: bool) -> tuple[Array, Array]:
    """Responses and their shares of the point's weight: one from two uniform numbers, or else several at random."""
    if (drawn := _by_formula(response, *uniform)) is not None:
        return jnp.ravel(drawn), jnp.ones(1)
    if isinstance(response, dist.BinomialProbs | dist.BinomialLogits):  # its sampler needs a count of integer type
        response = dist.BinomialProbs(response.probs, jnp.asarray(response.total_count, int))
    key, moments = jnp.stack([jnp.zeros_like(index), index]), moments_of(response) if is_wide else None
    count = _RANDOM_DRAWS if moments is None else _RANDOM_DRAWS // 2
    drawn = host.kernel(lambda: response.sample(key, (count,)).astype(float)).ravel()
    if moments is None:
        return drawn, jnp.full(count, 1 / count)
    return _with_far_ones(response, drawn, uniform[0], *moments)


def _by_formula(response: dist.Distribution, u: Array, v: Array) -> Array | None:
    """One response from two uniform numbers, or None if the distribution has no formula for that."""
    if isinstance(response, dist.StudentT):  # Bailey's polar method
        radius = jnp.sqrt(response.df * jnp.expm1(-2 * jnp.log(u) / response.df))
        return response.loc + response.scale * radius * jnp.cos(jnp.pi * v)
    if isinstance(response, dist.BernoulliProbs | dist.BernoulliLogits):
        return (u < response.probs).astype(float)
    return from_uniform(response, u)


def _with_far_ones(
    response: dist.Distribution, drawn: Array, u: Array, mean: Array, variance: Array
) -> tuple[Array, Array]:
    """The draws and as many again from a wide logistic proposal, all weighted as draws from the mixture of the two."""
    count, scale = len(drawn), _WIDENING * jnp.sqrt(variance + response.is_discrete / 4)
    is_usable = jnp.isfinite(mean + scale) & (scale > 0)
    levels = (np.arange(count) + jnp.clip(u, 1e-6, 1 - 1e-6)) / count
    far = mean + scale * jnp.log(levels / (1 - levels))
    far = jnp.round(far) if response.is_discrete else far
    is_inside = jnp.concatenate([np.ones(count, bool), is_usable & jnp.ravel(response.support(far))])
    drawn = jnp.where(is_inside, jnp.concatenate([drawn, far]), jnp.tile(drawn, 2))

    below = -jnp.abs(drawn - mean) / scale
    if response.is_discrete:
        proposal = jax.nn.sigmoid(below + 0.5 / scale) - jax.nn.sigmoid(below - 0.5 / scale)
    else:
        proposal = jax.nn.sigmoid(below) * jax.nn.sigmoid(-below) / scale
    own = jnp.exp(jnp.ravel(response.log_prob(drawn)))
    shares = jnp.where(is_usable & (proposal > 0), 1 / (1 + proposal / own), 1)
    return drawn, jnp.where(is_inside & (shares >= 0), shares, 0) / count
