"""The linear regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from jbayes.conjugate import regression
from jbayes.model import Family, Model
from jbayes.priors import NormalInverseGamma
from jbayes.priors.dependent import parents
from jbayes.priors.spread import is_normal_or_flat
from jbayes.section import Row, Section
from jbayes.solution import Solution


@dataclass(frozen=True)
class _Design:
    covariates: tuple[str, ...]
    intercept: bool

    @property
    def names(self) -> tuple[str, ...]:
        return ("intercept",) * self.intercept + self.covariates

    def __call__(self, row: Row) -> list[Any]:
        return [jnp.ones(())] * self.intercept + [row[name] for name in self.covariates]


@dataclass(frozen=True)
class _Linear(Family):
    response: str
    design: _Design

    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Normal:
        return dist.Normal(
            sum(p[name] * x for name, x in zip(self.design.names, self.design(row), strict=True)), p["sigma"]
        )

    def priors(self, stated: Any) -> Mapping[str, Any]:
        if isinstance(stated, NormalInverseGamma):
            return stated.for_coefficients(self.design.names).factors(self.design.names)
        return self.select(stated, *self.design.names, "sigma")

    def linear(self, stated: Any) -> Sequence[str]:
        if isinstance(stated, NormalInverseGamma):
            return self.design.names
        needed = {parent for prior in stated.values() for parent in parents(prior)}
        return [name for name in self.design.names if is_normal_or_flat(stated[name]) and name not in needed]

    def has_closed_form(self, stated: Any) -> bool:
        return isinstance(stated, NormalInverseGamma)

    def closed_form(self, stated: Any, section: Section) -> Solution:
        return regression.solve(stated.for_coefficients(self.design.names), self.design, self.response, section)


def linear(response: str, covariates: Sequence[str] | str, prior: Any = None, intercept: bool = True) -> Model:
    """response ~ Normal(intercept + Σ coefficient·covariate, sigma). Each coefficient is named as its covariate.

    The prior is a `NormalInverseGamma`, which has a closed form and by default is diffuse, or a dict.

    >>> linear("iri", ["age"], prior=NormalInverseGamma([1, 0.04], [0.1, 10], sum_squares=0.04, df=4))
    """
    design = _Design((covariates,) if isinstance(covariates, str) else tuple(covariates), bool(intercept))
    names = (*design.names, "sigma")
    if len(set(names)) < len(names) or not design.names:
        raise ValueError(
            f"A regression needs at least one coefficient and a different name for each, not {list(names)}."
        )
    family = _Linear(response, design)
    prior = NormalInverseGamma.diffuse() if prior is None else prior
    if isinstance(prior, NormalInverseGamma):
        prior = prior.for_coefficients(design.names)
    return Model(likelihood=family, response=response, prior=prior, family=family)
