"""Trials that succeed or fail."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from jbayes.conjugate import beta
from jbayes.model import Family, Model
from jbayes.section import Row, Section
from jbayes.solution import Solution


@dataclass(frozen=True)
class _Bernoulli(Family):
    response: str

    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Distribution:
        return dist.Bernoulli(probs=p["p"])

    def priors(self, stated: Any) -> Mapping[str, Any]:
        return self.select(stated, "p")

    def has_closed_form(self, stated: Any) -> bool:
        return isinstance(stated["p"], dist.Beta)

    def closed_form(self, stated: Any, section: Section) -> Solution:
        return beta.solve(stated["p"], jnp.sum(jnp.where(section.mask, section.rows[self.response], 0)), section.size)


def bernoulli(response: str, prior: Any) -> Model:
    """response is 1 with probability p, and else 0. A beta prior has a closed form.

    >>> bernoulli("failed", prior={"p": dist.Beta(1, 2)})
    """
    family = _Bernoulli(response)
    return Model(likelihood=family, response=response, prior=prior, family=family)
