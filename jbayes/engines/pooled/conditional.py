"""A section's posterior and evidence, given one value of the shared parameters.

These are taken at thousands of values, so one real search at a central value *anchors* them all. A grid is then moved
from there by a few Newton steps. Above three dimensions, the anchor's Sobol points are only weighted anew.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jbayes._jax import host
from jbayes._jax.cache import Static, bounded_jit
from jbayes.engines.contract import Engine, Hint
from jbayes.engines.quadrature import MAX_GRID_DIMENSION, Quadrature, grid_error
from jbayes.engines.quadrature.engine import Placement
from jbayes.engines.quadrature.grid import Grid
from jbayes.engines.quadrature.grid_error import Moments
from jbayes.engines.quadrature.grid_law import GridLaw
from jbayes.engines.quadrature.mixture import DF, Mixture
from jbayes.engines.quadrature.smooth_law import SmoothLaw
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.section import Section
from jbayes.model.status import Status
from jbayes.numerics import linalg, newton
from jbayes.numerics.kernels import Kernels
from jbayes.numerics.sobol import Noise

Effort = Literal["near", "wide", "searched"]
EFFORTS: tuple[Effort, ...] = "near", "wide", "searched"

# Nodes on an axis and their reach in sds, in one, two and three dimensions.
_GRIDS = {"near": ((32, 18.0), (24, 13.0), (16, 9.0)), "wide": ((128, 300.0), (56, 60.0), (32, 20.0))}
_POINTS = {"near": 2**11, "wide": 2**13, "searched": 2**15}
_STEPS = {"near": 12, "wide": 60}
_PRECISION = 0.3  # sds
_POINTS_WIDTH = 0.4  # of a point's kernel, in sds
_STANDARD_ERRORS = 1.6  # of independent points, in the error. Sobol points have under half of one, so this is three.
_SD_OF_5_PERCENT = 0.22  # √(0.05 · 0.95), the sd of whether a point lies below the 5% quantile


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CloudLaw(SmoothLaw):
    """Weighted points from a mixture."""

    mixture: Mixture
    weight: Float[Array, " points"]
    marginal: Float[Array, "elements points"]
    variance: Float[Array, "elements points"]

    def kernels(self, density: Density, rows: list[int], width: float) -> Kernels:
        centre, variance = (jnp.stack([x[row] for row in rows]) for x in (self.marginal, self.variance))
        deviation = jnp.sum(self.weight * jnp.abs(centre - jnp.sum(self.weight * centre, 1, keepdims=True)), 1)
        return Kernels.at_least(_POINTS_WIDTH * width * deviation[:, None], self.weight, centre, variance)


class GivenShared(NamedTuple):
    law: GridLaw | CloudLaw
    moments: Moments
    log_evidence: Float[Array, ""]
    evidence_error: Float[Array, ""]  # infinite where the mass may be elsewhere


@dataclass(frozen=True)
class Conditioned(Engine):
    """`place` gives the anchor. With the effort "searched", a grid owes it nothing, and has a search of its own."""

    name: ClassVar[str] = "quadrature"
    suits_accelerator: ClassVar[bool] = True

    effort: Effort = "near"

    def work(self, dimension: int) -> int:
        if dimension > MAX_GRID_DIMENSION:
            return _POINTS[self.effort]
        return Quadrature().work(dimension) if self.effort == "searched" else self._grid(dimension)[0] ** dimension

    def compiled_from(self, dimension: int) -> int:
        return 2**16  # in all of a fit's calls. It is then four times as fast.

    def in_lockstep(self, dimension: int) -> bool:
        return dimension < MAX_GRID_DIMENSION and self.effort != "searched"

    def _grid(self, dimension: int) -> tuple[int, float]:
        return _GRIDS[self.effort][dimension - 1]

    def place(self, density: Density, key: Array | None, hint: Hint) -> Placement:
        engine, model = Quadrature("standard" if self.effort == "searched" else "quick"), density.model
        assert model.known is not None
        return _search(engine, Static(host.is_tracing()), model.given(model.known.values), density.section)

    def solve(self, density: Density, anchor: Placement) -> GivenShared:
        if isinstance(anchor.rule, Mixture):
            found = _on_points(density, anchor.rule, _POINTS[self.effort])
        else:
            found = _on_grid(density, *self._place_grid(density, anchor))
        log_evidence = found.log_evidence - jnp.nan_to_num(density.space.log_prior_mass())
        # Shared values that make a prior invalid are ruled out, as a section's own would be.
        is_valid = jnp.asarray(density.space.valid)
        log_evidence = jnp.where(is_valid & (log_evidence < jnp.inf), log_evidence, -jnp.inf)
        error = jnp.where(found.evidence_error >= 0, found.evidence_error, jnp.inf)
        return found._replace(log_evidence=log_evidence, evidence_error=jnp.where(is_valid, error, 0))

    def _place_grid(self, density: Density, anchor: Placement) -> tuple[Grid, Array]:
        """The grid for these shared values, and whether it is known to stand on the mass."""
        if self.effort == "searched":
            grid, findings = self.place(density, None, Hint())
            assert isinstance(grid, Grid)
            return grid, findings.status == Status.OK
        start, (size, reach) = anchor.findings.best, self._grid(density.space.dimension)
        limits = density.space.widest, _STEPS[self.effort], _PRECISION
        ascent = newton.climb(density, start.position, start.cholesky, *limits)
        return Grid.around(ascent.end.position, ascent.end.cholesky, reach, size), ascent.converged


@bounded_jit
def _search(engine: Quadrature, is_for_host: Static[bool], model: Model, section: Section) -> Placement:
    """Traced once for all the tasks of a fit."""
    return engine.place(Density(model, section), None, Hint())


def _on_grid(density: Density, grid: Grid, is_placed: Array) -> GivenShared:
    def integrate() -> GivenShared:
        found = grid.evaluate(density)
        law = GridLaw(grid, found.weight, found.nodes.marginal, found.nodes.variance)
        moments = grid_error.moments(grid, found, jnp.full(density.space.size, 2), False)
        error = grid_error.of_mass(grid, found.weight) + grid_error.rounding(found.log_evidence, grid)
        error = jnp.where(is_placed, error, jnp.inf)
        return GivenShared(law, moments, found.log_evidence, error)

    return host.sweep(integrate)


def _on_points(density: Density, mixture: Mixture, count: int) -> GivenShared:
    dimension = density.space.dimension
    u = mixture.carry(Noise(count, dimension).student(dimension, DF))
    nodes = density.nodes(u)
    log_weight = nodes.log_density - mixture.prepared().log_pdf(u)
    log_mass = jax.nn.logsumexp(log_weight)
    weight = jnp.exp(log_weight - log_mass)
    values, marginal, variance = (jnp.where(weight > 0, x, 0) for x in nodes[1:])
    mean = jnp.sum(weight * values, axis=1)
    offsets = values - mean[:, None]
    sd = jnp.sqrt(jnp.sum(weight * (offsets**2 + variance), axis=1))

    def error_of(terms: Array) -> Array:
        return _STANDARD_ERRORS * linalg.row_norms(weight * terms)

    of_mean, of_sd = error_of(offsets) / sd, error_of((offsets**2 + variance) / sd[:, None] ** 2 - 1) / 2
    scatter = linalg.row_norms(weight)
    moments = Moments(mean, sd, of_mean, of_sd, _SD_OF_5_PERCENT * scatter, jnp.asarray(False))
    # The same points serve all shared values, so their noise mostly cancels. What tells is a weight that rests on few.
    return GivenShared(CloudLaw(mixture, weight, marginal, variance), moments, log_mass - jnp.log(count), scatter**2)
