"""The linear regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from jbayes.engines.conjugate import regression
from jbayes.engines.conjugate.forecasts import Continuous
from jbayes.engines.conjugate.law import Update
from jbayes.model.beliefs import Model
from jbayes.model.family import Family, Origin
from jbayes.model.section import Row, Section
from jbayes.model.sharing import Shared
from jbayes.priors import NormalInverseGamma
from jbayes.priors.dependent import parents
from jbayes.priors.mixtures import RegressionMixture
from jbayes.priors.normal_inverse_gamma import factors
from jbayes.priors.spread import is_normal_or_flat


def is_joint(stated: Any) -> bool:
    """Whether a prior is one on all of a regression's parameters together."""
    return isinstance(stated, NormalInverseGamma | RegressionMixture)


def conjugate_regression(stated: Any, names: Sequence[str]) -> Any:
    if isinstance(stated, RegressionMixture):
        return stated.weights, stated.components
    return (None, stated.for_coefficients(names)) if is_joint(stated) else None


def integrable(stated: Any, names: Sequence[str]) -> Sequence[str]:
    """The coefficients that can be integrated out."""
    if is_joint(stated):
        return names if isinstance(stated, NormalInverseGamma) else ()
    needed = {parent for prior in stated.values() for parent in parents(prior)}
    return [name for name in names if is_normal_or_flat(stated[name]) and name not in needed]


@dataclass(frozen=True)
class _Regressors:
    covariates: tuple[str, ...]
    intercept: bool

    @property
    def names(self) -> tuple[str, ...]:
        return ("intercept",) * self.intercept + self.covariates

    def __call__(self, row: Row) -> list[Any]:
        return [jnp.ones(())] * self.intercept + [row[name] for name in self.covariates]


@dataclass(frozen=True)
class _Regression(Family):
    response: str
    design: _Regressors

    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Normal:
        return dist.Normal(
            sum(p[name] * x for name, x in zip(self.design.names, self.design(row), strict=True)), p["sigma"]
        )

    @property
    def origin(self) -> Origin:
        return "linear", {"covariates": self.design.covariates, "intercept": self.design.intercept}

    def priors(self, stated: Any) -> Mapping[str, Any]:
        names = self.design.names
        return factors(stated, names) if is_joint(stated) else self.select(stated, *names, "sigma")

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {**dict.fromkeys(self.design.names, 0), "sigma": -1}

    def linear(self, stated: Any) -> Sequence[str]:
        return integrable(stated, self.design.names)

    def conjugate(self, stated: Any) -> Any:
        return conjugate_regression(stated, self.design.names)

    def update(self, model: Model, prior: Any, section: Section) -> Update:
        return regression.update(prior, lambda row: [*self.design(row), row[self.response]], section, model.weight)

    def forecast(self, posterior: Any, row: Row) -> Continuous:
        return posterior.forecast(jnp.stack(self.design(row)))

    def reference(self, priors: Mapping[str, Any]) -> Any:
        return NormalInverseGamma.diffuse()


def linear(
    response: str, covariates: Sequence[str] | str, prior: Any = None, intercept: bool = True, *, shared: Shared = None
) -> Model:
    """response ~ Normal(intercept + Σ coefficient·covariate, sigma). Each coefficient is named as its covariate.

    The prior is a `NormalInverseGamma`, by default diffuse, or a mixture of them, with a closed form; or a dict.

    >>> linear("iri", ["age"], prior=NormalInverseGamma([1, 0.04], [0.1, 10], sum_squares=0.04, df=4))
    """
    design = _Regressors((covariates,) if isinstance(covariates, str) else tuple(covariates), bool(intercept))
    names = (*design.names, "sigma")
    if len(set(names)) < len(names) or not design.names:
        raise ValueError(
            f"A regression needs at least one coefficient and a different name for each, not {list(names)}."
        )
    family = _Regression(response, design)
    prior = NormalInverseGamma.diffuse() if prior is None else prior
    if is_joint(prior):
        prior = prior.for_coefficients(design.names)
    return Model(likelihood=family, response=response, prior=prior, shared=shared, family=family)
