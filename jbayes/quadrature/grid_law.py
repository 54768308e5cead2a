"""Summaries of a posterior on a grid, and how far they may be off."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.density import Density
from jbayes.density.space import labels
from jbayes.exploration import Findings
from jbayes.numerics import linalg, sobol
from jbayes.numerics.kernels import Kernels
from jbayes.numerics.sobol import Noise
from jbayes.quadrature.grid import Grid
from jbayes.solution import (
    LEVELS,
    Outline,
    Report,
    Solution,
    existing_moments,
    quantiles_from_marginal_scale,
    worst_error,
)

# Kernel widths, in steps between nodes. A density shows ripples that a CDF integrates away, so it needs more.
_QUANTILE_WIDTH = 0.6
_DENSITY_WIDTH = 0.9


class GridLaw(NamedTuple):
    grid: Grid
    weight: Array
    marginal: Array
    variance: Array

    @property
    def point_count(self) -> int:
        return 4096 if self.marginal.shape[-2] <= 2 else 8192

    def _kernels(self, centre: Array, variance: Array, width: float, rank: int | None = None) -> Kernels:
        """For a quantity that varies along only the first `rank` axes, the others are summed out."""
        shape = self.grid.shape[:rank]
        weight = self.weight.reshape(*shape, -1).sum(axis=-1)
        centre, variance = (x.reshape(*shape, -1)[..., 0] for x in (centre, variance))
        step = lax.stop_gradient(jnp.stack([_step(centre, axis) for axis in range(len(shape))]).max(axis=0))
        parts = step * width, weight, centre, variance
        return Kernels.at_least(*(jnp.where(weight > 0, x, 0).ravel() for x in parts))

    def _quantiles_and_errors(self, density: Density, levels: Array) -> tuple[Array, Array]:
        space = density.space
        own_axis = {name: k + 1 for k, name in enumerate(labels(space.free_shapes))}
        ranks = [
            own_axis.get(label) if label.split("[")[0] in space.marginal_transforms else None
            for label in labels(space.shapes)
        ]

        def solve(levels: Array) -> tuple[Array, Array]:
            found = {}
            for rank in dict.fromkeys(r if r != space.dimension else None for r in ranks):
                rows = [i for i, r in enumerate(ranks) if (r if r != space.dimension else None) == rank]
                parts = (jnp.stack([x[i] for i in rows]) for x in (self.marginal, self.variance, levels))
                group = jax.vmap(lambda c, v, p, rank=rank: self._kernels(c, v, _QUANTILE_WIDTH, rank).quantiles(p))(
                    *parts
                )
                found |= {i: (group[0][k], group[1][k]) for k, i in enumerate(rows)}
            values, errors = zip(*(found[i] for i in range(len(ranks))), strict=True)
            return jnp.stack(values), jnp.stack(errors)

        return quantiles_from_marginal_scale(space, solve, levels)

    def quantiles(self, density: Density, levels: Array) -> Array:
        return self._quantiles_and_errors(density, levels)[0]

    def marginal_pdf(self, density: Density, name: str, element: Array, x: Array) -> Array:
        kernels = self._kernels(self.marginal[element], self.variance[element], _DENSITY_WIDTH)
        return jnp.maximum(lax.map(kernels.pdf, x, batch_size=16), 0)

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        """Pick a place along each axis in turn by its conditional CDF, then weight by the true density."""
        grid, dimension = self.grid, len(self.grid.shape)
        # Flattened and spread to the neighbours, since a cell may hold mass that its midpoint does not show.
        cube = lax.stop_gradient(self.weight).reshape(grid.shape) ** 0.8
        cube += 0.03 * lax.reduce_window(cube, -jnp.inf, lax.max, (3,) * dimension, (1,) * dimension, "SAME")
        uniform = noise.uniform()
        cell, places, log_proposal = jnp.zeros(noise.count, jnp.int32), [], jnp.zeros(())
        for axis in range(dimension):
            below = jnp.cumsum(cube.reshape(grid.size**axis, grid.size, -1).sum(axis=-1), axis=1)
            below = jnp.pad(below / below[:, -1:], ((0, 0), (1, 0))).ravel()
            first, index = cell * (grid.size + 1), jnp.zeros_like(cell)
            for bit in reversed(range((grid.size - 1).bit_length())):
                trial = jnp.minimum(index + 2**bit, grid.size - 1)
                index = jnp.where(below[first + trial] <= uniform[axis], trial, index)
            low, high = below[first + index], below[first + index + 1]
            places.append(index + (uniform[axis] - low) / (high - low))
            cell, log_proposal = cell * grid.size + index, log_proposal + jnp.log(high - low)
        z, slope = grid.stretch(grid.at(jnp.stack(places)))
        u = grid.centre[:, None] + linalg.product(grid.frame, z)
        parameters, log_density = density.draws(u, noise.normal()[dimension:])
        return parameters, log_density + jnp.log(slope).sum(axis=0) - log_proposal


def _step(centre: Array, axis: int) -> Array:
    """The mean distance to a node's two neighbours along an axis, or to the one that it has."""
    gaps = jnp.abs(jnp.diff(centre, axis=axis))
    before, after = (
        jnp.pad(gaps, [pad if k == axis else (0, 0) for k in range(centre.ndim)], constant_values=jnp.nan)
        for pad in ((1, 0), (0, 1))
    )
    before, after = jnp.where(before < jnp.inf, before, after), jnp.where(after < jnp.inf, after, before)
    return jnp.where(before < jnp.inf, (before + after) / 2, 0)


