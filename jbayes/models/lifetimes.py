"""Lifetime distributions."""

from collections.abc import Mapping, Sequence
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
from jbayes.model import weights
from jbayes.model.beliefs import Model
from jbayes.model.family import Origin
from jbayes.model.section import Row, Section
from jbayes.model.sharing import Shared
from jbayes.models.censoring import Lifetime, Parameters
from jbayes.models.known import KnownValue, check_known, known
from jbayes.models.natural_form import ExponentialFamily
from jbayes.models.readings import NormalFamily, check_knowns
from jbayes.numerics import incomplete, special
from jbayes.tables.frames import as_names


def _tails_of_exposure(log_exposure: Array) -> tuple[Array, Array]:
    """From the logarithm of the cumulative hazard."""
    exposure = jnp.exp(log_exposure)
    return jnp.where(log_exposure < -30, log_exposure, incomplete.log1mexp(-jnp.maximum(exposure, 1e-14))), -exposure


def _lower_bound(prior: Any) -> Any:
    return getattr(getattr(prior, "support", None), "lower_bound", 0)


@dataclass(frozen=True, kw_only=True)
class _ShapedLifetime(Lifetime):
    """A lifetime whose shape may be known."""

    shape: KnownValue | None

    def _shape(self, p: Parameters, row: Row) -> Array:
        return p["shape"] if self.shape is None else known(self.shape, row)

    def _names(self, scale: str) -> list[str]:
        return [*["shape"] * (self.shape is None), scale, *self.covariates]

    def is_possible(self, row: Row) -> Any:
        return super().is_possible(row) & (self.shape is None or known(self.shape, row) > 0)


@dataclass(frozen=True, kw_only=True)
class _Weibull(_ShapedLifetime):
    reserved = "shape", "scale"

    @property
    def origin(self) -> Origin:
        return "weibull", {**self.columns, "shape": self.shape}

    def _log_scale(self, p: Parameters, row: Row) -> Array:
        return self.accelerated(jnp.log(p["scale"]), p, row)

    def priors(self, stated: Any) -> Mapping[str, Any]:
        return self.select(stated, *self._names("scale"))

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {"shape": -1, "scale": -1, **dict.fromkeys(self.covariates, 0)}

    def log_tails(self, p: Parameters, row: Row, log_time: Array) -> tuple[Array, Array]:
        return _tails_of_exposure(self.log_exposure(p, row, log_time))

    def log_exposure(self, p: Parameters, row: Row, log_time: Array) -> Array:
        return self._shape(p, row) * (log_time - self._log_scale(p, row))

    def log_hazard(self, p: Parameters, row: Row, log_time: Array) -> Array:
        return jnp.log(self._shape(p, row)) + self.log_exposure(p, row, log_time) - log_time

    def log_life(self, p: Parameters, row: Row, share: Array) -> Array:
        return self._log_scale(p, row) + jnp.log(-jnp.log1p(-share)) / self._shape(p, row)

    def new_unit(self, p: Parameters, row: Row) -> dist.Distribution:
        scale = jnp.exp(self._log_scale(p, row)) if self.covariates else p["scale"]
        return dist.Weibull(scale, self._shape(p, row))

    def predictive_moments(self, priors: Mapping[str, Any]) -> Any:
        """The mean is scale·Γ(1 + 1/shape), which outgrows every usual prior as the shape falls to zero."""
        return 2 if self.shape is not None else jnp.where(_lower_bound(priors["shape"]) > 0, 2, 0)


