"""Normal readings whose mean, scatter or both are unknown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jbayes.engines.conjugate import regression, scalars
from jbayes.engines.conjugate.forecasts import Continuous
from jbayes.engines.conjugate.law import Update
from jbayes.engines.conjugate.marginals import Marginal, StandardNormal, Student
from jbayes.model.beliefs import Model
from jbayes.model.family import Origin
from jbayes.model.section import Row, Section
from jbayes.model.sharing import Shared
from jbayes.models.known import KnownValue, check_known, known
from jbayes.models.natural_form import ExponentialFamily
from jbayes.models.regression import conjugate_regression, integrable, is_joint
from jbayes.priors import NormalInverseGamma
from jbayes.priors.normal_inverse_gamma import factors

_POWERS = {"sigma": 1.0, "variance": 0.5, "precision": -0.5}  # that give the sd


@dataclass(frozen=True)
class NormalFamily(ExponentialFamily):
    """With one unknown it is an exponential family, and with both a regression on a constant."""

    response: str
    mu: KnownValue | None
    sigma: KnownValue | None

    def reading(self, row: Row) -> Array:
        return row[self.response]

    @property
    def slopes(self) -> tuple[str, ...]:
        """The columns along which the mean moves, which also name their coefficients."""
        return ()

    def _design(self, row: Row) -> list[Array]:
        return [jnp.ones(()), *(row[name] for name in self.slopes)]

    def mean_and_sd(self, p: Mapping[str, Any], row: Row) -> tuple[Array, Array]:
        mu = p["mu"] if self.mu is None else known(self.mu, row)
        if self.sigma is not None:
            return mu, known(self.sigma, row)
        return mu, next(p[name] if power == 1 else p[name] ** power for name, power in _POWERS.items() if name in p)

    def _unknowns(self, stated: Any) -> list[str]:
        scatter = next((name for name in _POWERS if isinstance(stated, Mapping) and name in stated), "sigma")
        return ["mu"] * (self.mu is None) + list(self.slopes) + [scatter] * (self.sigma is None)

    def priors(self, stated: Any) -> Mapping[str, Any]:
        if is_joint(stated) and self.mu is None and self.sigma is None:
            return factors(stated, ["mu", *self.slopes])
        return self.bound(stated, *self._unknowns(stated))

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {**dict.fromkeys(["mu", *self.slopes], 0), **dict.fromkeys(_POWERS, -1)}

    def parameter(self, stated: Any) -> str | None:
        first, *others = self._unknowns(stated)
        return None if others else first

    def statistics(self, name: str, row: Row) -> tuple[Any, Any]:
        if self.sigma is not None:
            return self.reading(row) / known(self.sigma, row) ** 2, 1 / known(self.sigma, row) ** 2
        return (self.reading(row) - known(self.mu or 0.0, row)) ** 2, 1.0

    def b(self, name: str, theta: Array) -> Array:
        return theta if name == "mu" else -(theta ** (-2 * _POWERS[name])) / 2

    def d(self, name: str, theta: Array) -> Array:
        return -(theta**2) / 2 if name == "mu" else -_POWERS[name] * jnp.log(theta)

    def is_possible(self, row: Row) -> Any:
        return True if self.sigma is None else known(self.sigma, row) > 0

    def conjugate(self, stated: Any) -> Any:
        return conjugate_regression(stated, ["mu", *self.slopes]) or super().conjugate(stated)

    def update(self, model: Model, prior: Any, section: Section) -> Update:
        if not is_joint(prior):
            return super().update(model, prior, section)
        return regression.update(prior, lambda row: [*self._design(row), self.reading(row)], section, model.weight)

    def forecast(self, posterior: Any, row: Row) -> Continuous:
        if isinstance(posterior, regression.Regression):
            return posterior.forecast(jnp.stack(self._design(row)))
        if isinstance(posterior, scalars.Normal):
            (mean,), (variance,) = posterior.moments()
            variance += known(self.sigma or 0.0, row) ** 2
            return Continuous(mean, variance, Marginal(StandardNormal(), mean, jnp.sqrt(variance)))
        student = Student(2 * posterior.shape)
        return Continuous.student(student, known(self.mu or 0.0, row), jnp.sqrt(posterior.rate / posterior.shape))

    def reference(self, priors: Mapping[str, Any]) -> Any:
        is_regression = set(priors) == {"mu", *self.slopes, "sigma"}
        return NormalInverseGamma.diffuse() if is_regression else super().reference(priors)


@dataclass(frozen=True)
class _NormalReadings(NormalFamily):
    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Normal:
        return dist.Normal(*self.mean_and_sd(p, row))

    @property
    def origin(self) -> Origin:
        return "normal", {"mu": self.mu, "sigma": self.sigma}

    def linear(self, stated: Any) -> Sequence[str]:
        return integrable(stated, ["mu"]) if len(self._unknowns(stated)) == 2 else ()


def check_knowns(mu: KnownValue | None, sigma: KnownValue | None) -> tuple[Any, Any]:
    if mu is not None and sigma is not None:
        raise ValueError("With both mu and sigma known there is nothing to learn.")
    return mu if mu is None else check_known("mu", mu, -np.inf), sigma if sigma is None else check_known("sigma", sigma)


def normal(
    response: str, *, prior: Any, shared: Shared = None, mu: KnownValue | None = None, sigma: KnownValue | None = None
) -> Model:
    """response ~ Normal(mu, sigma). Either may be known, as a column or a number.

    The prior may name "variance" or "precision" in place of "sigma". Conjugate are a normal for mu; `InverseChi` for
    sigma, inverse gamma for the variance or gamma for the precision; and `NormalInverseGamma` for both.

    >>> normal("thickness", sigma=5, prior={"mu": dist.Normal(150, 20)})
    """
    family = _NormalReadings(response, *check_knowns(mu, sigma))
    return Model(likelihood=family, response=response, prior=prior, shared=shared, family=family)