def solve(density: Density, grid: Grid, findings: Findings, closed: Array | bool, tails_known: bool) -> Solution:
    """`closed` marks the ends of the axes, low and high, that lie on a bound of the prior's support."""
    found = grid.evaluate(density)
    mean, sd, first, second = found.standardised()
    law = GridLaw(grid, found.weight, found.nodes.marginal, found.nodes.variance)
    quantiles, quantile_errors = law._quantiles_and_errors(density, jnp.array(LEVELS))

    centre, covariance = grid.moments(found.weight, grid.stretch(grid.t)[0])
    frame = linalg.product(grid.frame, linalg.cholesky(covariance))
    outline = Outline(grid.centre + linalg.product(grid.frame, centre), frame)
    evaluations = findings.evaluations + found.weight.size
    report = Report(
        *existing_moments(mean, sd, findings.moments), quantiles, found.log_evidence, mean, findings.status, evaluations
    )

    moments = jnp.concatenate([jnp.array([True]), findings.moments >= 1, findings.moments >= 2])
    parts = jnp.where(moments[:, None], jnp.concatenate([found.weight[None], first, second]), 0)
    of_mass, of_first, of_second, unbounded = _rule_errors(grid, parts, closed)
    spread = (quantiles[:, 2:] - quantiles[:, :1]) / 3.29
    errors = sd * of_first, sd * of_second, quantile_errors + 2 * of_mass * spread
    error = worst_error(report, errors)
    if len(findings.modes.height) > 1:
        unseen = ~jax.vmap(grid.resolves)(findings.modes.position, findings.modes.frame)
        error += findings.missed(unseen, *outline)
    error = jnp.where(unbounded & (not tails_known), jnp.inf, error + _rounding(found.log_evidence, grid))
    return Solution(law, report._replace(error=lax.stop_gradient(findings.error(error))), outline)


def _rounding(log_evidence: Array, grid: Grid) -> Array:
    """What floating point adds: noise in the log density, and nodes too close together to tell apart."""
    steps = jnp.max(jnp.abs(grid.centre) / jnp.abs(jnp.diagonal(grid.frame)))
    return 2 * jnp.finfo(grid.centre.dtype).eps * (jnp.abs(log_evidence) + steps)


def _rule_errors(grid: Grid, parts: Array, closed: Array | bool) -> tuple[Array, Array, Array, Array]:
    """Errors in the mass, the means and the sds, from nested rules and from what lies beyond the ends.

    `parts` has each node's part in the mass, then in each mean, then in each variance. Also says if a tail is not falling.
    """
    index = np.indices(grid.shape).reshape(len(grid.shape), -1)
    shells = [index == place for place in (0, grid.size - 1, 1, grid.size - 2)]
    patterns = sobol.constant(np.concatenate([(-1.0) ** index, *shells]).T)
    sums = jnp.matmul(parts, patterns, precision="highest").reshape(len(parts), 5, -1)
    # The alternating sum is half the gap between the two rules that take every other node of an axis.
    nested, outer, inner = sums[:, 0], jnp.abs(sums[:, 1:3]), jnp.abs(sums[:, 3:])
    # Evenly spaced in t, a power-law tail is a geometric series.
    ratio = jnp.where(outer > 0, outer / inner, 0)
    beyond = jnp.where(closed, 0, outer / (1 - jnp.minimum(ratio, 0.95))).sum(axis=(1, 2))
    unbounded = jnp.any((ratio > 0.7) & (outer > 1e-8) & ~jnp.asarray(closed))
    size = len(parts) // 2
    of_first = jnp.abs(nested[1 : size + 1]).max(axis=1) + beyond[1 : size + 1]
    of_second = (jnp.abs(nested[size + 1 :] - nested[0]).max(axis=1) + beyond[size + 1 :]) / 2
    return jnp.abs(nested[0]).max() / 2 + 5 * beyond[0], of_first, of_second, unbounded
