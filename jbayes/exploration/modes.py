"""Find the modes, from starts spread like the prior."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.density import Density, Space
from jbayes.exploration.scans import Scan, prior_points
from jbayes.numerics import linalg, loops, newton, sobol
from jbayes.numerics.newton import Spot
from jbayes.numerics.trees import choose, take

MOST_STARTS = 128
_QUICK_PROBES = 32
_PEAK_STARTS = 64
_QUICK_SCAN, _SCAN, _FINE_SCAN = (12, 3.0), (64, 4.0), (2048, 6.0)  # points on an axis, and prior spreads
_PROBES_A_START = 32
_KEPT_MODES = 16
_NECK = 5.0  # nats


class Modes(NamedTuple):
    spots: Spot  # in order of importance; an unused one has a log mass of -inf
    unsure: Array  # there may be mass that none of them stands for
    rugged: Array
    evaluations: Array


class _Retry(NamedTuple):
    mode: Spot
    waiting: Array  # probes still to climb from
    unsure: Array
    climbs: Array
    steps: Array


def from_one_start(density: Density, persist: Any) -> Modes:
    """Climb from the best of a few probes, then ask of each probe whether the way to the mode starts uphill.

    A probe in another mode's basin often says no, for two evaluations where a climb of its own would take fifty. Such
    probes leave the search unsure or, with `persist`, are climbed from. One program does both, and is compiled once.
    A second mode, however light, leaves it unsure too, since where there are two there are often more. So does a
    valley in a scan through the mode.
    """
    space, evaluate = density.space, jax.vmap(density, 1)
    z = sobol.scattered(_QUICK_PROBES, space.dimension) * np.repeat([1.0, 2.0], _QUICK_PROBES // 2)
    probes = prior_points(space, z)
    heights = evaluate(probes)

    def climb_next(state: _Retry) -> _Retry:
        chosen, first = jnp.argmax(jnp.where(state.waiting, heights, -jnp.inf)), state.climbs == 0
        climb = _climb(density, probes[:, chosen], space.spread, jnp.where(persist, 60, 7))
        spot = _resting_place(climb)
        another = ~first & (_separation(state.mode, spot) > 1)

        toward = spot.position[:, None] - probes
        outside = jnp.sum(linalg.solve_lower(spot.frame, toward) ** 2, axis=0) > 4
        scan = Scan.across(space, spot.position, *_QUICK_SCAN)
        nearer, scanned = jnp.split(evaluate(jnp.hstack([probes + 0.05 * toward, scan.points])), [_QUICK_PROBES])
        waiting = state.waiting & outside & (nearer < heights)
        waiting &= np.arange(_QUICK_PROBES) != chosen
        unsure = state.unsure | another | (scan.valleys(scanned) > 0) | ~climb.converged
        return _Retry(choose(first, spot, state.mode), waiting, unsure, state.climbs + 1, state.steps + climb.steps)

    size, count = space.dimension, jnp.asarray(0)
    blank = Spot(jnp.zeros(size), jnp.zeros((size, size)), *jnp.full(2, -jnp.inf, float))
    state = _Retry(blank, jnp.ones(_QUICK_PROBES, bool), jnp.asarray(False), count, count)
    state = loops.while_loop(lambda s: (s.climbs == 0) | (persist & s.waiting.any() & ~s.unsure), climb_next, state)
    modes = take(state.mode, np.newaxis)
    checks = _QUICK_PROBES + size * _QUICK_SCAN[0]
    evaluations = _QUICK_PROBES + state.climbs * checks + state.steps * newton.stencil_size(size)
    return Modes(modes, state.unsure | state.waiting.any() | bool(space.components), jnp.asarray(False), evaluations)


def from_many_starts(density: Density, count: int, max_steps: Any) -> Modes:
    starts, probes = choose_starts(density, count)
    scan = Scan.across(density.space, starts[0], *(_FINE_SCAN if count == MOST_STARTS else _SCAN))
    scanned = jax.vmap(density, 1)(scan.points)
    starts, spreads = _on_components(density, starts)
    if count == MOST_STARTS:
        peaks, widths = scan.peaks(scanned, _PEAK_STARTS, density.space.spread)
        starts, spreads = jnp.concatenate([starts, peaks]), jnp.concatenate([spreads, widths])
    climbs = jax.vmap(lambda start, spread: _climb(density, start, spread, max_steps))(starts, spreads)
    spots = jax.vmap(_resting_place)(climbs)
    # A climb that is out of steps while its mass still grows may be on its way to anything.
    heaviest = jnp.maximum(climbs.heaviest.log_mass, spots.log_mass.max())
    running = ~climbs.converged & (climbs.steps == max_steps) & (climbs.end.log_mass > heaviest - 3)

    # Density that soars while mass falls is the neck of a funnel, which points fitted to the bulk never enter.
    funnel = (climbs.end.height > spots.height + _NECK) & (spots.log_mass > spots.log_mass.max() - 5)

    apart = jax.vmap(jax.vmap(_separation, (None, 0)), (0, None))(spots, spots)
    ahead = (spots.log_mass[:, None] > spots.log_mass) | (
        (spots.log_mass[:, None] == spots.log_mass) & np.tri(len(starts), k=-1, dtype=bool)
    )
    spots = spots._replace(log_mass=jnp.where(jnp.any((apart < 1) & ahead, axis=0), -jnp.inf, spots.log_mass))
    # Where many climbs end at peaks of their own, there are peaks that none has found.
    rugged = jnp.sum(climbs.converged & jnp.isfinite(spots.log_mass)) > max(3, count // 4)
    rugged |= scan.valleys(scanned) > 1
    order = jnp.argsort(-importance(density.space, spots))[:_KEPT_MODES]
    evaluations = probes + scanned.size + climbs.steps.sum() * newton.stencil_size(density.space.dimension)
    return Modes(take(spots, order), jnp.any(running | funnel), rugged, evaluations)


def importance(space: Space, spots: Spot) -> Array:
    """The log of each mode's mass plus its part in a variance, over the heaviest one's, which gets infinity."""
    heaviest = jnp.argmax(spots.log_mass)
    best = take(spots, heaviest)
    values = jax.vmap(space.free_values)(jnp.vstack([best.position, best.position + best.frame.T]))
    far = remoteness(space, spots, values[0], jnp.linalg.norm(values[1:] - values[0], axis=0))
    found = jnp.where(jnp.isfinite(spots.log_mass), spots.log_mass - best.log_mass + jnp.log1p(far), -jnp.inf)
    return jnp.where(np.arange(len(found)) == heaviest, jnp.inf, found)


def remoteness(space: Space, spots: Spot, mean: Array, sd: Array) -> Array:
    """Each mode's squared distance from the mean, in sds of the element for which that is most."""
    squares = ((jax.vmap(space.free_values)(spots.position) - mean) / sd) ** 2
    return jnp.where(jnp.isfinite(squares), squares, 0).max(axis=1)


