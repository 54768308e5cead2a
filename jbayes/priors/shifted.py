"""Gamma and beta distributions, moved onto any half-line or interval.

NumPyro's affine transform would do, but under `jit` it cannot tell which way a half-line points.
"""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import constraints


class _Moved(dist.Distribution):
    """origin + width·x, for a standard x."""

    def _parts(self) -> tuple[dist.Distribution, Array | float, Array | float]:
        """The standard distribution, the origin and the width."""
        raise NotImplementedError

    def _keep(self, **arguments: ArrayLike) -> None:
        self.__dict__.update(arguments)
        super().__init__(jnp.broadcast_shapes(*map(jnp.shape, arguments.values())))

    def log_prob(self, value: Array) -> Array:
        standard, origin, width = self._parts()
        inside = self.support(value)  # type: ignore[misc]
        x = jnp.where(inside, (value - origin) / width, 0.5)
        # Close to a bound that is not zero, rounding puts x on it.
        x = jnp.clip(
            x, jnp.finfo(x.dtype).tiny, 1 - jnp.finfo(x.dtype).eps if isinstance(standard, dist.Beta) else None
        )
        return jnp.where(inside, standard.log_prob(x) - jnp.log(jnp.abs(width)), -jnp.inf)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        standard, origin, width = self._parts()
        return origin + width * standard.expand(self.batch_shape).sample(key, sample_shape)

    def cdf(self, value: Array) -> Array:
        standard, origin, width = self._parts()
        below = standard.cdf(jnp.clip((value - origin) / width, 0, 1 if isinstance(standard, dist.Beta) else None))
        return jnp.where(width > 0, below, 1 - below)

    @property
    def mean(self) -> Array:
        standard, origin, width = self._parts()
        return origin + width * standard.mean

    @property
    def variance(self) -> Array:
        standard, _, width = self._parts()
        return width**2 * standard.variance


class GammaAbove(_Moved):
    """low + Gamma(concentration, rate)."""

    arg_constraints = {**dist.Gamma.arg_constraints, "low": constraints.real}  # noqa: RUF012

    def __init__(self, concentration: ArrayLike, rate: ArrayLike, low: ArrayLike) -> None:
        self._keep(concentration=concentration, rate=rate, low=low)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than(self.low)

    def _parts(self) -> tuple[dist.Distribution, Array | float, Array | float]:
        return dist.Gamma(self.concentration, self.rate), self.low, 1.0


class GammaBelow(_Moved):
    """high − Gamma(concentration, rate)."""

    arg_constraints = {**dist.Gamma.arg_constraints, "high": constraints.real}  # noqa: RUF012

    def __init__(self, concentration: ArrayLike, rate: ArrayLike, high: ArrayLike) -> None:
        self._keep(concentration=concentration, rate=rate, high=high)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.less_than(self.high)

    def _parts(self) -> tuple[dist.Distribution, Array | float, Array | float]:
        return dist.Gamma(self.concentration, self.rate), self.high, -1.0


class BetaBetween(_Moved):
    """low + (high − low)·Beta(concentration1, concentration0)."""

    arg_constraints = {**dist.Beta.arg_constraints, "low": constraints.real, "high": constraints.real}  # noqa: RUF012

    def __init__(self, concentration1: ArrayLike, concentration0: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        self._keep(concentration1=concentration1, concentration0=concentration0, low=low, high=high)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    def _parts(self) -> tuple[dist.Distribution, Array | float, Array | float]:
        return dist.Beta(self.concentration1, self.concentration0), self.low, self.high - self.low
