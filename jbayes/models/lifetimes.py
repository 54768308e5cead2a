"""Lifetime distributions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr, ndtri

from jbayes.engines.conjugate import regression, scalars
from jbayes.engines.conjugate.forecasts import Continuous
from jbayes.engines.conjugate.law import Update
from jbayes.engines.conjugate.marginals import LogitBeta, Marginal, StandardNormal
from jbayes.model import weights
from jbayes.model.beliefs import Model, PriorBySection
from jbayes.model.family import Origin, StatedPrior
from jbayes.model.section import Row, Section
from jbayes.model.sharing import Prior, Priors, Shared
from jbayes.models.censoring import Lifetime
from jbayes.models.known import KnownValue, check_known, known
from jbayes.models.natural_form import ConjugatePrior, ExponentialFamily, ScalarPrior
from jbayes.models.readings import NormalFamily, check_knowns
from jbayes.numerics import incomplete, special
from jbayes.priors import NormalInverseGamma
from jbayes.tables.frames import as_names


def _tails_of_hazard(log_cumulative_hazard: Array) -> tuple[Array, Array]:
    """The log chances of failing and of surviving, from the logarithm of the cumulative hazard."""
    cumulative_hazard = jnp.exp(log_cumulative_hazard)
    return jnp.where(
        log_cumulative_hazard < -30, log_cumulative_hazard, incomplete.log1mexp(-jnp.maximum(cumulative_hazard, 1e-14))
    ), -cumulative_hazard


def _lower_bound(prior: Prior) -> Array | float:
    return getattr(getattr(prior, "support", None), "lower_bound", 0)


@dataclass(frozen=True, kw_only=True)
class _ShapedLifetime(Lifetime):
    """A lifetime whose shape may be known."""

    shape: KnownValue | None

    def _shape(self, p: Mapping[str, Array], row: Row) -> Array:
        return p["shape"] if self.shape is None else known(self.shape, row)

    def _names(self, scale: str) -> list[str]:
        return [*["shape"] * (self.shape is None), scale, *self.covariates]

    def is_possible(self, row: Row) -> Array | bool:
        return super().is_possible(row) & (self.shape is None or known(self.shape, row) > 0)


@dataclass(frozen=True, kw_only=True)
class _Weibull(_ShapedLifetime):
    reserved = "shape", "scale"

    @property
    def origin(self) -> Origin:
        return "weibull", {**self.columns, "shape": self.shape}

    def _log_scale(self, p: Mapping[str, Array], row: Row) -> Array:
        return self.accelerated(jnp.log(p["scale"]), p, row)

    def priors(self, stated: StatedPrior) -> Priors:
        return self.select(stated, *self._names("scale"))

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {"shape": -1, "scale": -1, **dict.fromkeys(self.covariates, 0)}

    def log_tails(self, p: Mapping[str, Array], row: Row, log_time: Array) -> tuple[Array, Array]:
        return _tails_of_hazard(self.log_cumulative_hazard(p, row, log_time))

    def log_cumulative_hazard(self, p: Mapping[str, Array], row: Row, log_time: Array) -> Array:
        return self._shape(p, row) * (log_time - self._log_scale(p, row))

    def log_hazard(self, p: Mapping[str, Array], row: Row, log_time: Array) -> Array:
        return jnp.log(self._shape(p, row)) + self.log_cumulative_hazard(p, row, log_time) - log_time

    def log_life(self, p: Mapping[str, Array], row: Row, share: Array) -> Array:
        return self._log_scale(p, row) + jnp.log(-jnp.log1p(-share)) / self._shape(p, row)

    def new_unit(self, p: Mapping[str, Array], row: Row) -> dist.Distribution:
        scale = jnp.exp(self._log_scale(p, row)) if self.covariates else p["scale"]
        return dist.Weibull(scale, self._shape(p, row))

    def predictive_moments(self, priors: Priors) -> Array | int:
        """The mean is scale·Γ(1 + 1/shape), which outgrows every usual prior as the shape falls to zero."""
        return 2 if self.shape is not None else jnp.where(_lower_bound(priors["shape"]) > 0, 2, 0)


@dataclass(frozen=True, kw_only=True)
class _GammaLifetime(_ShapedLifetime, ExponentialFamily):
    reserved = "shape", "rate"

    @property
    def origin(self) -> Origin:
        return ("exponential", self.columns) if self.shape == 1 else ("gamma", {**self.columns, "shape": self.shape})

    def _log_rate(self, p: Mapping[str, Array], row: Row) -> Array:
        return -self.accelerated(-jnp.log(p["rate"]), p, row) if self.covariates else jnp.log(p["rate"])

    def priors(self, stated: StatedPrior) -> Priors:
        return self.bound(stated, *self._names("rate"))

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {"rate": -1, **dict.fromkeys(self.covariates, 0)}

    @property
    def is_memoryless(self) -> bool:
        return self.shape == 1

    def log_tails(self, p: Mapping[str, Array], row: Row, log_time: Array) -> tuple[Array, Array]:
        u = log_time + self._log_rate(p, row)
        return _tails_of_hazard(u) if self.shape == 1 else incomplete.gamma_tails(self._shape(p, row), u)

    def log_pdf(self, p: Mapping[str, Array], row: Row, log_time: Array, log_survival: Array) -> Array:
        return incomplete.log_gamma_pdf(self._shape(p, row), log_time + self._log_rate(p, row)) - log_time

    def log_life(self, p: Mapping[str, Array], row: Row, share: Array) -> Array:
        return special.log_gamma_quantile(self._shape(p, row), share[None])[0] - self._log_rate(p, row)

    def new_unit(self, p: Mapping[str, Array], row: Row) -> dist.Distribution:
        rate = jnp.exp(self._log_rate(p, row)) if self.covariates else p["rate"]
        return dist.Exponential(rate) if self.shape == 1 else dist.Gamma(self._shape(p, row), rate)

    def parameter(self, stated: Priors) -> str | None:
        """Only a constant hazard keeps the form under right censoring and late entry."""
        if self.covariates:
            return None
        is_plain_gamma = self.shape is not None and self.is_complete
        is_exponential_without_intervals = self.shape == 1 and not self.after
        return "rate" if is_plain_gamma or is_exponential_without_intervals else None

    def statistics(self, name: str, row: Row) -> tuple[Array, Array | float]:
        time, failed, _, entry = self.ends(row)
        return time - entry, failed * self._shape({}, row)

    def b(self, name: str, theta: Array) -> Array:
        return -theta

    def d(self, name: str, theta: Array) -> Array:
        return jnp.log(theta)

    def forecast(self, posterior: scalars.Gamma, row: Row) -> Continuous:
        """The time over the posterior's rate is a ratio of two gamma variables."""
        known_shape, shape = self._shape({}, row), posterior.shape
        less_one, less_two = (jnp.where(shape > k, shape - k, 1) for k in (1, 2))
        mean = known_shape * posterior.rate / less_one
        variance = jnp.where(shape > 2, mean**2 * (known_shape + less_one) / (known_shape * less_two), jnp.inf)
        marginal = Marginal(LogitBeta(known_shape, shape), jnp.log(posterior.rate))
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

    def mean_and_sd(self, p: Mapping[str, Array], row: Row) -> tuple[Array, Array]:
        mu, sigma = super().mean_and_sd(p, row)
        return self.accelerated(mu, p, row), sigma

    def log_tails(self, p: Mapping[str, Array], row: Row, log_time: Array) -> tuple[Array, Array]:
        mu, sigma = self.mean_and_sd(p, row)
        return log_ndtr((log_time - mu) / sigma, 6), log_ndtr((mu - log_time) / sigma, 6)

    def log_pdf(self, p: Mapping[str, Array], row: Row, log_time: Array, log_survival: Array) -> Array:
        mu, sigma = self.mean_and_sd(p, row)
        return -(((log_time - mu) / sigma) ** 2 + np.log(2 * np.pi)) / 2 - jnp.log(sigma) - log_time

    def log_life(self, p: Mapping[str, Array], row: Row, share: Array) -> Array:
        mu, sigma = self.mean_and_sd(p, row)
        return mu + sigma * ndtri(share)

    def new_unit(self, p: Mapping[str, Array], row: Row) -> dist.Distribution:
        return dist.LogNormal(*self.mean_and_sd(p, row))

    def predictive_moments(self, priors: Priors) -> Array | int:
        """The mean is exp(mu + sigma²/2), which outgrows any tail of sigma that is heavier than a normal's."""
        if self.sigma is not None:
            return 2
        if "precision" in priors:
            return jnp.where(_lower_bound(priors["precision"]) > 0, 2, 0)
        prior = priors.get("sigma", priors.get("variance"))
        base = getattr(prior, "base_dist", prior)
        if isinstance(base, dist.HalfNormal | dist.Normal) and not isinstance(prior, dist.TransformedDistribution):
            return 2 if "variance" in priors else jnp.sum(base.scale < np.array([1, 0.5]))
        return 2 * hasattr(getattr(prior, "support", None), "upper_bound")

    def is_possible(self, row: Row) -> Array | bool:
        return Lifetime.is_possible(self, row) & NormalFamily.is_possible(self, row)

    def parameter(self, stated: Priors) -> str | None:
        return super().parameter(stated) if self.is_complete else None

    def conjugate(self, stated: StatedPrior) -> ConjugatePrior | None:
        return super().conjugate(stated) if self.is_complete else None

    def update(self, model: Model, prior: NormalInverseGamma | ScalarPrior, section: Section) -> Update:
        found = super().update(model, prior, section)
        if self.mu is None and self.sigma is None:  # the regression gives the evidence of the logarithms
            return found._replace(log_evidence=found.log_evidence - weights.total(model.weight, section, self.reading))
        return found

    def forecast(self, posterior: regression.Regression | scalars.Normal | scalars.Gamma, row: Row) -> Continuous:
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
    prior: StatedPrior | PriorBySection,
    shared: Shared = None,
    shape: KnownValue | None = None,
    after: str | None = None,
    entry: str | None = None,
    covariates: Sequence[str] | str = (),
) -> Model:
    """Model lifetimes as Weibull, with the chance of survival exp(−(time/scale)^shape).

    Args:
        time: The column of ages at which units failed, or were last seen running.
        failed: The column that is 1 for a failure, and 0 for a unit that still ran. By default every unit failed.
        prior: A dict with priors for `shape`, `scale` and each covariate's coefficient.
        shared: Priors of parameters that all sections have in common, as in `Model`. Each of the model's parameters may
            have its prior here, and none in `prior`.
        shape: The shape if it is known, as a column or a number. It then has no prior.
        after: A column for failures that were only found at `time`. It has the age when the unit was last seen working,
            or 0, and is empty in other rows. Where `time` is empty, it is when a unit that has not been found failed
            was last seen.
        entry: The column of ages at which observation began, for units that would not be listed had they failed sooner.
            An empty cell means 0.
        covariates: Columns that each multiply the time scale by exp(coefficient·covariate). A coefficient is named as
            its covariate. The other parameters describe a unit whose covariates are all zero.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> wear = jb.models.weibull("years", "failed", prior={"shape": dist.Gamma(20, 10), "scale": dist.Gamma(10, 1)})
        >>> jb.fit(wear, pumps, by="fleet").summary().query("parameter == 'scale'")["mean"].round().tolist()
        [10.0, 13.0]
    """
    shape, names = shape if shape is None else check_known("shape", shape), tuple(as_names(covariates))
    return _Weibull(time=time, failed=failed, after=after, entry=entry, covariates=names, shape=shape).as_model(
        prior, shared
    )


