"""A smooth distribution from weighted points, by the Fourier series of its density in θ = π·z/√(1 + z²).

With c = Σ w·cos kθ and s = Σ w·sin kθ, its CDF is (θ + π)/2π + Σₖ (c·sin kθ − s·(cos kθ − cos kπ))/kπ. Every term is
a smooth function of the points, which Sobol points integrate far better than the steps of a histogram. The series is
short, so it suits only a marginal with one broad peak. Its last terms show when it does not.
"""

from types import ModuleType
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import loops
from jbayes._jax.fusion import constant
from jbayes._jax.reductions import total

Waves = TypeVar("Waves", Array, np.ndarray)

ORDER = 14
BINS = 128  # of θ. Counting points into bins costs a fifth of what their own waves would.
_ORDERS = np.arange(1.0, ORDER + 1)
_FARTHEST = 100.0  # in z
_TABLE = np.linspace(-np.pi, np.pi, 33)  # of angles, in which a quantile is first bracketed
_NEWTON_STEPS = 2


def angle_of(z: Array) -> tuple[Array, Array]:
    """θ and dθ/dz."""
    shrink = lax.rsqrt(1 + z * z)
    return np.pi * z * shrink, np.pi * shrink**3


def from_angle(angle: Array) -> Array:
    return angle * lax.rsqrt(np.pi**2 - angle**2)


def bin_of(z: Array) -> Array:
    angle = angle_of(jnp.clip(z, -_FARTHEST, _FARTHEST))[0]
    return jnp.clip(((angle + np.pi) * (BINS / 2 / np.pi)).astype(jnp.int32), 0, BINS - 1)


def coefficients(counts: Array) -> Array:
    """The Fourier coefficients from the weights in the bins, on a last axis, corrected for the bins' width."""
    middles = (np.arange(BINS) + 0.5) * 2 * np.pi / BINS - np.pi
    phases, blur = np.outer(middles, _ORDERS), np.sinc(_ORDERS / BINS)
    waves = np.hstack([np.cos(phases) / blur, np.sin(phases) / blur]).T
    return total(counts[..., None, :], constant(waves))


class Series(NamedTuple):
    """Of one distribution, whose weights sum to one."""

    coefficients: Float[Array, " terms"]  # those of the cosines, and then of the sines

    def angles(self, levels: Array) -> Array:
        """The quantiles of θ."""
        phases = np.outer(_ORDERS, _TABLE)
        in_table = jnp.matmul(
            self.coefficients, constant(_integrals(np.cos(phases), np.sin(phases), np)), precision="highest"
        )
        table = in_table + (_TABLE + np.pi) / (2 * np.pi)
        cell = jnp.clip(jnp.sum(table < levels[:, None], axis=1), 1, len(_TABLE) - 1)
        low, high, width = table[cell - 1], table[cell], _TABLE[1] - _TABLE[0]
        first = _TABLE[0] + width * (cell - 1 + jnp.clip((levels - low) / (high - low), 0, 1))

        def newton_step(_: Array, angle: Array) -> Array:
            cdf, pdf, _ = self.at(angle)
            return angle - jnp.clip((cdf - levels) / pdf, -width / 2, width / 2)

        return loops.fori_loop(0, _NEWTON_STEPS, newton_step, first)

    def at(self, angles: Array) -> tuple[Array, Array, Array]:
        """The CDF, the density, and what each coefficient adds to the CDF."""
        phases = (_ORDERS[:, None] * angles).astype(jnp.float32)  # whose sines are far faster
        cosines, sines = jnp.cos(phases).astype(angles.dtype), jnp.sin(phases).astype(angles.dtype)
        integrals, own = _integrals(cosines, sines, jnp), self.coefficients[:, None]
        cdf = (angles + np.pi) / (2 * np.pi) + jnp.sum(own * integrals, axis=0)
        return cdf, (0.5 + jnp.sum(own * jnp.concatenate([cosines, sines]), axis=0)) / np.pi, integrals

    @property
    def truncation(self) -> Array:
        """About what the terms that are left out add to the CDF."""
        cosines, sines = self.coefficients.reshape(2, ORDER)[:, -2:]
        return jnp.sqrt(cosines**2 + sines**2).mean() / (ORDER * np.pi)


def _integrals(cosines: Waves, sines: Waves, xp: ModuleType) -> Waves:
    """The integrals of the waves from −π."""
    orders = _ORDERS[:, None]
    return xp.concatenate([sines / (np.pi * orders), ((-1) ** orders - cosines) / (np.pi * orders)])
