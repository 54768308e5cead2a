"""The linear regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeGuard

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jbayes.engines.conjugate import regression
from jbayes.engines.conjugate.forecasts import Continuous
from jbayes.engines.conjugate.law import Update
from jbayes.model.beliefs import Model, PriorBySection
from jbayes.model.family import Family, Origin, StatedPrior
from jbayes.model.section import Row, Section
from jbayes.model.sharing import Priors, Shared
from jbayes.priors import NormalInverseGamma
from jbayes.priors.dependent import parents
from jbayes.priors.mixtures import JointPrior, RegressionMixture
from jbayes.priors.normal_inverse_gamma import factors
from jbayes.priors.spread import is_normal_or_flat

# A mixture's weights and its stacked components, or None and a single prior.
ConjugateRegression = tuple[Array | np.ndarray | None, NormalInverseGamma]


def is_joint(stated: object) -> TypeGuard[JointPrior]:
    """Whether a prior is one on all of a regression's parameters together."""
    return isinstance(stated, JointPrior)


def conjugate_regression(stated: StatedPrior, names: Sequence[str]) -> ConjugateRegression | None:
    if isinstance(stated, RegressionMixture):
        return stated.weights, stated.components
    return (None, stated.for_coefficients(names)) if isinstance(stated, NormalInverseGamma) else None


def integrable(stated: StatedPrior, names: Sequence[str]) -> Sequence[str]:
    """The coefficients that can be integrated out: their priors are normal or flat, and no other depends on them."""
    if isinstance(stated, JointPrior):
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

    def __call__(self, row: Row) -> list[Array]:
        return [jnp.ones(())] * self.intercept + [row[name] for name in self.covariates]


@dataclass(frozen=True)
class _LinearModel(Family):
    response: str
    design: _Regressors

    def __call__(self, p: Mapping[str, Array], row: Row) -> dist.Normal:
        return dist.Normal(
            sum(p[name] * x for name, x in zip(self.design.names, self.design(row), strict=True)), p["sigma"]
        )

    @property
    def origin(self) -> Origin:
        return "linear", {"covariates": self.design.covariates, "intercept": self.design.intercept}

    def priors(self, stated: StatedPrior) -> Priors:
        names = self.design.names
        return factors(stated, names) if is_joint(stated) else self.select(stated, *names, "sigma")

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {**dict.fromkeys(self.design.names, 0), "sigma": -1}

    def linear(self, stated: StatedPrior) -> Sequence[str]:
        return integrable(stated, self.design.names)

    def conjugate(self, stated: StatedPrior) -> ConjugateRegression | None:
        return conjugate_regression(stated, self.design.names)

    def update(self, model: Model, prior: NormalInverseGamma, section: Section) -> Update:
        return regression.update(prior, lambda row: [*self.design(row), row[self.response]], section, model.weight)

    def forecast(self, posterior: regression.Regression, row: Row) -> Continuous:
        return posterior.forecast(jnp.stack(self.design(row)))

    def reference(self, priors: Priors) -> StatedPrior | None:
        return NormalInverseGamma.diffuse()


def linear(
    response: str,
    covariates: Sequence[str] | str,
    prior: StatedPrior | PriorBySection | None = None,
    intercept: bool = True,
    *,
    shared: Shared = None,
) -> Model:
    """Model a response as Normal(intercept + Σ coefficient·covariate, sigma).

    Each coefficient is named as its covariate.

    Args:
        response: The column of readings.
        covariates: The columns that it is regressed on.
        prior: A `NormalInverseGamma`, or a mixture of them, which has a closed form; or a dict with a prior for each
            coefficient and for `sigma`. The default is `NormalInverseGamma.diffuse()`.
        intercept: Whether there is an intercept. It comes first among the coefficients.
        shared: Priors of parameters that all sections have in common, as in `Model`.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> prior = jb.priors.NormalInverseGamma([1, 0.04], [0.1, 10], sum_squares=0.04, df=4)
        >>> lines = jb.fit(jb.models.linear("iri", ["age"], prior), surveys, by="section")
        >>> lines.summary().query("parameter == 'age'")["mean"].round(2).tolist()
        [0.06, 0.03]
    """
    design = _Regressors((covariates,) if isinstance(covariates, str) else tuple(covariates), bool(intercept))
    names = (*design.names, "sigma")
    if len(set(names)) < len(names) or not design.names:
        raise ValueError(
            f"A regression needs at least one coefficient and a different name for each, not {list(names)}."
        )
    family = _LinearModel(response, design)
    prior = NormalInverseGamma.diffuse() if prior is None else prior
    if is_joint(prior):
        prior = prior.for_coefficients(design.names)
    return Model(likelihood=family, response=response, prior=prior, shared=shared, family=family)