def choose_starts(density: Density, count: int) -> tuple[Array, int]:
    """Starts, and the number of probes. Each start is chosen from its own group of probes.

    The first is the best of all. Half are the better of a pair, so that they stay apart, with wider probes standing in
    where the data rule out the prior's middle. Half are the best in a slab across one axis, which finds narrow peaks.
    """
    size, groups = density.space.dimension, np.arange(count)
    z = sobol.scattered(_PROBES_A_START * count, size).reshape(size, count, _PROBES_A_START).swapaxes(1, 2).copy()
    z[:, :2, ::2] *= np.resize([1.5, 3.0, 1.0], z[0, 0, ::2].shape)
    z[:, 2:, ::2] *= np.resize([1.0, 2.0, 0.5, 4.0, 1.0, 8.0], _PROBES_A_START - 2)[:, None]
    for axis in range(size):
        slabs = groups[1::2][axis::size]
        if len(slabs):
            z[axis][:, slabs] = np.linspace(-3.5, 3.5, _PROBES_A_START * len(slabs)).reshape(len(slabs), -1).T
    probes = prior_points(density.space, z.reshape(size, -1))
    heights = jax.vmap(density, 1)(probes).reshape(_PROBES_A_START, count)
    paired = jnp.isfinite(heights[:2].max(axis=0)) & (groups % 2 == 0)
    row = jnp.argmax(jnp.where(paired & (np.arange(_PROBES_A_START)[:, None] > 1), -jnp.inf, heights), axis=0)
    chosen = jnp.where(jnp.isfinite(heights.max(axis=0)) & (groups > 0), row * count + groups, heights.argmax())
    return probes[:, chosen].T, heights.size


def _on_components(density: Density, starts: Array) -> tuple[Array, Array]:
    """Move every other start onto a combination of mixture priors' components, at their own scale, however narrow."""
    space, count = density.space, len(starts)
    moved, spreads = starts, jnp.tile(space.spread, (count, 1))
    choice = np.arange(count // 2)
    for axis, (centres, widths) in space.components.items():
        own = choice % len(centres)
        choice = choice // len(centres) + own * (choice.max() < len(centres))  # digits of a counter, while they last
        moved, spreads = moved.at[1::2, axis].set(centres[own]), spreads.at[1::2, axis].set(widths[own])
    if space.components:
        moved = jnp.where(jnp.isfinite(jax.vmap(density)(moved))[:, None], moved, starts)
    return moved, jnp.where(jnp.isnan(spreads), space.spread, spreads)


def _climb(density: Density, start: Array, spread: Array, max_steps: Any) -> newton.Climb:
    space = density.space
    scale = jnp.where(space.vague & ~space.warped, jnp.maximum(jnp.abs(start), 1e-3), jnp.minimum(spread, space.widest))
    return newton.climb(density, start, jnp.diag(scale / 2), space.widest, max_steps)


def _resting_place(climb: newton.Climb) -> Spot:
    at_mode = climb.converged & (climb.end.log_mass > climb.heaviest.log_mass - 3)
    return choose(at_mode, climb.end, climb.heaviest)


def _separation(first: Spot, second: Spot) -> Array:
    """The squared distance, in the sds of whichever spot makes it longer. A spike differs from a slab around it too."""
    gap, sizes = (
        first.position - second.position,
        linalg.log_determinant(first.frame) - linalg.log_determinant(second.frame),
    )
    return (
        jnp.maximum(*(jnp.sum(linalg.solve_lower(spot.frame, gap) ** 2) for spot in (first, second))) + (sizes / 2) ** 2
    )
