"""Normal readings whose mean, scatter or both are unknown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jbayes.engines.conjugate import regression, scalars
from jbayes.engines.conjugate.forecasts import Continuous
from jbayes.engines.conjugate.law import Update
from jbayes.engines.conjugate.marginals import Marginal, StandardNormal, Student
from jbayes.model.beliefs import Model, PriorBySection
from jbayes.model.family import Origin, StatedPrior
from jbayes.model.section import Row, Section
from jbayes.model.sharing import Priors, Shared
from jbayes.models.known import KnownValue, check_known, known
from jbayes.models.natural_form import ConjugatePrior, ExponentialFamily, ScalarPrior
from jbayes.models.regression import conjugate_regression, integrable, is_joint
from jbayes.priors import NormalInverseGamma
from jbayes.priors.normal_inverse_gamma import factors

_POWERS = {"sigma": 1.0, "variance": 0.5, "precision": -0.5}  # the power of each that is the sd


@dataclass(frozen=True)
class NormalFamily(ExponentialFamily):
    """With one unknown this is an exponential family. With both it is a regression on a constant and `slopes`."""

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

    def mean_and_sd(self, p: Mapping[str, Array], row: Row) -> tuple[Array, Array]:
        mu = p["mu"] if self.mu is None else known(self.mu, row)
        if self.sigma is not None:
            return mu, known(self.sigma, row)
        return mu, next(p[name] if power == 1 else p[name] ** power for name, power in _POWERS.items() if name in p)

    def _unknowns(self, stated: StatedPrior) -> list[str]:
        scatter = next((name for name in _POWERS if isinstance(stated, Mapping) and name in stated), "sigma")
        return ["mu"] * (self.mu is None) + list(self.slopes) + [scatter] * (self.sigma is None)

    def priors(self, stated: StatedPrior) -> Priors:
        if is_joint(stated) and self.mu is None and self.sigma is None:
            return factors(stated, ["mu", *self.slopes])
        return self.bound(stated, *self._unknowns(stated))

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        return {**dict.fromkeys(["mu", *self.slopes], 0), **dict.fromkeys(_POWERS, -1)}

    def parameter(self, stated: Priors) -> str | None:
        first, *others = self._unknowns(stated)
        return None if others else first

    def statistics(self, name: str, row: Row) -> tuple[Array, Array | float]:
        if self.sigma is not None:
            return self.reading(row) / known(self.sigma, row) ** 2, 1 / known(self.sigma, row) ** 2
        return (self.reading(row) - known(self.mu or 0.0, row)) ** 2, 1.0

    def b(self, name: str, theta: Array) -> Array:
        return theta if name == "mu" else -(theta ** (-2 * _POWERS[name])) / 2

    def d(self, name: str, theta: Array) -> Array:
        return -(theta**2) / 2 if name == "mu" else -_POWERS[name] * jnp.log(theta)

    def is_possible(self, row: Row) -> Array | bool:
        return True if self.sigma is None else known(self.sigma, row) > 0

    def conjugate(self, stated: StatedPrior) -> ConjugatePrior | None:
        return conjugate_regression(stated, ["mu", *self.slopes]) or super().conjugate(stated)

    def update(self, model: Model, prior: NormalInverseGamma | ScalarPrior, section: Section) -> Update:
        if not isinstance(prior, NormalInverseGamma):
            return super().update(model, prior, section)
        return regression.update(prior, lambda row: [*self._design(row), self.reading(row)], section, model.weight)

    def forecast(self, posterior: regression.Regression | scalars.Normal | scalars.Gamma, row: Row) -> Continuous:
        if isinstance(posterior, regression.Regression):
            return posterior.forecast(jnp.stack(self._design(row)))
        if isinstance(posterior, scalars.Normal):
            (mean,), (variance,) = posterior.moments()
            variance += known(self.sigma or 0.0, row) ** 2
            return Continuous(mean, variance, Marginal(StandardNormal(), mean, jnp.sqrt(variance)))
        student = Student(2 * posterior.shape)
        return Continuous.student(student, known(self.mu or 0.0, row), jnp.sqrt(posterior.rate / posterior.shape))

    def reference(self, priors: Priors) -> StatedPrior | None:
        is_regression = set(priors) == {"mu", *self.slopes, "sigma"}
        return NormalInverseGamma.diffuse() if is_regression else super().reference(priors)


@dataclass(frozen=True)
class _NormalReadings(NormalFamily):
    def __call__(self, p: Mapping[str, Array], row: Row) -> dist.Normal:
        return dist.Normal(*self.mean_and_sd(p, row))

    @property
    def origin(self) -> Origin:
        return "normal", {"mu": self.mu, "sigma": self.sigma}

    def linear(self, stated: StatedPrior) -> Sequence[str]:
        return integrable(stated, ["mu"]) if len(self._unknowns(stated)) == 2 else ()


def check_knowns(mu: KnownValue | None, sigma: KnownValue | None) -> tuple[KnownValue | None, KnownValue | None]:
    if mu is not None and sigma is not None:
        raise ValueError("With both mu and sigma known there is nothing to learn.")
    return mu if mu is None else check_known("mu", mu, -np.inf), sigma if sigma is None else check_known("sigma", sigma)


def normal(
    response: str,
    *,
    prior: StatedPrior | PriorBySection,
    shared: Shared = None,
    mu: KnownValue | None = None,
    sigma: KnownValue | None = None,
) -> Model:
    """Model readings as Normal(mu, sigma), where one of the two may be known.

    Args:
        response: The column of readings.
        prior: A dict with a prior for each unknown, which may name "variance" or "precision" in place of "sigma". With
            one unknown, the conjugate priors are a normal for mu, `InverseChi` for sigma, an inverse gamma for the
            variance and a gamma for the precision. With both, give a `NormalInverseGamma` in place of the dict for a
            closed form.
        shared: Priors of parameters that all sections have in common, as in `Model`.
        mu: The mean if it is known, as a column or a number.
        sigma: The sd if it is known, as a column or a number.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> layer = jb.models.normal("thickness", sigma=5, prior={"mu": dist.Normal(150, 5)})
        >>> jb.fit(layer, pd.DataFrame({"thickness": [140, 144, 146]})).closed_form()[["loc", "scale"]].round(1)
             loc  scale
        0  145.0    2.5
    """
    family = _NormalReadings(response, *check_knowns(mu, sigma))
    return Model(likelihood=family, response=response, prior=prior, shared=shared, family=family)
