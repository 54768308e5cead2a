"""The response of a new row: its mean, sd, quantiles and their error, as one vector."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from jbayes.engines.quadrature.grid_law import GridLaw
from jbayes.model.density import Density
from jbayes.model.family import AGE
from jbayes.model.section import Row
from jbayes.model.space import Parameters
from jbayes.posterior import functionals
from jbayes.posterior.lattice import Lattice
from jbayes.priors.spread import from_uniform, moments_of
from jbayes.priors.validity import has_valid_arguments

Predictor = Callable[[Row], Array]

_WITH_CDF = dist.Weibull, dist.LogNormal, dist.Exponential, dist.Logistic, dist.Gumbel, dist.HalfNormal
_RANDOM_RESPONSES = 8  # at each point, for a distribution that Sobol points cannot be sent through


def by_nodes(density: Density, law: Any, row: Row, levels: Array, moments: bool = True) -> Predictor | None:
    """For rows like this one. None where a lattice cannot, or need not."""
    model = density.model
    example = model.observation(density.space.typical, row)
    is_normal = type(example) is dist.Normal
    can_mix = (type(example) in _WITH_CDF or AGE in row) and not density.space.linear_shapes
    suits = Lattice.suits(law) if _has_aged(density, row) else isinstance(law, GridLaw)
    if not suits or example.shape() not in ((), (1,)) or not (is_normal or can_mix):
        return None
    lattice, existing = Lattice.of(density, law), moments * model.family.predictive_moments(density.space.priors)

    def normal(row: Row) -> Array:
        def mean_and_variance(p: Parameters) -> Array:
            response: Any = model.observation(p, row)
            return jnp.hstack([response.loc, jnp.where(response.scale > 0, response.variance, jnp.nan)])

        found = lattice.evaluate(mean_and_variance)
        # Noise that moves with the linear parameters would not be normal, but `linear=` has ruled that out.
        return lattice.summarise(found[:, :1], levels, found[0, 1:])[0]

    return normal if is_normal else lambda row: lattice.mix(lambda p: model.observation(p, row), existing, levels)


def by_points(density: Density, law: Any, levels: Array) -> Predictor:
    """Or in closed form, where there is one. Neither has an estimate of its error, which is given as zero."""
    model = density.model
    parameters, weight = functionals.weighted_points(density, law)
    uniforms = functionals.noise_for(density, len(weight)).uniform()[-functionals.RESPONSE_NOISE :]
    keys = jax.random.split(jax.random.key(0), len(weight))
    existing = model.family.predictive_moments(density.space.priors)

    def predict(row: Row) -> Array:
        if hasattr(law, "predict") and not _has_aged(density, row) and (exact := law.predict(density, row, levels)):
            age = row.get(AGE, 0)
            return jnp.hstack([exact[0] + age, exact[1], exact[2] + age, 0.0])

        def at_point(p: Parameters, uniform: Array, key: Array) -> tuple[Array, tuple[Array, Array] | None]:
            response = model.observation(p, row)
            if response.shape() not in ((), (1,)):
                raise ValueError(f"predict needs one response a row, but the likelihood has shape {response.shape()}.")
            drawn = jnp.where(has_valid_arguments(response), jnp.ravel(_draw(response, uniform, key)), jnp.nan)
            return drawn, moments_of(response)

        drawn, moments = jax.vmap(at_point, (0, 1, 0))(parameters, uniforms, keys)
        shares = jnp.repeat(weight / drawn.shape[1], drawn.shape[1])
        mean, sd, quantiles = functionals.summarise(drawn.ravel(), shares, levels, moments)
        if model.observation(density.space.typical, row).is_discrete:
            quantiles = jnp.round(quantiles)
        return jnp.hstack(
            [jnp.where(existing >= 1, mean, jnp.inf), jnp.where(existing >= 2, sd, jnp.inf), quantiles, 0.0]
        )

    return predict


def _has_aged(density: Density, row: Row) -> bool:
    """Whether the row's age takes its response out of the closed form."""
    return AGE in row and not density.model.family.is_memoryless


def _draw(response: Any, uniform: Array, key: Array) -> Array:
    """Responses from Sobol points where there is a formula for that, and else several at random."""
    u, v = uniform
    if isinstance(response, dist.StudentT):  # Bailey's polar method
        radius = jnp.sqrt(response.df * jnp.expm1(-2 * jnp.log(u) / response.df))
        return response.loc + response.scale * radius * jnp.cos(jnp.pi * v)
    if isinstance(response, dist.BernoulliProbs | dist.BernoulliLogits):
        return (u < response.probs).astype(float)
    if (drawn := from_uniform(response, u)) is not None:
        return drawn
    if isinstance(response, dist.BinomialProbs | dist.BinomialLogits):  # its sampler needs a count of integer type
        response = dist.BinomialProbs(response.probs, jnp.asarray(response.total_count, int))
    return response.sample(key, (_RANDOM_RESPONSES,)).astype(float)
