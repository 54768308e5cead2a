"""A smooth distribution from weighted points, by the Fourier series of its density in θ = 2·atan(z).

With c = Σ w·cos kθ and s = Σ w·sin kθ, its CDF is (θ + π)/2π + Σₖ (c·sin kθ − s·(cos kθ − cos kπ))/kπ. Every term is
a smooth function of the points, which Sobol points integrate far better than the steps of a histogram. The series is
short, so it suits only a marginal with one broad peak. Its last terms show when it does not.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes._jax import loops

ORDER = 12
_ORDERS = np.arange(1.0, ORDER + 1)
_FARTHEST = 1e6  # in z
_TABLE = np.linspace(-np.pi, np.pi, 33)  # of angles, from which a quantile is polished
_POLISHES = 2


def terms(z: Array, weight: Array) -> list[Array]:
    """w·cos kθ and w·sin kθ for each k, on a first axis of two. Summed over the points, they make a `Series`."""
    z = jnp.clip(z, -_FARTHEST, _FARTHEST)
    inverse = 2 / (1 + z * z)
    cosine, sine = lax.optimization_barrier((inverse - 1, z * inverse))
    found = [jnp.stack([weight + 0 * z, 0 * z]), weight * jnp.stack([cosine, sine])]
    for _ in range(ORDER - 1):
        found.append(lax.optimization_barrier(2 * cosine * found[-1] - found[-2]))
    return found[1:]


class Series(NamedTuple):
    """Of one distribution, whose weights sum to one."""

    coefficients: Array  # by order, then cosine and sine

    def angles(self, levels: Array) -> Array:
        """The quantiles of θ."""
        table = lax.cummax(self.cdf(_TABLE))
        cell = jnp.clip(jnp.sum(table < levels[:, None], axis=1), 1, len(_TABLE) - 1)
        low, high, width = table[cell - 1], table[cell], _TABLE[1] - _TABLE[0]
        first = _TABLE[0] + width * (cell - 1 + (levels - low) / (high - low))

        def polish(_: Array, angle: Array) -> Array:
            return angle - jnp.clip((self.cdf(angle) - levels) / self.pdf(angle), -width / 2, width / 2)

        return loops.fori_loop(0, _POLISHES, polish, first)

    def cdf(self, angles: Array | np.ndarray) -> Array:
        return (angles + np.pi) / (2 * np.pi) + jnp.sum(self.coefficients[..., None] * steps(angles), axis=(0, 1))

    def pdf(self, angles: Array) -> Array:
        turns = _ORDERS[:, None] * angles
        waves = jnp.stack([jnp.cos(turns), jnp.sin(turns)], axis=1)
        return (0.5 + jnp.sum(self.coefficients[..., None] * waves, axis=(0, 1))) / np.pi

    @property
    def truncation(self) -> Array:
        """About what the terms that are left out add to the CDF."""
        return jnp.sqrt(jnp.sum(self.coefficients[-2:] ** 2, axis=1)).mean() / (ORDER * np.pi)


def steps(angles: Array | np.ndarray) -> Array:
    """What each coefficient adds to the CDF at each angle."""
    turns, at_end = _ORDERS[:, None] * angles, (-1) ** _ORDERS[:, None]
    return jnp.stack([jnp.sin(turns), at_end - jnp.cos(turns)], axis=1) / (np.pi * _ORDERS[:, None, None])