def exponential(
    time: str,
    failed: str | None = None,
    *,
    prior: StatedPrior | PriorBySection,
    shared: Shared = None,
    after: str | None = None,
    entry: str | None = None,
    covariates: Sequence[str] | str = (),
) -> Model:
    """Model lifetimes as exponential, with a constant failure rate.

    Args:
        time: The column of ages at which units failed, or were last seen running.
        failed: The column that is 1 for a failure, and 0 for a unit that still ran. By default every unit failed.
        prior: A dict with priors for `rate` and each covariate's coefficient. A gamma for the rate has a closed form,
            except with `after` or covariates.
        shared: Priors of parameters that all sections have in common, as in `Model`.
        after: The column of ages at which units were last seen working, as in `weibull`.
        entry: The column of ages at which observation began, as in `weibull`.
        covariates: Columns that each multiply the time scale, 1/rate, by exp(coefficient·covariate), as in `weibull`.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> constant = jb.models.exponential("years", "failed", prior={"rate": dist.Gamma(2, 20)})
        >>> jb.fit(constant, pumps, by="fleet").closed_form()[["fleet", "shape", "rate"]]
          fleet  shape  rate
        0     A    5.0  52.0
        1     B    3.0  53.0
    """
    return gamma(time, failed, prior=prior, shared=shared, shape=1, after=after, entry=entry, covariates=covariates)


