"""A posterior that is known by its chains' draws."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.engines.tally import Tally
from jbayes.model.density import Density
from jbayes.numerics.sobol import Noise


class Draws(NamedTuple):
    u: Array  # by chain, draw and coordinate
    filled: Array
    tally: Tally

    @property
    def point_count(self) -> int:
        return max(8192, 1 << (self.u.shape[-3] * self.u.shape[-2] - 1).bit_length())

    def quantiles(self, density: Density, levels: Array) -> Array:
        return self.tally.quantiles(density, levels)[0]

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        return self.tally.pdf(element, x)

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        """Every draw about equally often, each moved a hundredth of the way to another so that none repeats."""
        count, dimension = len(self.u) * self.filled, self.u.shape[-1]
        index = jnp.arange(noise.count) % count if noise.key is None else (noise.uniform()[0] * count).astype(int)
        here, there = (
            self.u[i % len(self.u), i // len(self.u) % self.filled] for i in (index, index + 7 * len(self.u))
        )
        u = here + 0.003 * jnp.cos(jnp.arange(noise.count))[:, None] * (there - here)
        parameters, log_density = density.draws(u.T, noise.normal()[dimension:])
        copies = noise.count // count + (index < noise.count % count) if noise.key is None else 1
        return parameters, jnp.where(jnp.isfinite(log_density), -jnp.log(copies), -jnp.inf)