@dataclass(frozen=True, kw_only=True)
class _GammaLifetime(_ShapedLifetime, ExponentialFamily):
    reserved = "shape", "rate"

    @property
    def origin(self) -> Origin:
        return ("exponential", self.columns) if self.shape == 1 else ("gamma", {**self.columns, "shape": self.shape})

    def _log_rate(self, p: Parameters, row: Row) -> Array:
        return -self.accelerated(-jnp.log(p["rate"]), p, row) if self.covariates else jnp.log(p["rate"])

    def priors(self, stated: Any) -> Mapping[str, Any]:
        return self.bound(stated, *self._names("rate"))

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {"rate": -1, **dict.fromkeys(self.covariates, 0)}

    @property
    def is_memoryless(self) -> bool:
        return self.shape == 1

    def log_tails(self, p: Parameters, row: Row, log_time: Array) -> tuple[Array, Array]:
        u = log_time + self._log_rate(p, row)
        return _tails_of_exposure(u) if self.shape == 1 else incomplete.gamma_tails(self._shape(p, row), u)

    def log_pdf(self, p: Parameters, row: Row, log_time: Array, log_survival: Array) -> Array:
        return incomplete.log_gamma_pdf(self._shape(p, row), log_time + self._log_rate(p, row)) - log_time

    def log_life(self, p: Parameters, row: Row, share: Array) -> Array:
        return special.log_gamma_quantile(self._shape(p, row), share[None])[0] - self._log_rate(p, row)

    def new_unit(self, p: Parameters, row: Row) -> dist.Distribution:
        rate = jnp.exp(self._log_rate(p, row)) if self.covariates else p["rate"]
        return dist.Exponential(rate) if self.shape == 1 else dist.Gamma(self._shape(p, row), rate)

    def parameter(self, stated: Any) -> str | None:
        """Only a constant hazard keeps the form under right censoring and late entry."""
        if self.covariates:
            return None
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
    reserved = "mu", "sigma", "variance", "precision"

    @property
    def origin(self) -> Origin:
        return "lognormal", {**self.columns, "mu": self.mu, "sigma": self.sigma}

    @property
    def slopes(self) -> tuple[str, ...]:
        return self.covariates

    def reading(self, row: Row) -> Array:
        return jnp.log(row[self.time])

    def mean_and_sd(self, p: Parameters, row: Row) -> tuple[Array, Array]:
        mu, sigma = super().mean_and_sd(p, row)
        return self.accelerated(mu, p, row), sigma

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
            return found._replace(log_evidence=found.log_evidence - weights.total(model.weight, section, self.reading))
        return found

    def forecast(self, posterior: Any, row: Row) -> Continuous:
        of_log = super().forecast(posterior, row)
        mean = variance = jnp.full((), jnp.inf)
        if isinstance(of_log.marginal.standard, StandardNormal):
            mean = jnp.exp(of_log.mean + of_log.variance / 2)
            variance = mean**2 * jnp.expm1(of_log.variance)
        return replace(of_log, mean=mean, variance=variance, exponentiated=True)


def weibull(
    time: str,
    failed: str | None = None,
    *,
    prior: Any,
    shared: Shared = None,
    shape: KnownValue | None = None,
    after: str | None = None,
    entry: str | None = None,
    covariates: Sequence[str] | str = (),
) -> Model:
    """time ~ Weibull(shape, scale), with survival exp(−(time/scale)^shape). Where `failed` is 0 the unit still ran.

    Args:
        shared: as in `Model`. Any of the model's parameters may stand there in place of `prior`.
        shape: a known shape, as a number or a column. The prior then has none.
        after: for a failure that was only found at `time`, when the unit was last seen working, or 0. Else empty.
            With `time` empty, it is when a unit that has not been found failed was last seen.
        entry: its age when observation began, if a unit that failed sooner would never have been listed.
        covariates: columns that each multiply the time scale by exp(coefficient·covariate). A coefficient is named as
            its covariate, and needs a prior. The other parameters describe a unit whose covariates are all zero.

    >>> weibull("time", failed="failed", prior={"shape": dist.Gamma(4, 2), "scale": dist.Gamma(4, 0.25)})
    """
    shape, names = shape if shape is None else check_known("shape", shape), tuple(as_names(covariates))
    return _Weibull(time=time, failed=failed, after=after, entry=entry, covariates=names, shape=shape).as_model(
        prior, shared
    )


def exponential(
    time: str,
    failed: str | None = None,
    *,
    prior: Any,
    shared: Shared = None,
    after: str | None = None,
    entry: str | None = None,
    covariates: Sequence[str] | str = (),
) -> Model:
    """time ~ Exponential(rate), with columns as in `weibull`. Gamma is conjugate, except with `after` or covariates."""
    return gamma(time, failed, prior=prior, shared=shared, shape=1, after=after, entry=entry, covariates=covariates)


def gamma(
    time: str,
    failed: str | None = None,
    *,
    prior: Any,
    shared: Shared = None,
    shape: KnownValue | None = None,
    after: str | None = None,
    entry: str | None = None,
    covariates: Sequence[str] | str = (),
) -> Model:
    """time ~ Gamma(shape, rate), with columns as in `weibull`. The time scale is 1/rate.

    With a known shape, and neither censoring nor covariates, gamma is conjugate.
    """
    shape, names = shape if shape is None else check_known("shape", shape), tuple(as_names(covariates))
    return _GammaLifetime(time=time, failed=failed, after=after, entry=entry, covariates=names, shape=shape).as_model(
        prior, shared
    )


def lognormal(
    time: str,
    failed: str | None = None,
    *,
    prior: Any,
    shared: Shared = None,
    mu: KnownValue | None = None,
    sigma: KnownValue | None = None,
    after: str | None = None,
    entry: str | None = None,
    covariates: Sequence[str] | str = (),
) -> Model:
    """log time ~ Normal(mu + Σ coefficient·covariate, sigma), with columns as in `weibull`.

    With no censoring it has the closed forms of `normal` or, with covariates, that of `linear`.
    """
    knowns, names = check_knowns(mu, sigma), tuple(as_names(covariates))
    family = _Lognormal(time, *knowns, time=time, failed=failed, after=after, entry=entry, covariates=names)
    return family.as_model(prior, shared)
