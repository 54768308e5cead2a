"""What a pooled section says at chosen values of the shared parameters."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from jbayes._jax import host
from jbayes.engines.pooled.conditional import CloudLaw
from jbayes.engines.pooled.law import PooledLaw, shared_points, stratified_error, stratified_sample
from jbayes.model.density import Density
from jbayes.model.section import Row
from jbayes.model.space import Parameters
from jbayes.numerics.trees import take
from jbayes.posterior import functionals
from jbayes.posterior.scoring import Chances
from jbayes.posterior.summaries import Summaries, Way

# Points from which one draw is picked. A grid proposes nearly the posterior itself, and a cloud only its surroundings.
POOL_ON_A_GRID, _POOL_IN_A_CLOUD = 32, 512
_POINTS_FOR_CHANCES, _FEWEST_FOR_A_VALUE = 2**12, 64


def sample(density: Density, law: PooledLaw, key: Array, places: Array) -> Parameters:
    """One draw given each of these rows of the shared parameters' table."""
    pool = _POOL_IN_A_CLOUD if isinstance(law.components, CloudLaw) else POOL_ON_A_GRID
    noise = replace(functionals.noise_for(density, law, Way.POINTS), count=pool * len(places), key=key)
    parameters, weight = law.points_given(density, take(shared_points(density).values, places), noise)
    chosen = jnp.sum(jnp.cumsum(weight, axis=1) < noise.uniform()[-1, : len(places), None], axis=1)
    flat = pool * jnp.arange(len(places)) + jnp.minimum(chosen, pool - 1)
    has_posterior = jnp.isfinite(weight.sum(axis=1))
    found = {name: x.reshape(-1, *x.shape[2:])[flat] for name, x in parameters.items()}
    return {name: jnp.where(has_posterior, x.T, jnp.nan).T for name, x in found.items()}


def log_evidences(density: Density, law: PooledLaw, count: int) -> tuple[Array, Array]:
    """The section's log evidences at a stratified sample of the shared parameters, and their errors."""
    return law.log_evidence_given(density, stratified_sample(shared_points(density), count)[0])


def score(density: Density, law: PooledLaw, chances: Chances, row: Row, with_row: tuple[Array, Array]) -> Summaries:
    """A row's score, as `scoring` gives it, in a section that lacks it though the shared parameters have seen it.

    Given those, the row's predictive density g is a ratio of evidences, so weights of 1/g take it out of them too.

    Args:
        with_row: the `log_evidences` of the whole section.
    """
    log_with, error_with = with_row
    count = len(log_with)
    shared, weight = stratified_sample(shared_points(density), count)
    log_without, error_without = law.log_evidence_given(density, shared)
    log_mean, share = functionals.tilt(jnp.log(weight), log_without - log_with)
    # Where 1/g has a heavy tail, the sample misses about as much as its heaviest point has gained.
    unseen, of_evidences = 2 * jnp.max(share - weight), jnp.sum(share * error_without)
    error = stratified_error(weight, share / weight) + unseen + of_evidences + jnp.sum(share * error_with)

    noise = functionals.noise_for(density, law, Way.POINTS)
    noise = replace(noise, count=max(_POINTS_FOR_CHANCES, _FEWEST_FOR_A_VALUE * count))
    parameters, within = law.points_given(density, shared, noise)

    def average(chance: Array) -> tuple[Array, Array]:
        chance = jnp.where(within > 0, chance.reshape(within.shape), 0)
        given_each = jnp.sum(within * chance, axis=1)
        mean = jnp.sum(share * given_each)
        spread = jnp.sqrt(jnp.sum(share * (given_each - mean) ** 2))
        return jnp.clip(mean, 0, 1), stratified_error(share, given_each) + unseen * spread + of_evidences / 4

    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), parameters)
    both = host.vmap(lambda p: chances(p, row))(flat)
    below, upto = [(jnp.full((), jnp.nan), jnp.zeros(()))] * 2 if both is None else map(average, both)
    values, errors = (jnp.stack(three) for three in zip((-log_mean, error), below, upto, strict=True))
    return Summaries(values, jnp.where(errors >= 0, errors, jnp.inf))
