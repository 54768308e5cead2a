"""Find the modes, from starts spread like the prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.density import Density, Space
from jbayes.numerics import linalg, newton, sobol
from jbayes.numerics.newton import Spot

_QUICK_PROBES = 32
_PROBES_A_START = 32


class Modes(NamedTuple):
    spots: Spot  # heaviest first; a repeat of an earlier one has a log mass of -inf
    unsure: Array  # there may be mass that none of them stands for
    evaluations: Array


def prior_points(space: Space, z: np.ndarray) -> Array:
    """Coordinates that are z prior spreads from the centre. A flat prior has no scale, so many are tried."""
    far = sobol.constant(np.sinh(np.clip(2.5 * z, -25, 25)))
    steps = jnp.where((space.vague & ~space.warped)[:, None], far, sobol.constant(z))
    return space.centre[:, None] + space.spread[:, None] * steps


def from_one_start(density: Density) -> Modes:
    """Climb from the best of a few probes, then ask of each probe whether the way to the mode starts uphill.

    A probe in another mode's basin often says no, for two evaluations where a climb of its own would take fifty.
    """
    space, evaluate = density.space, jax.vmap(density, 1)
    z = sobol.normal(_QUICK_PROBES, space.dimension) * np.repeat([1.0, 2.0], _QUICK_PROBES // 2)
    probes = prior_points(space, z)
    heights = evaluate(probes)
    climb = _climb(density, probes[:, jnp.argmax(heights)], 24)
    spot = _resting_place(climb)
    toward = spot.position[:, None] - probes
    outside = jnp.sum(linalg.solve_lower(spot.frame, toward) ** 2, axis=0) > 4
    downhill = outside & (evaluate(probes + 0.05 * toward) < heights)
    evaluations = 2 * _QUICK_PROBES + climb.steps * newton.stencil_size(space.dimension)
    return Modes(jax.tree.map(lambda x: x[None], spot), downhill.any() | ~climb.converged, evaluations)


def from_many_starts(density: Density, count: int, max_steps: int) -> Modes:
    starts, probes = choose_starts(density, count)
    climbs = jax.vmap(lambda start: _climb(density, start, max_steps))(starts)
    spots = jax.vmap(_resting_place)(climbs)
    # A climb that is out of steps while its mass still grows may be on its way to anything.
    running = ~climbs.converged & (
        climbs.end.log_mass > jnp.maximum(climbs.heaviest.log_mass, spots.log_mass.max()) - 3
    )
    evaluations = probes + climbs.steps.sum() * newton.stencil_size(density.space.dimension)
    return Modes(_distinct(spots), running.any(), evaluations)


def choose_starts(density: Density, count: int) -> tuple[Array, int]:
    """The best probe of all, and the better of each pair of others, so that the starts stay apart.

    Wider probes stand in where the data rule out the prior's middle. Also gives the number of probes.
    """
    size = density.space.dimension
    z = sobol.normal(_PROBES_A_START * count, size).reshape(size, _PROBES_A_START, count)
    z[:, :2] *= np.resize([1.5, 1.5, 1.5, 3.0], count)
    z[:, 2:] *= np.resize([0.5, 1.0, 1.0, 2.0, 4.0, 8.0], _PROBES_A_START - 2)[:, None]
    probes = prior_points(density.space, z.reshape(size, -1))
    heights = jax.vmap(density, 1)(probes).reshape(_PROBES_A_START, count)
    pair, group = heights[:2], jnp.where(np.arange(count) == 0, -jnp.inf, heights)
    row = jnp.where(jnp.isfinite(pair.max(axis=0)), pair.argmax(axis=0), group.argmax(axis=0))
    chosen = jnp.where(jnp.isfinite(group.max(axis=0)), row * count + np.arange(count), heights.argmax())
    return probes[:, chosen].T, heights.size


def _climb(density: Density, start: Array, max_steps: int) -> newton.Climb:
    space = density.space
    scale = jnp.where(
        space.vague & ~space.warped, jnp.maximum(jnp.abs(start), 1e-3), jnp.minimum(space.spread, space.widest)
    )
    return newton.climb(density, start, jnp.diag(scale / 2), space.widest, max_steps)


def _resting_place(climb: newton.Climb) -> Spot:
    at_mode = climb.converged & (climb.end.log_mass > climb.heaviest.log_mass - 3)
    return newton.choose(at_mode, climb.end, climb.heaviest)


def _distinct(spots: Spot) -> Spot:
    spots = jax.tree.map(lambda x: x[jnp.argsort(-spots.log_mass)], spots)

    def distances(position: Array, frame: Array) -> Array:
        return jnp.sum(linalg.solve_lower(frame, (spots.position - position).T) ** 2, axis=0)

    apart = jax.vmap(distances)(spots.position, spots.frame)
    repeats = jnp.triu(jnp.maximum(apart, apart.T) < 1, k=1).any(axis=0)
    return spots._replace(log_mass=jnp.where(repeats, -jnp.inf, spots.log_mass))
