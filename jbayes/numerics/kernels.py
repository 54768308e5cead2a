"""Smooth distributions from the nodes of a grid.

A node stands for a normal with its own variance, which may be zero. Where that is narrow beside the step to the next
node, the sum over nodes would be a staircase. So each node is widened by a variance h², and the widening is then taken
back to first order: N(s² − h²) ≈ N(s²) − (h²/2)·N''(s²). What remains is of order h⁴, and the next term measures it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jbayes.numerics.roots import increasing_root

_PEAK = 0.3989422804014327  # 1/√(2π)


class Kernels(NamedTuple):
    weight: Array  # sums to one
    centre: Array
    inverse_width: Array  # 1/s
    widened: Array  # h²/s²

    @classmethod
    def at_least(cls, width: Array, weight: Array, centre: Array, variance: Array) -> "Kernels":
        """Nodes of the given variance, widened to `width` where they are narrower."""
        square = jnp.maximum(jnp.maximum(variance, width**2), jnp.finfo(centre.dtype).tiny ** 0.5)
        return cls(weight, centre, lax.rsqrt(square), 1 - variance / square)

    def _standardise(self, x: Array) -> tuple[Array, Array]:
        z = jnp.clip((x[..., None] - self.centre) * self.inverse_width, -12, 12)
        return z, _PEAK * jnp.exp(-z * z / 2)

    def pdf(self, x: Array) -> Array:
        z, bell = self._standardise(x)
        return jnp.sum(self.weight * self.inverse_width * bell * (1 + self.widened / 2 * (1 - z * z)), axis=-1)

    def cdf(self, x: Array) -> Array:
        z, bell = self._standardise(x)
        # Abramowitz and Stegun 26.2.17, good to 8e-8. It shares the density's exp, and XLA's erf takes six times as long.
        t = 1 / (1 + 0.2316419 * jnp.abs(z))
        tail = bell * t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
        return jnp.sum(self.weight * (jnp.where(z < 0, tail, 1 - tail) + self.widened / 2 * z * bell), axis=-1)

    def quantiles(self, levels: Array) -> tuple[Array, Array]:
        """The quantiles, and how far each may be off."""
        mean = jnp.sum(self.weight * self.centre)
        offset, variance = self.centre - mean, (1 - self.widened) / self.inverse_width**2
        sd = jnp.sqrt(jnp.sum(self.weight * (offset**2 + variance)))
        skew = jnp.clip(jnp.sum(self.weight * offset * (offset**2 + 3 * variance)) / sd**3, -1.5, 1.5)
        z = ndtri(levels)
        guess = mean + sd * (z + skew * (z * z - 1) / 6)
        # A heavy tail inflates the sd, so the precision sought goes by the kernels' own widths too.
        precision = 0.03 * jnp.minimum(sd, 2 / jnp.sum(self.weight * self.inverse_width))
        root = increasing_root(lambda x: (self.cdf(x) - levels, self.pdf(x)), guess, sd, precision)
        z, bell = self._standardise(root)
        next_term = jnp.sum(self.weight * self.widened**2 / 8 * (z**3 - 3 * z) * bell, axis=-1)
        slope = jnp.maximum(lax.stop_gradient(self.pdf(root)), 1e-6 / lax.stop_gradient(sd))
        # One more Newton step, through which the gradient is the implicit one.
        step = (self.cdf(root) - levels) / slope
        limited = step + lax.stop_gradient(jnp.clip(step, -precision, precision) - step)
        return root - limited, jnp.abs(next_term) / slope + jnp.abs(step - limited)
