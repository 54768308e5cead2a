"""The beta, gamma and normal posteriors of one parameter θ.

Each has a density ∝ exp{k·T(θ)} for a `basis` T of two functions, so rows update it by adding to k.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from jbayes.engines.conjugate.marginals import LogGamma, LogitBeta, Marginal, StandardNormal
from jbayes.numerics import special
from jbayes.priors import InverseChi


class _Scalar:
    """What the three share. Their marginal scale is the logit, the logarithm or θ itself."""

    def marginals(self) -> list[Marginal]:
        raise NotImplementedError

    def values(self, x: Array) -> Array:
        return x

    def points(self, normal: Array) -> tuple[list[Array], Array]:
        """From normal noise: the elements at each point, and its log weight less a constant."""
        (marginal,) = self.marginals()
        centre, spread = lax.stop_gradient(marginal.outline())  # so the weights carry the gradient, even of a jump
        t = 0.8 * normal[0]  # a sinh stretch covers skewed tails
        x = centre + 1.5 * spread * jnp.sinh(t)
        return [self.values(x)[0]], marginal.log_pdf(x)[0] + normal[0] ** 2 / 2 + jnp.log(jnp.cosh(t))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Beta(_Scalar):
    a: Any
    b: Any

    def basis(self, u: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, [-u, u])

    def plus(self, k: Array | Sequence[Array]) -> "Beta":
        return Beta(self.a + k[0], self.b + k[1])

    def weight_of(self, prior: "Beta") -> Array:
        """Of the prior's mean in this one's."""
        return ((prior.a + prior.b) / (self.a + self.b))[None]

    def is_proper(self) -> Array:
        return (self.a > 0) & (self.b > 0)

    def marginals(self) -> list[Marginal]:
        return [Marginal(LogitBeta(self.a, self.b))]

    def values(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)

    def moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return (self.a / total)[None], (self.a * self.b / (total + 1) / total**2)[None]

    def mode(self) -> Array:
        interior = (self.a > 1) & (self.b > 1)
        at_end = jnp.where(self.a == self.b, jnp.where(self.a == 1, 0.5, 0), self.a > self.b)
        return jnp.where(interior, (self.a - 1) / jnp.where(interior, self.a + self.b - 2, 1), at_end)[None]

    def as_prior(self) -> dist.Distribution:
        return dist.Beta(self.a, self.b)

    def terms(self) -> dict[str, Array]:
        return {"a": self.a, "b": self.b}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gamma(_Scalar):
    """θ = G^power for G ~ Gamma(shape, rate). The power is 1, −1 for a variance, or −½ for an sd."""

    shape: Any
    rate: Any
    power: float = field(default=1.0, metadata={"static": True})

    def basis(self, u: np.ndarray) -> np.ndarray:
        return np.array([u / self.power, -np.exp(u / self.power)])

    def plus(self, k: Array | Sequence[Array]) -> "Gamma":
        return Gamma(self.shape + k[0], self.rate + k[1], self.power)

    def weight_of(self, prior: "Gamma") -> Array:
        """For a variance, it is the prior's share of the degrees of freedom."""
        return (prior.rate / self.rate if self.power == 1 else jnp.maximum(prior.shape, 0) / self.shape)[None]

    def is_proper(self) -> Array:
        return (self.shape > 0) & (self.rate > 0)

    def marginals(self) -> list[Marginal]:
        return [Marginal(LogGamma(self.shape), -self.power * jnp.log(self.rate), abs(self.power), self.power < 0)]

    def values(self, x: Array) -> Array:
        return jnp.exp(x)

    def moments(self) -> tuple[Array, Array]:
        has_mean, has_variance = self.shape > -self.power, self.shape > -2 * self.power
        first, second = (jnp.where(exists, self.shape, 3) for exists in (has_mean, has_variance))
        if self.power == 1:
            mean, variance = first / self.rate, second / self.rate**2
        elif self.power == -1:
            mean = self.rate / (first - 1)
            variance = mean**2 / (second - 2)
        else:  # E θ² = rate/(shape − 1)
            ratio = special.log_gamma_ratio(first - 0.5)
            mean = jnp.sqrt(self.rate / (first - 0.5)) * jnp.exp(-ratio)
            variance = mean**2 * jnp.expm1(jnp.log1p(0.5 / (second - 1)) + 2 * ratio)
        return jnp.where(has_mean, mean, jnp.inf)[None], jnp.where(has_variance, variance, jnp.inf)[None]

    def mode(self) -> Array:
        return (jnp.maximum(self.shape - self.power, 0) / self.rate)[None] ** self.power

    def as_prior(self) -> dist.Distribution:
        if self.power == -0.5:
            return InverseChi(2 * self.rate, 2 * self.shape)
        return (dist.Gamma if self.power == 1 else dist.InverseGamma)(self.shape, self.rate)

    def terms(self) -> dict[str, Array]:
        if self.power == -0.5:
            return {"sum_squares": 2 * self.rate, "df": 2 * self.shape}
        return {"shape": self.shape, "rate": self.rate}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Normal(_Scalar):
    weighted_mean: Any  # the mean times the precision
    precision: Any

    def basis(self, u: np.ndarray) -> np.ndarray:
        return np.array([u, -(u**2) / 2])

    def plus(self, k: Array | Sequence[Array]) -> "Normal":
        return Normal(self.weighted_mean + k[0], self.precision + k[1])

    def weight_of(self, prior: "Normal") -> Array:
        return (prior.precision / self.precision)[None]

    def is_proper(self) -> Array:
        return jnp.asarray(self.precision > 0)

    def marginals(self) -> list[Marginal]:
        return [Marginal(StandardNormal(), self.weighted_mean / self.precision, 1 / jnp.sqrt(self.precision))]

    def moments(self) -> tuple[Array, Array]:
        return self.mode(), (1 / self.precision)[None]

    def mode(self) -> Array:
        return (self.weighted_mean / self.precision)[None]

    def as_prior(self) -> dist.Distribution:
        return dist.Normal(**self.terms())

    def terms(self) -> dict[str, Array]:
        return {"loc": self.weighted_mean / self.precision, "scale": 1 / jnp.sqrt(self.precision)}


def of_distribution(prior: dist.Distribution) -> Beta | Gamma | Normal | None:
    """The same prior as one of these, or None."""
    if isinstance(prior, dist.Beta):
        return Beta(prior.concentration1, prior.concentration0)
    if isinstance(prior, dist.Gamma | dist.InverseGamma):
        return Gamma(prior.concentration, prior.rate, 1.0 if isinstance(prior, dist.Gamma) else -1.0)
    if isinstance(prior, dist.Exponential):
        return Gamma(jnp.ones_like(prior.rate), prior.rate)
    if isinstance(prior, InverseChi):
        return Gamma(prior.df / 2, prior.sum_squares / 2, -0.5)
    if type(prior) is dist.Normal:
        return Normal(prior.loc / prior.scale**2, 1 / prior.scale**2)
    return None


def uniform_on(support: dist.constraints.Constraint) -> list[Beta | Gamma | Normal]:
    """The uniform prior on a support, as each of these that can express it."""
    if isinstance(support, type(dist.constraints.real)):
        return [Normal(0.0, 0.0)]
    if isinstance(support, type(dist.constraints.unit_interval)):
        return [Beta(1.0, 1.0)]
    if isinstance(support, type(dist.constraints.positive) | type(dist.constraints.nonnegative)):
        return [Gamma(power, 0.0, power) for power in (1.0, -1.0, -0.5)]
    return []
