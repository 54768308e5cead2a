"""A posterior that is known by its chains' draws."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jbayes.engines.contract import Law
from jbayes.engines.tally import Tally
from jbayes.model.density import Density
from jbayes.numerics.sobol import Noise


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Draws(Law):
    u: Float[Array, "chains draws dimension"]  # the unconstrained coordinates
    filled: Int[Array, ""]  # how many draws of each chain were made
    tally: Tally

    @property
    def point_count(self) -> int:
        return max(8192, 1 << (self.u.shape[-3] * self.u.shape[-2] - 1).bit_length())

    def quantiles(self, density: Density, levels: Array) -> tuple[Array, Array]:
        return self.tally.quantiles_and_errors(density, levels, margin=2.0)

    def independent_count(self) -> Array:
        return self.tally.effective_count

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        return self.tally.pdf(element, x)

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        """Every draw about equally often, each moved very slightly along the line to another so that none repeats."""
        count, dimension = len(self.u) * self.filled, self.u.shape[-1]
        index = jnp.arange(noise.count) % count if noise.key is None else (noise.uniform()[0] * count).astype(int)
        here, there = (
            self.u[i % len(self.u), i // len(self.u) % self.filled] for i in (index, index + 7 * len(self.u))
        )
        u = here + 0.003 * jnp.cos(jnp.arange(noise.count))[:, None] * (there - here)
        parameters, log_density = density.draws(u.T, noise.normal()[dimension:])
        copies = noise.count // count + (index < noise.count % count) if noise.key is None else 1
        return parameters, jnp.where(jnp.isfinite(log_density), -jnp.log(copies), -jnp.inf)
