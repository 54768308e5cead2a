"""Quantiles and densities of a law whose marginals are sums of kernels."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.engines.contract import LEVELS, SDS_IN_90_PERCENT, Law, quantiles_from_marginal_scale, unless_far
from jbayes.model.density import Density
from jbayes.numerics import kernels
from jbayes.numerics.gradients import with_gradient_of
from jbayes.numerics.kernels import Kernels

# Kernel widths, in steps between nodes. A density shows ripples that a CDF integrates away, so it needs more.
QUANTILE_WIDTH = 0.9
_DENSITY_WIDTH = 1.15


class SmoothLaw(Law):
    weight: Array

    def kernels(self, density: Density, rows: list[int], width: float) -> Kernels:
        """For elements of one kind: one that is a coordinate, or all the others."""
        raise NotImplementedError

    def cdf_error(self, density: Density, rows: list[int], x: Array) -> Array | float:
        """What the kernels cannot show, at a row of points for each of those elements."""
        return 0.0

    def quantiles_and_misses(
        self, density: Density, levels: Array, cdf_error: Array | float = 0.0, central: bool = False
    ) -> tuple[Array, Array]:
        """The quantiles, and how far each may be off in its element's own units."""
        axes = density.space.axes
        others = [row for row, axis in enumerate(axes) if axis is None]
        groups = [[row] for row, axis in enumerate(axes) if axis is not None] + [others] * bool(others)
        order = np.concatenate(groups)

        def solve(levels: Array) -> tuple[Array, Array]:
            found, misses, pdf = kernels.quantiles(
                [self.kernels(density, rows, QUANTILE_WIDTH) for rows in groups], levels[order], central
            )
            by_group = zip(groups, jnp.split(found, np.cumsum([len(rows) for rows in groups])[:-1]), strict=True)
            more = jnp.concatenate(
                [jnp.broadcast_to(self.cdf_error(density, rows, x), x.shape) for rows, x in by_group]
            )
            return found[np.argsort(order)], (misses + (cdf_error + more) / pdf)[np.argsort(order)]

        return quantiles_from_marginal_scale(density.space, solve, levels)

    def quantiles(self, density: Density, levels: Array) -> tuple[Array, Array]:
        def solve(density: Density) -> tuple[Array, Array]:
            found, misses = self.quantiles_and_misses(density, jnp.concatenate([levels, jnp.array(LEVELS[::2])]))
            errors = misses[:, :-2] * SDS_IN_90_PERCENT / (found[:, -1:] - found[:, -2:-1])
            return found[:, :-2], lax.stop_gradient(unless_far(jnp.where(misses[:, :-2] == 0, 0, errors), levels))

        if not density.section.differentiable:
            return solve(density)
        return with_gradient_of(solve(density), density.frozen(solve, len(self.weight)))

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        smooth = self.kernels(density, [element], _DENSITY_WIDTH)
        return jnp.maximum(lax.map(lambda at: smooth.pdf(at[None, None])[0, 0], x, batch_size=16), 0)
