"""Counts of successes, of failures and of events.

The log factorials of a count of 10⁷ are near 10⁸, and cancel to about 10. So in float32 the evidence takes each mass
function in its saddle-point form, log Poisson(k; m) = −D(k, m) − S(k), where D = k log(k/m) + m − k is half the
deviance and S = log k! − k log k + k. Neither is large where the mass is not small.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jbayes.engines.conjugate.forecasts import Count
from jbayes.model.beliefs import Model
from jbayes.model.family import Origin
from jbayes.model.section import Row
from jbayes.model.sharing import Shared
from jbayes.models.known import KnownValue, check_known, known
from jbayes.models.natural_form import ExponentialFamily
from jbayes.numerics.incomplete import stirling_remainder

_LOG_OF_A_LARGE_COUNT = 30.0  # at 10¹³, where the log factorials begin to tell in float64
_REMAINDER_SIZE = 4.0  # of the numbers that cancel in `stirling_remainder`


def _log_poisson(count: Array, mean: Array) -> tuple[Array, Array]:
    """The log mass, for a count that need not be whole, and the size of the numbers that cancel in it."""
    some = count > 0
    k, m = jnp.where(some, count, 1), jnp.where(some, mean, 1)
    near = jnp.abs(m - k) < k / 2
    log_ratio = jnp.where(near, jnp.log1p(jnp.where(near, (m - k) / k, 0)), jnp.log(m / k))
    log_mass = (k * log_ratio - (m - k)) - jnp.log(2 * np.pi * k) / 2 - stirling_remainder(k)
    log_mass = jnp.where(some, log_mass, -mean)
    return log_mass, jnp.abs(log_mass) + jnp.where(some, jnp.abs(m - k) + _REMAINDER_SIZE, 0)


def _log_binomial(successes: Array, failures: Array, p: Array) -> tuple[Array, Array]:
    """As two Poisson counts, given their sum."""
    n = successes + failures
    (a, of_a), (b, of_b), (c, of_c) = map(_log_poisson, (successes, failures, n), (n * p, n * (1 - p), n))
    return a + b - c, of_a + of_b + of_c


@dataclass(frozen=True)
class _Counts(ExponentialFamily):
    response: str
    size: KnownValue  # the trials, the successes waited for, or the exposure

    def parameter(self, stated: Any) -> str:
        return "p"

    def priors(self, stated: Any) -> Mapping[str, Any]:
        return self.bound(stated, self.parameter(stated))

    def statistics(self, name: str, row: Row) -> tuple[Any, Any]:
        return row[self.response], known(self.size, row)

    def saddle_point(self, theta: Array, count: Array, size: Array) -> tuple[Array, Array]:
        """The log mass, and the size of the numbers that cancel in it."""
        raise NotImplementedError

    def largest_count(self, count: Array, size: Array) -> Array:
        """Whose factorial the mass function has, within a factor of two."""
        return jnp.maximum(count, size)

    def log_likelihood_and_size(self, model: Model, name: str, theta: Array, row: Row) -> tuple[Array, Array]:
        count, size = jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in self.statistics(name, row)))
        if count.dtype == jnp.float64:  # it has the digits for the plain form, which is faster
            term, cancelled = super().log_likelihood_and_size(model, name, theta, row)
            return term, cancelled + _LOG_OF_A_LARGE_COUNT * jnp.sum(self.largest_count(count, size))
        term, cancelled = self.saddle_point(theta, count, size)
        possible = dist.constraints.nonnegative_integer(count) & self.is_possible(row)
        return jnp.sum(jnp.where(possible, term, -jnp.inf)), jnp.sum(cancelled)

    def as_model(self, prior: Any, shared: Shared) -> Model:
        return Model(likelihood=self, response=self.response, prior=prior, shared=shared, family=self)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Binomial(_Counts):
    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Distribution:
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

    def is_possible(self, row: Row) -> Any:
        trials = known(self.size, row)
        return dist.constraints.nonnegative_integer(trials) & dist.constraints.integer_interval(0, trials)(
            row[self.response]
        )

    def forecast(self, posterior: Any, row: Row) -> Count:
        return Count.of(dist.BetaBinomial, (posterior.a, posterior.b, known(self.size, row)), known(self.size, row))


@dataclass(frozen=True)
class _NegativeBinomial(_Counts):
    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Distribution:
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

    def is_possible(self, row: Row) -> Any:
        return known(self.size, row) > 0

    def forecast(self, posterior: Any, row: Row) -> Count:
        return Count.of(dist.BetaNegativeBinomial, (posterior.b, posterior.a, known(self.size, row)))


@dataclass(frozen=True)
class _Poisson(_Counts):
    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Distribution:
        return dist.Poisson(p["rate"] * known(self.size, row))

    @property
    def origin(self) -> Origin:
        return "poisson", {"exposure": self.size}

    def parameter(self, stated: Any) -> str:
        return "rate"

    def b(self, name: str, theta: Array) -> Array:
        return jnp.log(theta)

    def d(self, name: str, theta: Array) -> Array:
        return -theta

    def saddle_point(self, theta: Array, count: Array, size: Array) -> tuple[Array, Array]:
        return _log_poisson(count, theta * size)

    def largest_count(self, count: Array, size: Array) -> Array:
        return count

    def is_possible(self, row: Row) -> Any:
        exposure = known(self.size, row)
        return ((exposure > 0) & (exposure < jnp.inf)) | ((exposure == 0) & (row[self.response] == 0))

    def forecast(self, posterior: Any, row: Row) -> Count:
        exposure = known(self.size, row)
        return Count.of(
            dist.GammaPoisson, (posterior.shape, posterior.rate / jnp.where(exposure < 0, jnp.nan, exposure))
        )


def bernoulli(response: str, prior: Any, *, shared: Shared = None) -> Model:
    """response is 1 with probability p, and else 0. A beta prior has a closed form.

    >>> bernoulli("failed", prior={"p": dist.Beta(1, 2)})
    """
    return binomial(response, 1, prior, shared=shared)


def binomial(response: str, trials: KnownValue, prior: Any, *, shared: Shared = None) -> Model:
    """response counts the successes, each of probability p, in `trials`: a column or a number. Beta is conjugate."""
    return _Binomial(response, check_known("trials", trials)).as_model(prior, shared)


def geometric(response: str, prior: Any, *, shared: Shared = None) -> Model:
    """response counts the failures before the first success, of probability p, so it may be 0. Beta is conjugate."""
    return negative_binomial(response, 1, prior, shared=shared)


def negative_binomial(response: str, successes: KnownValue, prior: Any, *, shared: Shared = None) -> Model:
    """response counts the failures before so many `successes`, each of probability p. Beta is conjugate."""
    return _NegativeBinomial(response, check_known("successes", successes)).as_model(prior, shared)


def poisson(response: str, exposure: KnownValue = 1, *, prior: Any, shared: Shared = None) -> Model:
    """response ~ Poisson(rate·exposure). Gamma is conjugate.

    >>> poisson("cracks", exposure="km", prior={"rate": dist.Gamma(2, 1)})
    """
    return _Poisson(response, check_known("exposure", exposure)).as_model(prior, shared)
