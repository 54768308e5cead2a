"""Summaries of a posterior on a grid, and how far they may be off."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import host
from jbayes._jax.fusion import flatten, stack
from jbayes.engines.contract import (
    LEVELS,
    LawNodes,
    Outline,
    Report,
    Solution,
    existing_moments,
    worst_error,
)
from jbayes.engines.quadrature import grid_error
from jbayes.engines.quadrature.grid import Grid
from jbayes.engines.quadrature.smooth_law import QUANTILE_WIDTH, SmoothLaw
from jbayes.engines.search import Findings
from jbayes.model.density import Density, flat_nodes
from jbayes.model.space import Parameters, assemble
from jbayes.numerics import linalg
from jbayes.numerics.kernels import Kernels
from jbayes.numerics.sobol import Noise

DEAD = 1e-14  # a node of less weight may hold anything


def node_kernels(grid: Grid, weight: Array, centre: Array, variance: Array, width: float = QUANTILE_WIDTH) -> Kernels:
    """For quantities that are smooth on the grid, with a row each."""
    cube = centre.reshape(-1, *grid.shape)
    step = reduce(jnp.maximum, [jnp.abs(jnp.asarray(jnp.gradient(cube, axis=k))) for k in range(1, cube.ndim)])
    return Kernels.at_least(flatten(width * step).reshape(centre.shape), weight, centre, variance)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GridLaw(SmoothLaw):
    grid: Grid
    weight: Float[Array, " nodes"]
    marginal: Float[Array, "elements nodes"]
    variance: Float[Array, "elements nodes"]

    @property
    def point_count(self) -> int:
        return 4096 if self.marginal.shape[-2] <= 2 else 8192

    def kernels(self, density: Density, rows: list[int], width: float) -> Kernels:
        """For a coordinate, the axes that it does not vary along are summed out."""
        grid, axis = self.grid, density.space.axes[rows[0]]
        if axis is not None:
            weight = self.weight.reshape(grid.size ** (axis + 1), -1).sum(axis=1)
            return Kernels.at_least(
                flatten(width * grid.step(axis))[None], weight, flatten(grid.coordinate(axis))[None], None
            )
        centre, variance = (stack([x[row] for row in rows]) for x in (self.marginal, self.variance))
        return node_kernels(grid, self.weight, centre, variance, width)

    def outline(self) -> Outline | None:
        return Outline(self.grid.centre, self.grid.cholesky) if self.grid.stretched else None

    def nodes(self, density: Density, probes: Callable[[int], np.ndarray]) -> LawNodes:
        space, axes = density.space, self.grid.coordinates()

        def at_probes(density: Density, u: Array | Sequence[Array]) -> list[Parameters]:
            point = density.point(u)
            moved = (point.conditional.at(jnp.asarray(step)) for step in probes(space.linear_size))
            return [point.parameters | assemble(linear, space.linear_shapes) for linear in moved]

        def stacked(found: list[Parameters]) -> Parameters:
            return jax.tree.map(lambda *each: stack(each), *found)

        points = density.frozen(lambda own: stacked(own.on_tensor(axes, partial(at_probes, own))), len(self.weight))
        if not density.section.differentiable:
            return LawNodes(self.grid, self.weight, points, points)
        live = jnp.where(self.weight > DEAD, flat_nodes(axes), flat_nodes(axes)[:, jnp.argmax(self.weight), None])
        return LawNodes(self.grid, self.weight, points, stacked(host.vmap(partial(at_probes, density), 1)(live)))

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        u, log_proposal = self.propose(noise.uniform(), noise.is_wide)
        parameters, log_density = density.draws(u, noise.normal()[len(u) :])
        return parameters, lax.optimization_barrier(log_density) - log_proposal

    def propose(
        self, uniform: Float[Array, "rows points"], is_wide: bool
    ) -> tuple[Float[Array, "dimension points"], Float[Array, " points"]]:
        """A point for each column, placed along each axis in turn by its conditional CDF, and their log density."""
        grid, dimension = self.grid, len(self.grid.shape)
        # Flattened and spread to the neighbours, since a cell may hold mass that its midpoint does not show.
        cube = lax.stop_gradient(self.weight).reshape(grid.shape) ** 0.8
        cube += 0.03 * lax.reduce_window(cube, -jnp.inf, lax.max, (3,) * dimension, (1,) * dimension, "SAME")
        if is_wide:
            grid, cube = _widened(grid, cube)
        cell, places, chances = jnp.zeros(uniform.shape[1], jnp.int32), [], []
        for axis in range(dimension):
            below = jnp.cumsum(cube.reshape(grid.size**axis, grid.size, -1).sum(axis=-1), axis=1)
            below = jnp.pad(below / below[:, -1:], ((0, 0), (1, 0))).ravel()
            first, index = cell * (grid.size + 1), jnp.zeros_like(cell)
            for bit in reversed(range((grid.size - 1).bit_length())):
                trial = jnp.minimum(index + 2**bit, grid.size - 1)
                index = jnp.where(below[first + trial] <= uniform[axis], trial, index)
            low, high = below[first + index], below[first + index + 1]
            places.append(index + (uniform[axis] - low) / (high - low))
            chances.append(high - low)
            cell = cell * grid.size + index
        z, slope = grid.stretch(grid.at(stack(places)))
        u = grid.centre[:, None] + linalg.product(grid.cholesky, z)
        log_cell = linalg.log_determinant(grid.cholesky) + jnp.log(grid.spacing).sum()
        return u, jnp.log(lax.optimization_barrier(stack(chances) / slope)).sum(axis=0) - log_cell


def _widened(grid: Grid, chances: Array) -> tuple[Grid, Array]:
    """With half the chances much flatter, and with cells out to several times the reach."""
    more = 3 * grid.size // 8 * grid.stretched
    flat = jnp.pad((chances / chances.max() + 1e-14) ** 0.25, more, "edge")
    chances = jnp.pad(chances / chances.sum(), more) + flat / flat.sum()
    margin = more * grid.spacing
    return replace(grid, low=grid.low - margin, high=grid.high + margin, size=grid.size + 2 * more), chances


def solve(density: Density, grid: Grid, findings: Findings, closed: Array | bool) -> Solution:
    """Sum the density on the grid, and add up the errors of the rule, of what it misses and of rounding."""
    found = grid.evaluate(density)
    moments = grid_error.moments(grid, found, findings.moments, closed)
    law = GridLaw(grid, found.weight, found.nodes.marginal, found.nodes.variance)
    quantiles, quantile_errors = law.quantiles_and_misses(density, jnp.array(LEVELS), moments.cdf_error, central=True)
    outline = grid.outline(*grid.spread(found.weight))

    mean, sd = existing_moments(moments.mean, moments.sd, findings.moments)
    evaluations = findings.evaluations + found.weight.size
    report = Report(mean, sd, quantiles, found.log_evidence, mean, findings.status, evaluations)
    error = worst_error(
        report, (moments.sd * moments.mean_error, moments.sd * moments.sd_error, quantile_errors), density.space.fixed
    )
    error += findings.missed(grid.misses, density.space, outline, mean, sd)
    error = jnp.where(
        moments.unbounded & ~findings.tails_known, jnp.inf, error + grid_error.rounding(found.log_evidence, grid)
    )
    return Solution(law, report._replace(error=lax.stop_gradient(findings.error(error))), outline)
