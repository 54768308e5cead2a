"""Truncated distributions that stay exact far out in a tail.

NumPyro divides by F(high) - F(low), which for a normal rounds to zero 8 sds out with two bounds and 38 with one. Its
log density is then infinite. Here that mass is kept as a logarithm, and is taken in the lower tail, by symmetry.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy import special
from jax.typing import ArrayLike
from numpyro.distributions.util import validate_sample

Thing = TypeVar("Thing")

_FAR = 10.0  # sds, where the normal's tail is still a float32 and its continued fraction needs few levels
_LOG_ROOT_TWO_PI = float(np.log(2 * np.pi) / 2)


def _normal_log_cdf(z: Array) -> Array:
    is_far = z < -_FAR
    near, distance = jnp.where(is_far, 0, z), jnp.where(is_far, -z, _FAR)
    hazard = distance
    for level in range(8, 0, -1):
        hazard = distance + level / hazard
    log_density = jnp.where(is_far, -(distance**2) / 2 - _LOG_ROOT_TWO_PI, 0)
    return log_density + jnp.log(jnp.where(is_far, 1 / hazard, special.erfc(-near / 2**0.5) / 2))


def _normal_quantile(log_level: Array) -> Array:
    is_far = (log_level < -(_FAR**2) / 2) & (log_level > -jnp.inf)
    target = jnp.where(is_far, log_level, -(_FAR**2))
    z = -jnp.sqrt(-2 * target - jnp.log(-2 * target) - 2 * _LOG_ROOT_TWO_PI)
    for _ in range(3):  # Newton's steps, with the start of that continued fraction as the slope
        z += (_normal_log_cdf(z) - target) / (z + 1 / z)
    return jnp.where(is_far, z, special.ndtri(jnp.exp(jnp.where(is_far, -1, log_level))))


def _laplace_log_cdf(z: Array) -> Array:
    return jnp.where(z < 0, z - jnp.log(2.0), jnp.log1p(-jnp.exp(-jnp.abs(z)) / 2))


def _laplace_quantile(log_level: Array) -> Array:
    below = log_level + jnp.log(2.0)
    return jnp.where(below < 0, below, -jnp.log(-2 * jnp.expm1(log_level)))


class _Standard(NamedTuple):
    log_cdf: Callable[[Array], Array]
    quantile: Callable[[Array], Array]  # of the logarithm of a level


# The other bases that NumPyro truncates are left as they are.
_STANDARD: dict[type, _Standard] = {
    dist.Normal: _Standard(_normal_log_cdf, _normal_quantile),
    dist.Laplace: _Standard(_laplace_log_cdf, _laplace_quantile),
    dist.Logistic: _Standard(jax.nn.log_sigmoid, lambda log_level: log_level - jnp.log(-jnp.expm1(log_level))),
}


class _InLogs(dist.Distribution):
    """Overrides the methods of a truncated distribution that need its mass."""

    base_dist: dist.Normal | dist.Laplace | dist.Logistic

    @property
    def _bounds(self) -> tuple[ArrayLike | None, ArrayLike | None]:
        return getattr(self, "low", None), getattr(self, "high", None)

    def _log_tail(self, x: ArrayLike, side: ArrayLike) -> Array:
        """The base's log mass below x where `side` is 1, and above x where it is -1."""
        base, is_endless = self.base_dist, jnp.isinf(x)
        z = side * (jnp.where(is_endless, 0, x) - base.loc) / base.scale  # an infinite z would make gradients NaN
        return jnp.where(
            is_endless, jnp.where(jnp.multiply(side, x) > 0, 0, -jnp.inf), _STANDARD[type(base)].log_cdf(z)
        )

    def _log_mass(self, low: ArrayLike | None, high: ArrayLike | None) -> Array:
        if low is None or high is None:
            return self._log_tail(*((low, -1) if high is None else (high, 1)))  # type: ignore[arg-type]
        side = jnp.where(low > self.base_dist.loc, -1, 1)
        tails = self._log_tail(low, side), self._log_tail(high, side)
        return jnp.maximum(*tails) + jnp.log(-jnp.expm1(-jnp.abs(tails[0] - tails[1])))

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        return self.base_dist.log_prob(value) - self._log_mass(*self._bounds)

    def cdf(self, value: ArrayLike) -> Array:
        low, high = self._bounds
        below = jnp.exp(self._log_mass(low, jnp.clip(value, low, high)) - self._log_mass(low, high))
        return below if low is None else jnp.where(jnp.less_equal(value, low), 0, below)

    def icdf(self, q: ArrayLike) -> Array:
        base, (low, high) = self.base_dist, self._bounds
        low, high = -jnp.inf if low is None else low, jnp.inf if high is None else high
        side = jnp.where(low > base.loc, -1, 1)
        at_low, at_high, q = self._log_tail(low, side), self._log_tail(high, side), jnp.asarray(q)
        log_level = jnp.logaddexp(jnp.log1p(-q) + at_low, jnp.log(q) + at_high)
        return base.loc + side * base.scale * _STANDARD[type(base)].quantile(log_level)


class LeftTruncated(_InLogs, dist.LeftTruncatedDistribution):
    pass


class RightTruncated(_InLogs, dist.RightTruncatedDistribution):
    pass


class TwoSidedTruncated(_InLogs, dist.TwoSidedTruncatedDistribution):
    pass


_EXACT: dict[type, type] = {kind.__bases__[1]: kind for kind in (LeftTruncated, RightTruncated, TwoSidedTruncated)}


def with_exact_tails(thing: Thing) -> Thing:
    """A distribution with its truncated parts replaced, at any depth. Where it has none, it is the same object."""
    if type(thing) in (list, tuple):
        items = [with_exact_tails(item) for item in thing]  # type: ignore[attr-defined]
        is_same = all(new is old for new, old in zip(items, thing, strict=True))  # type: ignore[call-overload]
        return thing if is_same else type(thing)(items)  # type: ignore[call-arg]
    if not isinstance(thing, dist.Distribution):
        return thing
    parts, kind = {name: with_exact_tails(part) for name, part in vars(thing).items()}, type(thing)
    if kind in _EXACT and type(parts["base_dist"]) in _STANDARD:
        kind = _EXACT[kind]
    elif all(parts[name] is part for name, part in vars(thing).items()):
        return thing
    copy = object.__new__(kind)
    vars(copy).update(parts)
    return copy
