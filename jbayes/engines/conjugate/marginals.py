"""The few distributions on the real line that closed forms are made of, and quantiles of their mixtures.

Each has a row for one or more elements. Its functions take points or levels along a last axis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special as jax_special
from jax.scipy import stats

from jbayes.numerics import incomplete, special
from jbayes.numerics.gradients import tangent_of
from jbayes.numerics.roots import increasing_root
from jbayes.numerics.trees import take


class StandardNormal(NamedTuple):
    def cdf(self, z: Array) -> Array:
        return jax_special.ndtr(z)

    def log_pdf(self, z: Array) -> Array:
        return stats.norm.logpdf(z)

    def quantiles(self, levels: Array) -> Array:
        return jax_special.ndtri(levels)

    def outline(self) -> tuple[Array | float, Array | float]:
        """A centre and a spread, which exist for any shape."""
        return 0.0, 1.0


class Student(NamedTuple):
    df: Array

    def cdf(self, z: Array) -> Array:
        return special.student_cdf(self.df, z)

    def log_pdf(self, z: Array) -> Array:
        return (
            special.log_gamma_ratio(self.df / 2)
            + stats.norm.logpdf(0.0)
            - (self.df + 1) / 2 * jnp.log1p(z * z / self.df)
        )

    def quantiles(self, levels: Array) -> Array:
        return special.student_quantile(self.df, levels)

    def outline(self) -> tuple[Array | float, Array | float]:
        return 0.0, 1.0


class LogGamma(NamedTuple):
    shape: Array

    def cdf(self, z: Array) -> Array:
        return special.log_gamma_cdf(self.shape, z)

    def log_pdf(self, z: Array) -> Array:
        return incomplete.log_gamma_pdf(self.shape, jnp.minimum(z, 0.5 * jnp.log(jnp.finfo(z.dtype).max)))

    def quantiles(self, levels: Array) -> Array:
        return special.log_gamma_quantile(self.shape, levels)

    def outline(self) -> tuple[Array | float, Array | float]:
        return jnp.log(self.shape), jnp.sqrt(1 / self.shape + 0.5 / self.shape**2)


class LogitBeta(NamedTuple):
    a: Array
    b: Array

    def cdf(self, z: Array) -> Array:
        return special.logit_beta_cdf(self.a, self.b, z)

    def log_pdf(self, z: Array) -> Array:
        return incomplete.logit_beta_pdf(self.a, self.b, z)

    def quantiles(self, levels: Array) -> Array:
        return special.logit_beta_quantile(self.a, self.b, levels)

    def outline(self) -> tuple[Array | float, Array | float]:
        return jnp.log(self.a / self.b), jnp.sqrt(sum(1 / x + 0.5 / x**2 for x in self))


Standard = StandardNormal | Student | LogGamma | LogitBeta


@jax.tree_util.register_pytree_node_class
class Marginal:
    """loc + scale·z for a standard z or, if `falling`, loc − scale·z."""

    def __init__(
        self, standard: Standard, loc: Array | float = 0.0, scale: Array | float = 1.0, falling: bool = False
    ) -> None:
        self.standard, self.loc, self.scale, self.falling = standard, loc, scale, falling

    @property
    def _loc_and_signed_scale(self) -> tuple[Array, Array]:
        return jnp.reshape(self.loc, (-1, 1)), jnp.reshape(-self.scale if self.falling else self.scale, (-1, 1))

    def cdf(self, x: Array) -> Array:
        loc, scale = self._loc_and_signed_scale
        below = self.standard.cdf((x - loc) / scale)
        return 1 - below if self.falling else below

    def log_pdf(self, x: Array) -> Array:
        loc, scale = self._loc_and_signed_scale
        return self.standard.log_pdf((x - loc) / scale) - jnp.log(jnp.abs(scale))

    def quantiles(self, levels: Array) -> Array:
        loc, scale = self._loc_and_signed_scale
        return loc + scale * self.standard.quantiles(1 - levels if self.falling else levels)

    def outline(self) -> tuple[Array, Array]:
        (loc, scale), (centre, spread) = self._loc_and_signed_scale, self.standard.outline()
        return loc + scale * centre, jnp.abs(scale) * spread

    def tree_flatten(self) -> tuple[tuple[Standard, Array | float, Array | float], bool]:
        return (self.standard, self.loc, self.scale), self.falling

    @classmethod
    def tree_unflatten(cls, falling: bool, parts: tuple[Standard, Array | float, Array | float]) -> "Marginal":
        return cls(*parts, falling)


def mixture_pdf(weights: Array, parts: Marginal, x: Array) -> Array:
    """`parts` has a component on each index of its leaves' first axis."""
    return jnp.sum(weights[:, None, None] * jnp.exp(jax.vmap(lambda part: part.log_pdf(x))(parts)), axis=0)


def mixture_quantiles(weights: Array, parts: Marginal, levels: Array) -> Array:
    if len(weights) == 1:
        return take(parts, 0).quantiles(levels)

    def cdf(x: Array) -> Array:
        return jnp.sum(weights[:, None, None] * jax.vmap(lambda part: part.cdf(x))(parts), axis=0)

    centres, spreads = jax.vmap(Marginal.outline)(parts)
    centre = jnp.sum(weights[:, None, None] * centres, axis=0)
    spread = jnp.sqrt(jnp.sum(weights[:, None, None] * ((centres - centre) ** 2 + spreads**2), axis=0))
    wanted, precision = jax_special.logit(levels), jnp.finfo(centre.dtype).eps ** 0.45 * spreads.min(axis=0)
    root = increasing_root(
        lambda x: jax_special.logit(jnp.clip(cdf(x), 0, 1)) - wanted,
        centre + spread * wanted / 2,
        2 / spread,
        precision,
    )[0]
    return root + tangent_of((levels - cdf(root)) / lax.stop_gradient(mixture_pdf(weights, parts, root)))
