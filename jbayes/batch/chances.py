"""Where a reading falls in its own distribution, at one value of the parameters."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import betainc

from jbayes._jax import host, loops
from jbayes.model.beliefs import Model
from jbayes.model.section import Row
from jbayes.model.space import Parameters
from jbayes.models.censoring import Lifetime

_MOST_TERMS = 4096  # that are added up for a count whose distribution has no CDF


def chances(model: Model, p: Parameters, row: Row) -> tuple[Array, Array] | None:
    """P(response < reading) and P(response ≤ reading), or None where the model has no CDF of one number."""
    if isinstance(model.family, Lifetime):
        return _of_lifetime(model.family, p, row)
    if model.form.likelihood is None or jnp.size(row[str(model.response)]) != 1:
        return None
    response, reading = model.observation(p, row), row[str(model.response)]
    while isinstance(response, dist.Independent | dist.ExpandedDistribution):
        response = response.base_dist
    if response.is_discrete:
        at_most = _count_cdf(response, reading)
        return jnp.maximum(at_most - jnp.exp(jnp.sum(response.log_prob(reading))), 0), at_most
    if (upto := _own_cdf(response, reading)) is None:
        return None
    # Not every CDF is right outside its support, which may move with the parameters.
    upto = jnp.where(jnp.all(reading < getattr(response.support, "lower_bound", -jnp.inf)), 0, upto)
    upto = jnp.where(jnp.all(reading > getattr(response.support, "upper_bound", jnp.inf)), 1, upto)
    return upto, upto


def _of_lifetime(family: Lifetime, p: Parameters, row: Row) -> tuple[Array, Array]:
    """The CDF at both ends of the span in which the unit failed, or will, given that it lasted until its entry."""
    time, failed, after, entry = family.ends(row)

    def log_survival(at: Array) -> Array:
        return jnp.where(at > 0, family.log_tails(p, row, jnp.log(jnp.where(at > 0, at, 1)))[1], 0)

    at_entry = 0 if family.entry is None else log_survival(entry)
    by_time = -jnp.expm1(log_survival(time) - at_entry)
    below = by_time if family.after is None else -jnp.expm1(log_survival(jnp.maximum(after, entry)) - at_entry)
    return below, jnp.where(failed == 1, by_time, 1)


def _own_cdf(response: dist.Distribution, reading: Array) -> Array | None:
    try:
        return jnp.sum(response.cdf(reading)).astype(float)
    except NotImplementedError:
        return None


def _count_cdf(response: dist.Distribution, reading: Array) -> Array:
    count = jnp.sum(reading).astype(float)
    if isinstance(response, dist.BinomialProbs | dist.BinomialLogits):
        misses = jnp.sum(response.total_count) - count
        return jnp.where(misses > 0, betainc(jnp.maximum(misses, 1), count + 1, 1 - jnp.sum(response.probs)), 1)
    if isinstance(response, dist.GeometricProbs | dist.GeometricLogits):
        return -jnp.expm1((count + 1) * jnp.log1p(-jnp.sum(response.probs)))
    if (found := _own_cdf(response, reading)) is not None:
        return found
    terms = count - jnp.sum(getattr(response.support, "lower_bound", 0)) + 1
    can_sum = terms <= _MOST_TERMS

    def add(step: Array, total: Array) -> Array:
        term = jnp.exp(jnp.sum(response.log_prob(reading - lax.convert_element_type(step, reading.dtype))))
        return total + jnp.where(step < terms, term, 0)

    steps = host.longest(jnp.where(can_sum, terms, 0).astype(jnp.int32))
    return jnp.where(can_sum, loops.fori_loop(0, steps, add, jnp.zeros(())), jnp.nan)
