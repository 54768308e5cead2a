"""Counts of successes, of failures and of events.

The log factorials of a count of 10⁷ are near 10⁸, and cancel to about 10. So in float32 the evidence takes each mass
function in its saddle-point form, log Poisson(k; m) = −D(k, m) − S(k), where D = k log(k/m) + m − k is half the
deviance and S = log k! − k log k + k. Neither is large where the mass is not small.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jbayes.engines.conjugate import scalars
from jbayes.engines.conjugate.forecasts import Count
from jbayes.model.beliefs import Model, PriorBySection
from jbayes.model.family import Origin, StatedPrior
from jbayes.model.section import Row
from jbayes.model.sharing import Priors, Shared
from jbayes.models.known import KnownValue, check_known, known
from jbayes.models.natural_form import ExponentialFamily
from jbayes.numerics.incomplete import stirling_remainder

_LOG_OF_A_LARGE_COUNT = 30.0  # at 10¹³, where the log factorials begin to tell in float64
_REMAINDER_SIZE = 4.0  # of the numbers that cancel in `stirling_remainder`


def _log_poisson(count: Array, mean: Array) -> tuple[Array, Array]:
    """The log mass, for a count that need not be whole, and the size of the numbers that cancel in it."""
    is_positive = count > 0
    k, m = jnp.where(is_positive, count, 1), jnp.where(is_positive, mean, 1)
    near = jnp.abs(m - k) < k / 2
    log_ratio = jnp.where(near, jnp.log1p(jnp.where(near, (m - k) / k, 0)), jnp.log(m / k))
    log_mass = (k * log_ratio - (m - k)) - jnp.log(2 * np.pi * k) / 2 - stirling_remainder(k)
    log_mass = jnp.where(is_positive, log_mass, -mean)
    return log_mass, jnp.abs(log_mass) + jnp.where(is_positive, jnp.abs(m - k) + _REMAINDER_SIZE, 0)


def _log_binomial(successes: Array, failures: Array, p: Array) -> tuple[Array, Array]:
    """As `_log_poisson`. A binomial is two Poisson counts, given their sum."""
    n = successes + failures
    counts, means = (successes, failures, n), (n * p, n * (1 - p), n)
    (of_successes, of_failures, of_total), cancelled = zip(*map(_log_poisson, counts, means), strict=True)
    return of_successes + of_failures - of_total, cancelled[0] + cancelled[1] + cancelled[2]


@dataclass(frozen=True)
class _Counts(ExponentialFamily):
    response: str
    size: KnownValue  # the trials, the successes waited for, or the exposure

    def parameter(self, stated: StatedPrior) -> str:
        return "p"

    def priors(self, stated: StatedPrior) -> Priors:
        return self.bound(stated, self.parameter(stated))

    def statistics(self, name: str, row: Row) -> tuple[Array, Array]:
        return row[self.response], known(self.size, row)

    def saddle_point(self, theta: Array, count: Array, size: Array) -> tuple[Array, Array]:
        """The log mass, and the size of the numbers that cancel in it."""
        raise NotImplementedError

    def largest_count(self, count: Array, size: Array) -> Array:
        """The largest number whose factorial is in the mass function, within a factor of two."""
        return jnp.maximum(count, size)

    def log_likelihood_and_size(self, model: Model, name: str, theta: Array, row: Row) -> tuple[Array, Array]:
        count, size = jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in self.statistics(name, row)))
        if count.dtype == jnp.float64:  # it has the digits for the plain form, which is faster
            term, cancelled = super().log_likelihood_and_size(model, name, theta, row)
            return term, cancelled + _LOG_OF_A_LARGE_COUNT * jnp.sum(self.largest_count(count, size))
        term, cancelled = self.saddle_point(theta, count, size)
        possible = dist.constraints.nonnegative_integer(count) & self.is_possible(row)
        return jnp.sum(jnp.where(possible, term, -jnp.inf)), jnp.sum(cancelled)

    def as_model(self, prior: StatedPrior | PriorBySection, shared: Shared) -> Model:
        return Model(likelihood=self, response=self.response, prior=prior, shared=shared, family=self)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Binomial(_Counts):
    def __call__(self, p: Mapping[str, Array], row: Row) -> dist.Distribution:
        return dist.Bernoulli(p["p"]) if self.size == 1 else dist.BinomialProbs(p["p"], known(self.size, row))

    @property
    def origin(self) -> Origin:
        return ("bernoulli", {}) if self.size == 1 else ("binomial", {"trials": self.size})

    def b(self, name: str, theta: Array) -> Array:
        return jnp.log(theta) - jnp.log1p(-theta)

    def d(self, name: str, theta: Array) -> Array:
        return jnp.log1p(-theta)

    def saddle_point(self, theta: Array, count: Array, size: Array) -> tuple[Array, Array]:
        if self.size == 1:  # no factorials
            log_mass = jnp.where(count > 0, jnp.log(theta), jnp.log1p(-theta))
            return log_mass, jnp.abs(log_mass)
        return _log_binomial(count, size - count, theta)

    def is_possible(self, row: Row) -> Array | bool:
        trials = known(self.size, row)
        return dist.constraints.nonnegative_integer(trials) & dist.constraints.integer_interval(0, trials)(
            row[self.response]
        )

    def forecast(self, posterior: scalars.Beta, row: Row) -> Count:
        return Count.of(dist.BetaBinomial, (posterior.a, posterior.b, known(self.size, row)), known(self.size, row))


@dataclass(frozen=True)
class _NegativeBinomial(_Counts):
    def __call__(self, p: Mapping[str, Array], row: Row) -> dist.Distribution:
        if self.size == 1:
            return dist.Geometric(p["p"])
        return dist.GammaPoisson(known(self.size, row), p["p"] / (1 - p["p"]))

    @property
    def origin(self) -> Origin:
        return ("geometric", {}) if self.size == 1 else ("negative_binomial", {"successes": self.size})

    def b(self, name: str, theta: Array) -> Array:
        return jnp.log1p(-theta)

    def d(self, name: str, theta: Array) -> Array:
        return jnp.log(theta)

    def saddle_point(self, theta: Array, count: Array, size: Array) -> tuple[Array, Array]:
        log_mass, cancelled = _log_binomial(size, count, theta)
        return log_mass - jnp.log1p(count / size), cancelled

    def is_possible(self, row: Row) -> Array | bool:
        return known(self.size, row) > 0

    def forecast(self, posterior: scalars.Beta, row: Row) -> Count:
        return Count.of(dist.BetaNegativeBinomial, (posterior.b, posterior.a, known(self.size, row)))


@dataclass(frozen=True)
class _Poisson(_Counts):
    def __call__(self, p: Mapping[str, Array], row: Row) -> dist.Distribution:
        return dist.Poisson(p["rate"] * known(self.size, row))

    @property
    def origin(self) -> Origin:
        return "poisson", {"exposure": self.size}

    def parameter(self, stated: StatedPrior) -> str:
        return "rate"

    def b(self, name: str, theta: Array) -> Array:
        return jnp.log(theta)

    def d(self, name: str, theta: Array) -> Array:
        return -theta

    def saddle_point(self, theta: Array, count: Array, size: Array) -> tuple[Array, Array]:
        return _log_poisson(count, theta * size)

    def largest_count(self, count: Array, size: Array) -> Array:
        return count

    def is_possible(self, row: Row) -> Array | bool:
        exposure = known(self.size, row)
        return ((exposure > 0) & (exposure < jnp.inf)) | ((exposure == 0) & (row[self.response] == 0))

    def forecast(self, posterior: scalars.Gamma, row: Row) -> Count:
        exposure = known(self.size, row)
        return Count.of(
            dist.GammaPoisson, (posterior.shape, posterior.rate / jnp.where(exposure < 0, jnp.nan, exposure))
        )


def bernoulli(response: str, prior: StatedPrior | PriorBySection, *, shared: Shared = None) -> Model:
    """Model a response that is 1 with probability `p`, and otherwise 0.

    Args:
        response: The column of zeros and ones.
        prior: A dict with a prior for `p`. A beta, or a mixture of betas, has a closed form.
        shared: Priors of parameters that all sections have in common, as in `Model`.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
        >>> jb.fit(failures, pumps, by="fleet").closed_form()[["fleet", "a", "b"]]
          fleet    a    b
        0     A  4.0  3.0
        1     B  2.0  4.0
    """
    return binomial(response, 1, prior, shared=shared)


def binomial(response: str, trials: KnownValue, prior: StatedPrior | PriorBySection, *, shared: Shared = None) -> Model:
    """Model the number of successes in a known number of trials, each with probability `p`.

    Args:
        response: The column that counts the successes.
        trials: The number of trials, as a column or one number for all rows.
        prior: A dict with a prior for `p`. A beta, or a mixture of betas, has a closed form.
        shared: Priors of parameters that all sections have in common, as in `Model`.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> cores = jb.models.binomial("passed", trials=10, prior={"p": dist.Beta(1, 1)})
        >>> jb.fit(cores, pd.DataFrame({"passed": [8, 9]})).closed_form()[["a", "b"]]
              a    b
        0  18.0  4.0
    """
    return _Binomial(response, check_known("trials", trials)).as_model(prior, shared)


def geometric(response: str, prior: StatedPrior | PriorBySection, *, shared: Shared = None) -> Model:
    """Model the number of failures before the first success, where each trial succeeds with probability `p`.

    Args:
        response: The column that counts the failures, which may be 0.
        prior: A dict with a prior for `p`. A beta, or a mixture of betas, has a closed form.
        shared: Priors of parameters that all sections have in common, as in `Model`.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> waits = jb.models.geometric("misses", prior={"p": dist.Beta(1, 1)})
        >>> jb.fit(waits, pd.DataFrame({"misses": [0, 3, 2]})).closed_form()[["a", "b"]]
             a    b
        0  4.0  6.0
    """
    return negative_binomial(response, 1, prior, shared=shared)


def negative_binomial(
    response: str, successes: KnownValue, prior: StatedPrior | PriorBySection, *, shared: Shared = None
) -> Model:
    """Model the number of failures before a known number of successes, each with probability `p`.

    Args:
        response: The column that counts the failures.
        successes: The number of successes waited for, as a column or one number for all rows.
        prior: A dict with a prior for `p`. A beta, or a mixture of betas, has a closed form.
        shared: Priors of parameters that all sections have in common, as in `Model`.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> waits = jb.models.negative_binomial("misses", successes=2, prior={"p": dist.Beta(1, 1)})
        >>> jb.fit(waits, pd.DataFrame({"misses": [0, 3, 2]})).closed_form()[["a", "b"]]
             a    b
        0  7.0  6.0
    """
    return _NegativeBinomial(response, check_known("successes", successes)).as_model(prior, shared)


def poisson(
    response: str, exposure: KnownValue = 1, *, prior: StatedPrior | PriorBySection, shared: Shared = None
) -> Model:
    """Model a count of events as Poisson(rate·exposure).

    Args:
        response: The column of counts.
        exposure: The length, area or time over which they were counted, as a column or one number for all rows.
        prior: A dict with a prior for `rate`. A gamma, or a mixture of gammas, has a closed form.
        shared: Priors of parameters that all sections have in common, as in `Model`.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> cracking = jb.models.poisson("cracks", exposure="km", prior={"rate": dist.Gamma(2, 1)})
        >>> jb.fit(cracking, pd.DataFrame({"cracks": [3, 4], "km": [1.0, 2.5]})).closed_form()[["shape", "rate"]]
           shape  rate
        0    9.0   4.5
    """
    return _Poisson(response, check_known("exposure", exposure)).as_model(prior, shared)
