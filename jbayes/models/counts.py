"""Counts of successes, of failures and of events."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from jbayes.engines.conjugate.forecasts import Count
from jbayes.model.beliefs import Model
from jbayes.model.section import Row
from jbayes.models.known import Known, check_known, known
from jbayes.models.natural_form import ExponentialFamily


@dataclass(frozen=True)
class _Counts(ExponentialFamily):
    response: str
    size: Known  # the trials, the successes waited for, or the exposure

    def parameter(self, stated: Any) -> str:
        return "p"

    def priors(self, stated: Any) -> Mapping[str, Any]:
        return self.bound(stated, self.parameter(stated))

    def statistics(self, name: str, row: Row) -> tuple[Any, Any]:
        return row[self.response], known(self.size, row)

    def as_model(self, prior: Any) -> Model:
        return Model(likelihood=self, response=self.response, prior=prior, family=self)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Binomial(_Counts):
    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Distribution:
        return dist.Bernoulli(p["p"]) if self.size == 1 else dist.BinomialProbs(p["p"], known(self.size, row))

    def b(self, name: str, theta: Array) -> Array:
        return jnp.log(theta) - jnp.log1p(-theta)

    def d(self, name: str, theta: Array) -> Array:
        return jnp.log1p(-theta)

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

    def b(self, name: str, theta: Array) -> Array:
        return jnp.log1p(-theta)

    def d(self, name: str, theta: Array) -> Array:
        return jnp.log(theta)

    def is_possible(self, row: Row) -> Any:
        return known(self.size, row) > 0

    def forecast(self, posterior: Any, row: Row) -> Count:
        return Count.of(dist.BetaNegativeBinomial, (posterior.b, posterior.a, known(self.size, row)))


@dataclass(frozen=True)
class _Poisson(_Counts):
    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Distribution:
        return dist.Poisson(p["rate"] * known(self.size, row))

    def parameter(self, stated: Any) -> str:
        return "rate"

    def b(self, name: str, theta: Array) -> Array:
        return jnp.log(theta)

    def d(self, name: str, theta: Array) -> Array:
        return -theta

    def is_possible(self, row: Row) -> Any:
        exposure = known(self.size, row)
        return ((exposure > 0) & (exposure < jnp.inf)) | ((exposure == 0) & (row[self.response] == 0))

    def forecast(self, posterior: Any, row: Row) -> Count:
        exposure = known(self.size, row)
        return Count.of(
            dist.GammaPoisson, (posterior.shape, posterior.rate / jnp.where(exposure < 0, jnp.nan, exposure))
        )


def bernoulli(response: str, prior: Any) -> Model:
    """response is 1 with probability p, and else 0. A beta prior has a closed form.

    >>> bernoulli("failed", prior={"p": dist.Beta(1, 2)})
    """
    return binomial(response, 1, prior)


def binomial(response: str, trials: Known, prior: Any) -> Model:
    """response counts the successes, each of probability p, in `trials`: a column or a number. Beta is conjugate."""
    return _Binomial(response, check_known("trials", trials)).as_model(prior)


def geometric(response: str, prior: Any) -> Model:
    """response counts the failures before the first success, of probability p, so it may be 0. Beta is conjugate."""
    return negative_binomial(response, 1, prior)


def negative_binomial(response: str, successes: Known, prior: Any) -> Model:
    """response counts the failures before so many `successes`, each of probability p. Beta is conjugate."""
    return _NegativeBinomial(response, check_known("successes", successes)).as_model(prior)


def poisson(response: str, exposure: Known = 1, *, prior: Any) -> Model:
    """response ~ Poisson(rate·exposure). Gamma is conjugate.

    >>> poisson("cracks", exposure="km", prior={"rate": dist.Gamma(2, 1)})
    """
    return _Poisson(response, check_known("exposure", exposure)).as_model(prior)
