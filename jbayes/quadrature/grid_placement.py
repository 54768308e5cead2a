"""Fit a grid to the mass that a coarse pass finds, where the curvature at the mode is a poor guide."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.density import Density
from jbayes.exploration import Findings
from jbayes.numerics import linalg, newton
from jbayes.quadrature.grid import STRETCH, Grid

_ROUNDS = 14
_SD_IN_T = 0.88  # of a standard normal
_NEGLIGIBLE = 1e-7
_LONGEST = 30.0  # in t, which is 4e8 sds


def adapt(density: Density, findings: Findings, pilot_size: int) -> tuple[Grid, Array]:
    """Move and scale the grid until it is steady, then end each axis where nothing more counts.

    Moments are taken in t, where they exist however heavy the tails. Also gives the number of evaluations.
    """

    def improve(state: tuple[Grid, Array, Array]) -> tuple[Grid, Array, Array]:
        grid, _, rounds = state
        found = grid.evaluate(density)
        mean, covariance = grid.moments(found.weight, grid.t)
        root = linalg.cholesky(covariance + jnp.diag(grid.spacing**2 / 12)) / _SD_IN_T
        shift, slope = grid.stretch(mean)
        moved = replace(
            grid, centre=grid.centre + linalg.product(grid.frame, shift), frame=linalg.product(grid.frame * slope, root)
        )
        steady = (jnp.abs(mean).max() < 0.3) & (jnp.abs(root - np.eye(len(mean))).max() < 0.2)
        steady |= (rounds >= _ROUNDS // 2) | ~jnp.isfinite(moved.frame.sum())

        _, _, first, second = found.standardised()
        moments = findings.moments[:, None]
        spread = jnp.abs(first) / jnp.abs(first).sum(axis=1, keepdims=True)
        parts = jnp.where(moments == 2, second, jnp.where(moments == 1, spread, 0))
        low, high, open_ended = _ends(grid, found.weight + jnp.nan_to_num(parts, nan=0).sum(axis=0))
        grid = newton.choose(steady, replace(grid, low=low, high=high), moved)
        return grid, steady & ~open_ended, rounds + 1

    best = findings.best
    state = Grid.around(best.position, best.frame, 16, pilot_size), findings.status != 0, jnp.asarray(0)
    grid, _, rounds = lax.while_loop(lambda s: ~s[1] & (s[2] < _ROUNDS), lambda s: lax.stop_gradient(improve(s)), state)
    return grid, rounds * pilot_size ** len(best.position)


def _ends(grid: Grid, importance: Array) -> tuple[Array, Array, Array]:
    """Ends just past the last slices that count, or well past where those are the outermost."""
    cube, dimension = importance.reshape(grid.shape), len(grid.shape)
    counts = jnp.stack([cube.sum(tuple(j for j in range(dimension) if j != k)) for k in range(dimension)]) > _NEGLIGIBLE
    margin = 2 * STRETCH
    low = jnp.where(counts[:, 0], grid.low - margin, grid.low + (counts.argmax(axis=1) - 1) * grid.spacing)
    high = jnp.where(counts[:, -1], grid.high + margin, grid.high - (counts[:, ::-1].argmax(axis=1) - 1) * grid.spacing)
    open_ended = jnp.any(counts[:, 0] & (grid.low > -_LONGEST) | counts[:, -1] & (grid.high < _LONGEST))
    return jnp.maximum(low, -_LONGEST), jnp.minimum(high, _LONGEST), open_ended