def gamma(
    time: str,
    failed: str | None = None,
    *,
    prior: StatedPrior | PriorBySection,
    shared: Shared = None,
    shape: KnownValue | None = None,
    after: str | None = None,
    entry: str | None = None,
    covariates: Sequence[str] | str = (),
) -> Model:
    """Model lifetimes as Gamma(shape, rate).

    Args:
        time: The column of ages at which units failed, or were last seen running.
        failed: The column that is 1 for a failure, and 0 for a unit that still ran. By default every unit failed.
        prior: A dict with priors for `shape`, `rate` and each covariate's coefficient. A gamma for the rate has a
            closed form if the shape is known and there is no censoring, late entry or covariate.
        shared: Priors of parameters that all sections have in common, as in `Model`.
        shape: The shape if it is known, as a column or a number. It then has no prior.
        after: The column of ages at which units were last seen working, as in `weibull`.
        entry: The column of ages at which observation began, as in `weibull`.
        covariates: Columns that each multiply the time scale, 1/rate, by exp(coefficient·covariate), as in `weibull`.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> stages = jb.models.gamma("years", shape=3, prior={"rate": dist.Gamma(2, 5)})
        >>> jb.fit(stages, pd.DataFrame({"years": [4, 7, 9]})).closed_form()[["shape", "rate"]]
           shape  rate
        0   11.0  25.0
    """
    shape, names = shape if shape is None else check_known("shape", shape), tuple(as_names(covariates))
    return _GammaLifetime(time=time, failed=failed, after=after, entry=entry, covariates=names, shape=shape).as_model(
        prior, shared
    )


