"""Smooth distributions from the nodes of a grid.

A node stands for a normal with its own variance, which may be zero. Where that is narrow beside the step to the next
node, the sum over nodes would be a staircase. So each node is widened by a variance h², and the widening is taken back
by the series N(s² − h²) = Σₖ (−h²/2)ᵏ/k! · N⁽²ᵏ⁾(s²), to k = 3. That last term also measures the error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.gradients import tangent_of
from jbayes.numerics.roots import increasing_root

_PEAK = 0.3989422804014327  # 1/√(2π)


class Kernels(NamedTuple):
    """A row a distribution and a column a node. The functions take a row of points for each distribution."""

    weight: Array  # one row for all, which sums to one
    centre: Array
    inverse_width: Array  # 1/s
    widened: Array | float  # h²/s²

    @classmethod
    def at_least(cls, width: Array, weight: Array, centre: Array, variance: Array | None) -> "Kernels":
        """Nodes of the given variance, widened to `width` where they are narrower."""
        width = jnp.maximum(lax.stop_gradient(width), jnp.finfo(centre.dtype).tiny ** 0.25)
        if variance is None:
            return cls(weight, centre, 1 / width, 1.0)
        inverse = lax.rsqrt(jnp.maximum(variance, width**2))
        return cls(weight, centre, inverse, 1 - variance * inverse**2)

    def _terms(self, x: Array) -> tuple[Array, Array, Array | float]:
        z = jnp.clip((x[..., None] - self.centre[:, None]) * self.inverse_width[:, None], -12, 12)
        return (
            z,
            _PEAK * jnp.exp(-z * z / 2),
            self.widened if isinstance(self.widened, float) else self.widened[:, None],
        )

    def pdf(self, x: Array) -> Array:
        z, bell, r = self._terms(x)
        s = z * z
        series = 1 - r / 2 * (s - 1 - r / 4 * ((s - 6) * s + 3 - r / 6 * (((s - 15) * s + 45) * s - 15)))
        return jnp.sum(self.weight * self.inverse_width[:, None] * bell * series, axis=-1)

    def cdf(self, x: Array) -> Array:
        z, bell, r = self._terms(x)
        # Abramowitz and Stegun 26.2.17, good to 8e-8. It shares the series' exp; XLA's erf takes 6 times as long.
        t = 1 / (1 + 0.2316419 * jnp.abs(z))
        tail = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
        s = z * z
        series = jnp.where(z < 0, tail, -tail) + r * z / 2 * (1 - r / 4 * (s - 3 - r / 6 * ((s - 10) * s + 15)))
        return jnp.sum(self.weight * (jnp.where(z < 0, 0, 1) + bell * series), axis=-1)

    def last_term(self, x: Array) -> Array:
        z, bell, r = self._terms(x)
        return jnp.sum(self.weight * bell * (r**3 / 48 * z * ((z * z - 10) * z * z + 15)), axis=-1)

    def shape(self) -> Array:
        """Rows of the mean, sd and skewness, and a typical width of a kernel."""
        mean = jnp.sum(self.weight * self.centre, axis=-1)
        offset, variance = self.centre - mean[:, None], (1 - self.widened) / self.inverse_width**2
        sd = jnp.sqrt(jnp.sum(self.weight * (offset**2 + variance), axis=-1))
        third = jnp.sum(self.weight * offset * (offset**2 + 3 * variance), axis=-1)
        return jnp.stack([mean, sd, third / sd**3, 1 / jnp.sum(self.weight * self.inverse_width, axis=-1)])


def quantiles(groups: Sequence[Kernels], levels: Array) -> tuple[Array, Array]:
    """The quantiles of the rows of all the groups, and how far each may be off. `levels` has a row for each."""
    splits = np.cumsum([len(group.centre) for group in groups])[:-1]

    def across(method: str, x: Array) -> Array:
        return jnp.concatenate([getattr(g, method)(part) for g, part in zip(groups, jnp.split(x, splits), strict=True)])

    def logit(p: Array) -> Array:
        return jnp.log(p / (1 - p))

    mean, sd, skew, width = jnp.concatenate([group.shape() for group in groups], axis=1)[..., None]
    z = 4.91 * (levels**0.14 - (1 - levels) ** 0.14)  # Tukey's lambda distribution, close to the normal
    guess = mean + sd * (z + jnp.clip(skew, -1.5, 1.5) * (z * z - 1) / 6)
    bend = levels * (1 - levels)
    # A heavy tail inflates the sd, so the precision sought goes by the kernels' own widths too.
    root, slope = increasing_root(
        lambda x: logit(jnp.clip(across("cdf", x), 0, 1)) - logit(levels),
        guess,
        _PEAK * jnp.exp(-z * z / 2) / (bend * sd),
        0.02 * jnp.minimum(sd, 3 * width),
    )
    pdf = jnp.maximum(slope * bend, 1e-6 / sd)
    moved = tangent_of((levels - across("cdf", root)) / lax.stop_gradient(jnp.maximum(across("pdf", root), 1e-6 / sd)))
    return root + moved, lax.stop_gradient((1.5 * jnp.abs(across("last_term", root)) + 1e-7) / pdf)
