"""Lifetime distributions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr, ndtri

from jbayes.engines.conjugate.forecasts import Continuous
from jbayes.engines.conjugate.law import Update
from jbayes.engines.conjugate.marginals import LogitBeta, Marginal, StandardNormal
from jbayes.model.beliefs import Model
from jbayes.model.section import Row, Section
from jbayes.models.censoring import Lifetime, Parameters
from jbayes.models.known import Known, check_known, known
from jbayes.models.natural_form import ExponentialFamily
from jbayes.models.readings import NormalFamily, check_knowns
from jbayes.numerics import incomplete, special


def _tails_of_exposure(log_exposure: Array) -> tuple[Array, Array]:
    """From the logarithm of the cumulative hazard."""
    exposure = jnp.exp(log_exposure)
    return jnp.where(log_exposure < -30, log_exposure, incomplete.log1mexp(-jnp.maximum(exposure, 1e-14))), -exposure


def _lower_bound(prior: Any) -> Any:
    return getattr(getattr(prior, "support", None), "lower_bound", 0)


@dataclass(frozen=True, kw_only=True)
class _Weibull(Lifetime):
    def priors(self, stated: Any) -> Mapping[str, Any]:
        return self.select(stated, "shape", "scale")

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {"shape": -1, "scale": -1}

    def log_tails(self, p: Parameters, row: Row, log_time: Array) -> tuple[Array, Array]:
        return _tails_of_exposure(self.log_exposure(p, row, log_time))

    def log_exposure(self, p: Parameters, row: Row, log_time: Array) -> Array:
        return p["shape"] * (log_time - jnp.log(p["scale"]))

    def log_hazard(self, p: Parameters, row: Row, log_time: Array) -> Array:
        return jnp.log(p["shape"]) + self.log_exposure(p, row, log_time) - log_time

    def log_life(self, p: Parameters, row: Row, share: Array) -> Array:
        return jnp.log(p["scale"]) + jnp.log(-jnp.log1p(-share)) / p["shape"]

    def new_unit(self, p: Parameters, row: Row) -> dist.Distribution:
        return dist.Weibull(p["scale"], p["shape"])

    def predictive_moments(self, priors: Mapping[str, Any]) -> Any:
        """The mean is scale·Γ(1 + 1/shape), which outgrows every usual prior as the shape falls to zero."""
        return jnp.where(_lower_bound(priors["shape"]) > 0, 2, 0)


@dataclass(frozen=True, kw_only=True)
class _Gamma(Lifetime, ExponentialFamily):
    shape: Known | None

    def _shape(self, p: Parameters, row: Row) -> Array:
        return p["shape"] if self.shape is None else known(self.shape, row)

    def priors(self, stated: Any) -> Mapping[str, Any]:
        return self.bound(stated, *["shape"] * (self.shape is None), "rate")

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {"rate": -1}

    @property
    def is_memoryless(self) -> bool:
        return self.shape == 1

    def log_tails(self, p: Parameters, row: Row, log_time: Array) -> tuple[Array, Array]:
        u = log_time + jnp.log(p["rate"])
        return _tails_of_exposure(u) if self.shape == 1 else incomplete.gamma_tails(self._shape(p, row), u)

    def log_pdf(self, p: Parameters, row: Row, log_time: Array, log_survival: Array) -> Array:
        return incomplete.log_gamma_pdf(self._shape(p, row), log_time + jnp.log(p["rate"])) - log_time

    def log_life(self, p: Parameters, row: Row, share: Array) -> Array:
        return special.log_gamma_quantile(self._shape(p, row), share[None])[0] - jnp.log(p["rate"])

    def new_unit(self, p: Parameters, row: Row) -> dist.Distribution:
        return dist.Exponential(p["rate"]) if self.shape == 1 else dist.Gamma(self._shape(p, row), p["rate"])

    def is_possible(self, row: Row) -> Any:
        return super().is_possible(row) & (self.shape is None or known(self.shape, row) > 0)

    def parameter(self, stated: Any) -> str | None:
        """Only a constant hazard keeps the form under right censoring and late entry."""
        return "rate" if (self.shape is not None and self.is_complete) or (self.shape == 1 and not self.after) else None

    def statistics(self, name: str, row: Row) -> tuple[Any, Any]:
        time, failed, _, entry = self.ends(row)
        return time - entry, failed * self._shape({}, row)

    def b(self, name: str, theta: Array) -> Array:
        return -theta

    def d(self, name: str, theta: Array) -> Array:
        return jnp.log(theta)

    def forecast(self, posterior: Any, row: Row) -> Continuous:
        """The time over the posterior's rate is a ratio of two gamma variables."""
        own, shape = self._shape({}, row), posterior.shape
        first, second = (jnp.where(shape > k, shape - k, 1) for k in (1, 2))
        mean = own * posterior.rate / first
        variance = jnp.where(shape > 2, mean**2 * (own + first) / (own * second), jnp.inf)
        marginal = Marginal(LogitBeta(own, shape), jnp.log(posterior.rate))
        return Continuous(jnp.where(shape > 1, mean, jnp.inf), variance, marginal, True)


