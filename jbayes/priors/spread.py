"""Roughly where a prior lies on the unconstrained scale, which is where searches start.

A centre and a spread are like a mean and an sd on that scale. A prior may state its own pair, as its `outline`.
"""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.constraints import Constraint

from jbayes.priors.dependent import Given
from jbayes.priors.improper import Unnormalised


def elementwise(support: Constraint) -> Constraint | None:
    """The constraint on each element, or None where the elements constrain each other."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support if support.event_dim == 0 else None


def is_real(support: Constraint) -> bool:
    return isinstance(elementwise(support), type(constraints.real))


def is_normal_or_flat(prior: dist.Distribution | Given) -> bool:
    if isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        return is_normal_or_flat(prior.base_dist)
    kinds = dist.Normal, dist.MultivariateNormal, dist.LowRankMultivariateNormal, dist.ImproperUniform, Unnormalised
    return isinstance(prior, kinds) and is_real(prior.support)


def centre_and_spread(prior: dist.Distribution) -> tuple[Array, Array]:
    """From the moments where they exist, else from a location and a scale. The spread is NaN for a flat prior."""
    shape = biject_to(prior.support).inverse_shape(prior.shape())
    support = elementwise(prior.support)
    if support is None:
        centre, spread = jnp.zeros(()), jnp.asarray(1.5)
    elif hasattr(prior, "outline"):
        centre, spread = prior.outline
    else:
        centre, spread = _locate(prior, support)
    return jnp.broadcast_to(centre, shape), jnp.broadcast_to(spread, shape)


def components(
    prior: dist.Distribution,
) -> tuple[Float[Array, "components ..."], Float[Array, "components ..."]] | None:
    """The centre and spread of each component of a mixture, along a first axis. None for any other prior."""
    support = elementwise(prior.support)
    if isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        return components(prior.base_dist)
    if support is not None and isinstance(prior, dist.MixtureSameFamily):
        centre, spread = jnp.broadcast_arrays(*_locate(prior.component_distribution, support))
        return jnp.moveaxis(centre, prior.mixture_dim, 0), jnp.moveaxis(spread, prior.mixture_dim, 0)
    if support is not None and isinstance(prior, dist.MixtureGeneral):
        centres, spreads = zip(*(_locate(part, support) for part in prior.component_distributions), strict=True)
        return jnp.stack(centres), jnp.stack(spreads)
    return None


def from_uniform(distribution: dist.Distribution, u: ArrayLike) -> Array | None:
    """A monotone map that carries uniform numbers onto the distribution. None where there is no cheap formula."""
    if isinstance(distribution, dist.Weibull):
        return distribution.scale * jnp.exp(jnp.log(-jnp.log(u)) / distribution.concentration)
    if isinstance(distribution, dist.TransformedDistribution):
        drawn = from_uniform(distribution.base_dist, u)
        for transform in distribution.transforms if drawn is not None else []:
            drawn = transform(drawn)
        return drawn
    if isinstance(distribution, dist.Gamma | dist.Beta | dist.StudentT):  # theirs need another package, and are slow
        return None
    try:
        return distribution.icdf(u).astype(float)
    except (NotImplementedError, ImportError):
        return None


def moments_of(distribution: dist.Distribution) -> tuple[Array, Array] | None:
    """The mean and variance of a distribution of one number, where NumPyro has them."""
    if hasattr(distribution, "traced_moments"):
        return distribution.traced_moments
    if isinstance(distribution, dist.CategoricalProbs | dist.CategoricalLogits):  # it gives NaN for theirs
        return None
    try:
        return jnp.sum(distribution.mean).astype(float), jnp.sum(distribution.variance).astype(float)
    except NotImplementedError:
        return None


def _locate(prior: dist.Distribution, support: Constraint) -> tuple[Array, Array]:
    """A centre and spread from the best usable guess, carried to the unconstrained scale by the delta method."""
    if (parts := components(prior)) is not None:
        return _span(*parts)
    if isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        return _locate(prior.base_dist, support)
    inverse, real = biject_to(support).inv, is_real(support)
    centre, spread = jnp.zeros(prior.shape()), jnp.full(prior.shape(), jnp.nan)
    for middle, width in reversed(_guesses(prior)):
        middle, width = jnp.broadcast_arrays(middle * 1.0, width * 1.0)
        u, slope = jax.jvp(inverse, (middle,), (width.astype(middle.dtype),))
        if not real:  # as for a lognormal
            slope = jnp.sqrt(jnp.log1p(slope**2))
            u = u if hasattr(support, "upper_bound") and hasattr(support, "lower_bound") else u - slope**2 / 2
        usable = jnp.isfinite(u) & jnp.isfinite(slope) & (slope != 0)
        centre, spread = jnp.where(usable, u, centre), jnp.where(usable, jnp.abs(slope), spread)
    return centre, spread


def _guesses(prior: dist.Distribution) -> list[tuple[ArrayLike, ArrayLike]]:
    """Pairs of a typical value and a typical distance from it, best first."""
    guesses: list[tuple[ArrayLike, ArrayLike]] = []
    try:
        guesses.append((prior.mean, jnp.sqrt(prior.variance)))
    except NotImplementedError:
        if isinstance(prior, dist.TransformedDistribution):
            centre, spread = centre_and_spread(prior.base_dist)
            points = [biject_to(prior.base_dist.support)(u) for u in (centre, centre + spread)]
            for transform in prior.transforms:
                points = [transform(point) for point in points]
            guesses.append((points[0], points[1] - points[0]))
    base = getattr(prior, "base_dist", prior) if hasattr(prior, "low") or hasattr(prior, "high") else prior
    if isinstance(prior, dist.InverseGamma):
        guesses.append((3 * prior.rate / prior.concentration, 10 * prior.rate / prior.concentration))
    elif hasattr(base, "scale"):
        low = getattr(prior.support, "lower_bound", None)
        high = getattr(prior.support, "upper_bound", None)
        if hasattr(base, "loc"):
            guesses.append((base.loc, 2 * base.scale))
        if low is not None or high is not None:
            guesses.append((low + 2 * base.scale if low is not None else high - 2 * base.scale, 4 * base.scale))
    return guesses


def _span(centres: Array, spreads: Array) -> tuple[Array, Array]:
    """Cover every component of a mixture, however light."""
    low, high = jnp.min(centres - spreads, axis=0), jnp.max(centres + spreads, axis=0)
    return (low + high) / 2, (high - low) / 2
