"""Fit a grid to the mass that a coarse pass finds, where the curvature at the mode is a poor guide."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes._jax import host, loops
from jbayes.engines.quadrature.grid import STRETCH, Grid
from jbayes.engines.search import Findings
from jbayes.model.density import Density
from jbayes.model.status import Status
from jbayes.numerics.newton import Laplace
from jbayes.numerics.trees import choose

_ROUNDS = 14
_FIRST_REACH = 16  # sds
# A grid is steady once the mean of t is this near zero, and the root of its covariance this near a standard normal's.
_STEADY_MEAN, _STEADY_ROOT = 0.3, 0.2
_NEGLIGIBLE = 1e-7  # the share of the mass and the moments below which a slice is left off the grid
_LONGEST = 20 * STRETCH  # in t, which is 5e8 sds


def adapt(density: Density, findings: Findings, pilot_size: int) -> tuple[Grid, Array]:
    """Move and scale the grid until it is steady, then end each axis where nothing more counts.

    Moments are taken in t, where they exist however heavy the tails. Also gives the number of evaluations.
    """

    def improve(state: tuple[Grid, Array, Array]) -> tuple[Grid, Array, Array]:
        grid, _, rounds = state
        found = grid.evaluate(density)
        mean, root = grid.spread(found.weight)
        moved = replace(grid, **grid.outline(mean, root)._asdict())
        steady = (jnp.abs(mean).max() < _STEADY_MEAN) & (jnp.abs(root - np.eye(len(mean))).max() < _STEADY_ROOT)
        steady |= (rounds >= _ROUNDS // 2) | ~jnp.isfinite(moved.cholesky.sum())

        square = (found.nodes.values - found.middle[:, None]) ** 2 + found.nodes.variance
        moments = findings.moments[:, None]
        parts = found.weight * jnp.where(moments == 2, square, jnp.where(moments == 1, jnp.sqrt(square), 0))
        shares = jnp.nan_to_num(parts / parts.sum(axis=1, keepdims=True))
        low, high, open_ended = _ends(grid, found.weight + shares.sum(axis=0))
        grid = _reaching(choose(steady, replace(grid, low=low, high=high), moved), findings.outposts)
        return grid, steady & ~open_ended, rounds + 1

    def unfinished(state: tuple[Grid, Array, Array]) -> Array:
        _, is_done, rounds = state
        return ~is_done & (rounds < _ROUNDS)

    best = findings.best
    first = _reaching(Grid.around(best.position, best.cholesky, _FIRST_REACH, pilot_size), findings.outposts)
    state = first, findings.status != Status.OK, jnp.asarray(0)
    grid, _, rounds = loops.while_loop(
        unfinished, lambda state: host.sweep(lambda: lax.stop_gradient(improve(state))), state
    )
    return grid, rounds * pilot_size ** len(best.position)


def _reaching(grid: Grid, outposts: Laplace) -> Grid:
    """With its ends beyond the outposts, which a valley may cut off from what the grid has seen."""
    z = jnp.where(jnp.isfinite(outposts.log_mass), grid.standardise(outposts.position), 0)
    t = jnp.clip(STRETCH * jnp.arcsinh(1.5 * z / STRETCH), -_LONGEST, _LONGEST)
    return replace(grid, low=jnp.fmin(grid.low, t.min(axis=1)), high=jnp.fmax(grid.high, t.max(axis=1)))


def _ends(grid: Grid, importance: Array) -> tuple[Array, Array, Array]:
    """New low and high ends, and whether any is still open.

    An end goes just past the last slice that counts. Where that is the outermost, the end is open and moves well out.
    """
    cube, dimension = importance.reshape(grid.shape), len(grid.shape)
    counts = jnp.stack([cube.sum(tuple(j for j in range(dimension) if j != k)) for k in range(dimension)]) > _NEGLIGIBLE
    margin = 2 * STRETCH
    low = jnp.where(counts[:, 0], grid.low - margin, grid.low + (counts.argmax(axis=1) - 1) * grid.spacing)
    high = jnp.where(counts[:, -1], grid.high + margin, grid.high - (counts[:, ::-1].argmax(axis=1) - 1) * grid.spacing)
    open_ended = jnp.any(counts[:, 0] & (grid.low > -_LONGEST) | counts[:, -1] & (grid.high < _LONGEST))
    return jnp.maximum(low, -_LONGEST), jnp.minimum(high, _LONGEST), open_ended