def lognormal(
    time: str,
    failed: str | None = None,
    *,
    prior: StatedPrior | PriorBySection,
    shared: Shared = None,
    mu: KnownValue | None = None,
    sigma: KnownValue | None = None,
    after: str | None = None,
    entry: str | None = None,
    covariates: Sequence[str] | str = (),
) -> Model:
    """Model the logarithms of lifetimes as Normal(mu + Σ coefficient·covariate, sigma).

    Args:
        time: The column of ages at which units failed, or were last seen running.
        failed: The column that is 1 for a failure, and 0 for a unit that still ran. By default every unit failed.
        prior: A prior as for `normal`, with one for each covariate's coefficient. Without censoring or late entry the
            model has the closed forms of `normal` or, with covariates, that of `linear`.
        shared: Priors of parameters that all sections have in common, as in `Model`.
        mu: The mean of the logarithms if it is known, as a column or a number.
        sigma: Their sd if it is known, as a column or a number.
        after: The column of ages at which units were last seen working, as in `weibull`.
        entry: The column of ages at which observation began, as in `weibull`.
        covariates: Columns that each multiply the time scale by exp(coefficient·covariate), as in `weibull`.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> fatigue = jb.models.lognormal("years", sigma=0.4, prior={"mu": dist.Normal(2, 0.4)})
        >>> jb.fit(fatigue, pd.DataFrame({"years": [4, 7, 9]})).closed_form()[["loc", "scale"]].round(1)
           loc  scale
        0  1.9    0.2
    """
    knowns, names = check_knowns(mu, sigma), tuple(as_names(covariates))
    family = _Lognormal(time, *knowns, time=time, failed=failed, after=after, entry=entry, covariates=names)
    return family.as_model(prior, shared)
