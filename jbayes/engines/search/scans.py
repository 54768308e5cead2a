"""Scan the density along each axis, across the prior, for the ripples that Newton's long steps pass over."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax.fusion import constant
from jbayes.model.space import Space

# Nats below the highest points on both sides, from which a dip counts as a valley. It is a normal's fall at one sd, so
# a rule that is laid on either peak spans a shallower one.
_VALLEY_DEPTH = 0.5
_ROUNDING = 1e3  # in eps of the log density; a dip must be this much deeper, so that rounding makes no valleys


def prior_points(space: Space, z: np.ndarray, widening: Array | float = 1.0) -> Array:
    """Coordinates that are z·widening prior spreads from the centre. A flat prior has no scale, so many are tried."""
    far = constant(np.sinh(np.clip(2.5 * z, -25, 25)))
    steps = jnp.where((space.vague & ~space.warped)[:, None], far, constant(z) * widening)
    return space.centre[:, None] + space.spread[:, None] * steps


class Scan(NamedTuple):
    """Points on a line along each axis."""

    through: Float[Array, " dimension"]  # the point where the lines cross
    places: Float[Array, "dimension points"]  # the values that each coordinate takes along its own line

    @classmethod
    def across(cls, space: Space, through: Array, count: int, reach: float, widening: Array | float = 1.0) -> "Scan":
        """`count` points on each axis, out to `reach` prior spreads."""
        return cls(
            through, prior_points(space, np.tile(np.linspace(-reach, reach, count), (len(through), 1)), widening)
        )

    @property
    def points(self) -> Array:
        moving = np.repeat(np.eye(len(self.through), dtype=bool), self.places.shape[1], axis=1)
        return jnp.where(moving, self.places.reshape(1, -1), self.through[:, None])

    def valleys(self, log_densities: Array) -> Array:
        """The greatest number of valleys along any one axis, given the log densities at `points`."""
        log_densities = log_densities.reshape(self.places.shape)
        before, middle, after = _with_neighbours(log_densities)
        rim = jnp.minimum(lax.cummax(log_densities, 1), lax.cummax(log_densities, 1, reverse=True))[:, 1:-1]
        deep = middle < rim - _VALLEY_DEPTH - _ROUNDING * jnp.finfo(rim.dtype).eps * jnp.abs(rim)
        return jnp.sum(deep & (middle < before) & (middle <= after), axis=1).max()

    def peaks(self, log_densities: Array, count: int, spread: Array) -> tuple[Array, Array]:
        """The highest peaks as starts for climbs, with spreads that keep each climb at first on its own peak."""
        before, middle, after = _with_neighbours(log_densities.reshape(self.places.shape))
        tops = jnp.where((middle > before) & (middle >= after), middle, -jnp.inf)
        axis, place = jnp.divmod(lax.top_k(tops.ravel(), count)[1], tops.shape[1])
        moving = (axis[:, None] == np.arange(len(spread))) & jnp.isfinite(tops[axis, place, None])
        low, top, high = (x[axis, place, None] for x in _with_neighbours(self.places))
        return jnp.where(moving, top, self.through), jnp.where(moving, high - low, spread)


def _with_neighbours(rows: Array) -> tuple[Array, Array, Array]:
    return rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