@dataclass(frozen=True, kw_only=True)
class _Lognormal(Lifetime, NormalFamily):
    def reading(self, row: Row) -> Array:
        return jnp.log(row[self.time])

    def log_tails(self, p: Parameters, row: Row, log_time: Array) -> tuple[Array, Array]:
        mu, sigma = self.mean_and_sd(p, row)
        return log_ndtr((log_time - mu) / sigma, 6), log_ndtr((mu - log_time) / sigma, 6)

    def log_pdf(self, p: Parameters, row: Row, log_time: Array, log_survival: Array) -> Array:
        mu, sigma = self.mean_and_sd(p, row)
        return -(((log_time - mu) / sigma) ** 2 + np.log(2 * np.pi)) / 2 - jnp.log(sigma) - log_time

    def log_life(self, p: Parameters, row: Row, share: Array) -> Array:
        mu, sigma = self.mean_and_sd(p, row)
        return mu + sigma * ndtri(share)

    def new_unit(self, p: Parameters, row: Row) -> dist.Distribution:
        return dist.LogNormal(*self.mean_and_sd(p, row))

    def predictive_moments(self, priors: Mapping[str, Any]) -> Any:
        """The mean is exp(mu + sigma²/2), which outgrows any tail of sigma that is heavier than a normal's."""
        if self.sigma is not None:
            return 2
        if "precision" in priors:
            return jnp.where(_lower_bound(priors["precision"]) > 0, 2, 0)
        prior = priors.get("sigma", priors.get("variance"))
        if isinstance(base := getattr(prior, "base_dist", prior), dist.HalfNormal | dist.Normal) and not isinstance(
            prior, dist.TransformedDistribution
        ):
            return 2 if "variance" in priors else jnp.sum(base.scale < np.array([1, 0.5]))
        return 2 * hasattr(getattr(prior, "support", None), "upper_bound")

    def is_possible(self, row: Row) -> Any:
        return Lifetime.is_possible(self, row) & NormalFamily.is_possible(self, row)

    def parameter(self, stated: Any) -> str | None:
        return super().parameter(stated) if self.is_complete else None

    def conjugate(self, stated: Any) -> Any:
        return super().conjugate(stated) if self.is_complete else None

    def update(self, model: Model, prior: Any, section: Section) -> Update:
        found = super().update(model, prior, section)
        if self.mu is None and self.sigma is None:  # the regression gives the evidence of the logarithms
            return found._replace(log_evidence=found.log_evidence - section.total(self.reading))
        return found

    def forecast(self, posterior: Any, row: Row) -> Continuous:
        of_log = super().forecast(posterior, row)
        mean = variance = jnp.full((), jnp.inf)
        if isinstance(of_log.marginal.standard, StandardNormal):
            mean = jnp.exp(of_log.mean + of_log.variance / 2)
            variance = mean**2 * jnp.expm1(of_log.variance)
        return replace(of_log, mean=mean, variance=variance, exponentiated=True)


def weibull(
    time: str, failed: str | None = None, *, prior: Any, after: str | None = None, entry: str | None = None
) -> Model:
    """time ~ Weibull(shape, scale), with survival exp(−(time/scale)^shape). Where `failed` is 0 the unit still ran.

    Args:
        after: for a failure that was only found at `time`, when the unit was last seen working, or 0. Else empty.
            With `time` empty, it is when a unit that has not been found failed was last seen.
        entry: its age when observation began, if a unit that failed sooner would never have been listed.

    >>> weibull("time", failed="failed", prior={"shape": dist.Gamma(4, 2), "scale": dist.Gamma(4, 0.25)})
    """
    return _Weibull(time=time, failed=failed, after=after, entry=entry).as_model(prior)


def exponential(
    time: str, failed: str | None = None, *, prior: Any, after: str | None = None, entry: str | None = None
) -> Model:
    """time ~ Exponential(rate), censored as in `weibull`. Gamma is conjugate, except with `after`."""
    return gamma(time, failed, prior=prior, shape=1, after=after, entry=entry)


def gamma(
    time: str,
    failed: str | None = None,
    *,
    prior: Any,
    shape: Known | None = None,
    after: str | None = None,
    entry: str | None = None,
) -> Model:
    """time ~ Gamma(shape, rate), censored as in `weibull`. With a known shape and no censoring, gamma is conjugate."""
    shape = shape if shape is None else check_known("shape", shape)
    return _Gamma(time=time, failed=failed, after=after, entry=entry, shape=shape).as_model(prior)


def lognormal(
    time: str,
    failed: str | None = None,
    *,
    prior: Any,
    mu: Known | None = None,
    sigma: Known | None = None,
    after: str | None = None,
    entry: str | None = None,
) -> Model:
    """log time ~ Normal(mu, sigma), censored as in `weibull`. With no censoring it has the closed forms of `normal`."""
    family = _Lognormal(time, *check_knowns(mu, sigma), time=time, failed=failed, after=after, entry=entry)
    return family.as_model(prior)
