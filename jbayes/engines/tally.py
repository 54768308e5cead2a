"""Summaries of a posterior that is known by many points, whether weighted or drawn."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import host
from jbayes.engines.contract import level_error, quantiles_from_marginal_scale, unless_far
from jbayes.model.density import Density
from jbayes.numerics.histogram import Histogram
from jbayes.numerics.trees import take


class Tally(NamedTuple):
    """For each element, a histogram on its marginal scale."""

    histograms: Histogram
    effective_count: Float[Array, ""]  # how many independent draws the points are worth

    def quantiles(self, density: Density, levels: Array, cdf_error: Array | float = 0.0) -> tuple[Array, Array]:
        """The quantiles, and how far an error in the CDF moves each. That is far in a gap between two modes."""

        def solve(levels: Array) -> tuple[Array, Array]:
            shift = lax.stop_gradient(cdf_error + jnp.zeros_like(levels))
            shift = jnp.where(density.space.reversed[:, None], shift[:, ::-1], shift)
            three = jnp.concatenate([levels, levels - shift, levels + shift], axis=1)
            centre, low, high = jnp.split(host.vmap(Histogram.quantiles)(self.histograms, three), 3, axis=1)
            return centre, jnp.maximum(high - centre, centre - low)

        return quantiles_from_marginal_scale(density.space, solve, levels)

    def quantiles_and_errors(self, density: Density, levels: Array, margin: float) -> tuple[Array, Array]:
        """As `Law.quantiles`. The errors are `margin` standard errors."""
        found, cdf_error = self.quantiles(density, levels)[0], jnp.sqrt(levels * (1 - levels) / self.effective_count)
        return found, jnp.broadcast_to(unless_far(level_error(margin * cdf_error, levels), levels), found.shape)

    def pdf(self, element: int, x: Array) -> Array:
        return take(self.histograms, element).pdf(x, self.effective_count)
