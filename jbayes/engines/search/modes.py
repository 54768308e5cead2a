"""Find the modes, from starts spread like the prior and from where the likelihood points.

Data that contradict the prior often give two modes: one near the prior, which blames the noise, and a narrow one at the
data, far beyond any start. So some starts are *scouts*, which first climb under a much weakened prior.
The package's docstring defines the other terms.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jbayes._jax import host, loops
from jbayes.engines.search import outposts
from jbayes.engines.search.scans import Scan, prior_points
from jbayes.model.density import Density
from jbayes.model.space import Space
from jbayes.numerics import linalg, newton, sobol
from jbayes.numerics.newton import Ascent, Laplace
from jbayes.numerics.trees import choose, take

MOST_STARTS = 128
_QUICK_PROBES = 32
_PEAK_STARTS = 64
_QUICK_SCAN, _SCAN, _FINE_SCAN = (12, 3.0), (64, 4.0), (2048, 6.0)  # points on an axis, and prior spreads
_PROBES_A_START = 32
_KEPT_MODES = 16
# A mode z prior sds away matters only while z² is under about 30 a row, and is cut off from the prior's once z² is over
# 4 a row. Under this share of the log prior, every one that matters is therefore in reach.
_SCOUTS_PRIOR_WEIGHT = 0.05
_SCOUTS_PRECISION = 0.5  # sds
_MOST_WIDENING = 100.0
_STARTS_A_SCOUT = 4
_QUICK_STEPS = 8  # of the scout, and of the climb from where it ends
_PATIENT_STEPS = 25  # the same, from three dimensions
_FOLLOWED = 3  # the most doubtful probes that get a climb of their own
_SHARES_OF_THE_WAY = 0.05, 0.3, 0.05, 0.55  # from a probe to the mode, at which the density must have risen
_CLIMB_PRECISION = 0.1  # sds

# These decide whether a search is unsure. Masses and densities are in nats.
_CONFLICT = 3.5  # prior spreads. The prior's own probes say nothing of what lies around a mode that is further out.
# In sds. A probe that is nearer the mode raises no doubt: the rule covers it, and the climb's own error could fail it.
_BULK_RADIUS = 2
# A climb that ends within this squared distance of a mode, in sds, has found that mode. Two like normals must be two
# sds apart to have a valley between them.
_SAME_MODE = 1
# The end of a climb still counts where its mass is within this of the heaviest. That is 5%, the outer quantiles' level.
_COMPARABLE_MASS = 3
# A funnel's neck has this much more density than the heaviest point on the way, which is within this of the best mass.
# A normal's peak is only d/2 above its typical point, and a mode with under 1% of the mass may be left to the outposts.
_NECK_DENSITY, _FUNNEL_MASS = 5.0, 5
# The density is rugged with more peaks than both of these allow, or with more valleys along one axis. Where each peak
# is found by so few starts, there are likely others that none found. One valley is just a second mode, which starts
# find.
_FEW_PEAKS, _STARTS_A_PEAK, _FEW_VALLEYS = 3, 4, 1

Climber = Callable[[Array, Array, Array, Array], Ascent]


class Modes(NamedTuple):
    modes: Laplace  # in order of importance; an unused one has a log mass of -inf
    outposts: Laplace  # see `outposts`
    unsure: Bool[Array, ""]  # there may be mass that none of them stands for
    rugged: Bool[Array, ""]  # there are signs of more peaks than were found
    evaluations: Int[Array, ""]
    peaks: Int[Array, ""] | int = 1  # how many distinct ones were found


class _TwoClimbs(NamedTuple):
    """The state of a loop of two turns: first the scout, and then the climb from where that ended."""

    earlier: Laplace
    last: Laplace
    converged: Bool[Array, ""]  # in every stage
    steps: Int[Array, ""]


class _FollowUp(NamedTuple):
    climbed: Int[Array, ""]  # how many probes have been climbed from
    unsure: Bool[Array, ""]
    steps: Int[Array, ""]


def from_one_start(density: Density, follows_up: bool = False) -> Modes:
    """Find one mode cheaply, and test for signs of others.

    A scout starts from the best of a few probes, and a climb goes on from its end. Then each probe is tested: does the
    density rise part of the way from it to the mode? In another mode's basin it often does not, and that shows for two
    evaluations where a climb would take fifty. Such a probe leaves the search unsure, and so does a valley in a scan
    through the mode. A curved ridge fails the test too. So with `follows_up`, a few of those probes get a climb each,
    and the doubt is lifted if all come to the mode.
    """
    space, evaluate, climb = density.space, host.vmap(density, 1), _make_climb(density)
    z = sobol.scattered(_QUICK_PROBES, space.dimension) * np.repeat([1.0, 2.0], _QUICK_PROBES // 2)
    probes = prior_points(space, z)
    at_probes = evaluate(probes)

    def scout_then_climb(stage: Array, state: _TwoClimbs) -> _TwoClimbs:
        ascent = climb(
            state.last.position,
            state.last.cholesky,
            stage == 0,
            jnp.asarray(_PATIENT_STEPS if follows_up else _QUICK_STEPS, int),
        )
        return _TwoClimbs(
            state.last, _end_or_heaviest(ascent), state.converged & ascent.converged, state.steps + ascent.steps
        )

    best = linalg.at(probes.T, jnp.argmax(at_probes))
    start = Laplace(best, _first_cholesky(space, best, space.spread), at_probes[0], at_probes[0])
    first = _TwoClimbs(start, start, jnp.asarray(True), jnp.zeros((), int))
    scout, mode, converged, steps = loops.fori_loop(0, 2, scout_then_climb, first)

    toward = mode.position[:, None] - probes
    outside = jnp.sum(linalg.solve_lower(mode.cholesky, toward) ** 2, axis=0) > _BULK_RADIUS**2
    scan, shares = Scan.across(space, mode.position, *_QUICK_SCAN), np.resize(_SHARES_OF_THE_WAY, _QUICK_PROBES)
    checks = jnp.hstack([scout.position[:, None], probes + shares * toward, scan.points])
    (at_scout,), nearer, scanned = jnp.split(evaluate(checks), [1, 1 + _QUICK_PROBES])
    unsure, doubtful = ~converged | (scan.valleys(scanned) > 0), outside & (nearer < at_probes)
    unsure |= (_distance_from_prior(space, mode.position) > _CONFLICT) | bool(space.components)
    unsure |= density.model.family.known_modes is not None
    if follows_up:
        unsure, more_steps = _follow_up(density, climb, mode, probes, jnp.where(doubtful, at_probes, -jnp.inf), unsure)
        steps += more_steps
    else:
        unsure |= doubtful.any()
    # The likelihood's peak may be no mode, and still a shoulder too narrow for the grid.
    shoulder = scout._replace(log_density=at_scout, log_mass=at_scout + scout.log_mass - scout.log_density)
    far_points = outposts.among(space, mode, jnp.hstack([probes, scan.points]), jnp.hstack([at_probes, scanned]), 1)
    evaluations = 2 * _QUICK_PROBES + scanned.size + steps * newton.stencil_size(space.dimension)
    return Modes(
        jax.tree.map(lambda *both: jnp.stack(both), mode, shoulder), far_points, unsure, jnp.asarray(False), evaluations
    )


def _follow_up(
    density: Density, climb: Climber, mode: Laplace, probes: Array, log_densities: Array, unsure: Array
) -> tuple[Array, Array]:
    """Whether the search is still unsure after climbs from the highest of the probes, and the steps of those."""
    space, (log_densities, order) = density.space, lax.top_k(log_densities, _FOLLOWED)

    def climb_next(state: _FollowUp) -> _FollowUp:
        start = linalg.at(probes.T, linalg.at(order, state.climbed))
        ascent = climb(
            start, _first_cholesky(space, start, space.spread), jnp.asarray(False), jnp.asarray(_PATIENT_STEPS, int)
        )
        offset = linalg.solve_lower(mode.cholesky, ascent.end.position - mode.position)
        return _FollowUp(state.climbed + 1, ~(jnp.sum(offset**2) < _SAME_MODE), state.steps + ascent.steps)

    zero, wanted = jnp.zeros((), int), jnp.sum(log_densities > -jnp.inf)

    def unfinished(state: _FollowUp) -> Array:
        return ~state.unsure & (state.climbed < wanted)

    end = loops.while_loop(unfinished, climb_next, _FollowUp(zero, unsure, zero))
    return end.unsure, end.steps


def from_many_starts(density: Density, count: int, max_steps: Array | int) -> Modes:
    """Climb from `count` starts and from the ends of some scouts, and keep the distinct modes that matter most."""
    space, climb = density.space, _make_climb(density)

    def choleskys_at(starts: Array, spreads: Array) -> Array:
        return host.vmap(lambda start, spread: _first_cholesky(space, start, spread))(starts, spreads)

    def climb_from(starts: Array, choleskys: Array, is_scout: bool) -> tuple[Ascent, Laplace]:
        def one(start: Array, cholesky: Array) -> tuple[Ascent, Laplace]:
            ascent = climb(start, cholesky, jnp.asarray(is_scout), jnp.asarray(max_steps, int))
            return ascent, _end_or_heaviest(ascent)

        return host.vmap(one)(starts, choleskys)

    scouts = choose_starts(density, count // _STARTS_A_SCOUT)[0]
    scouting, scouted = climb_from(scouts, choleskys_at(scouts, space.spread + 0 * scouts), True)
    # Where the data lie far out, so may their other modes. Some of the starts are then spread as far.
    best_scout = take(scouted, jnp.argmax(scouted.log_density))
    widening = jnp.clip(jnp.nan_to_num(_distance_from_prior(space, best_scout.position)) / 2, 1, _MOST_WIDENING)
    widening = jnp.where(space.warped, jnp.minimum(widening, 2), widening)[:, None]
    starts, probes, at_probes = choose_starts(density, count, widening)
    scan = Scan.across(space, starts[0], *(_FINE_SCAN if count == MOST_STARTS else _SCAN), widening)
    scanned = host.vmap(density, 1)(scan.points)
    starts, spreads = _on_components(density, starts)
    if count == MOST_STARTS:
        peaks, widths = scan.peaks(scanned, _PEAK_STARTS, space.spread)
        starts, spreads = jnp.concatenate([starts, peaks]), jnp.concatenate([spreads, widths])
    choleskys = choleskys_at(starts, spreads)
    if (known := density.model.family.known_modes) is not None:
        starts, choleskys = jnp.concatenate([starts, known[0]]), jnp.concatenate([choleskys, known[1]])
    ascents, modes = climb_from(
        jnp.concatenate([starts, scouted.position]), jnp.concatenate([choleskys, scouted.cholesky]), False
    )
    # A climb that is out of steps while its mass still grows may be on its way to anything.
    heaviest = jnp.maximum(ascents.heaviest.log_mass, modes.log_mass.max())
    out_of_steps = ~ascents.converged & (ascents.steps == max_steps)
    running = out_of_steps & (ascents.end.log_mass > heaviest - _COMPARABLE_MASS)
    # Density that soars while mass falls is the neck of a funnel, which points fitted to the bulk never enter.
    soars = ascents.end.log_density > modes.log_density + _NECK_DENSITY
    funnel = soars & (modes.log_mass > modes.log_mass.max() - _FUNNEL_MASS)

    modes = _without_repeats(modes)
    # Where many climbs end at peaks of their own, there are peaks that none has found.
    peaks_found = jnp.sum(ascents.converged & jnp.isfinite(modes.log_mass))
    has_several_peaks = peaks_found > 1
    heaviest_mode = take(modes, modes.log_mass.argmax())
    in_conflict = has_several_peaks & (_distance_from_prior(space, heaviest_mode.position) > _CONFLICT)
    has_many_peaks = peaks_found > max(_FEW_PEAKS, count // _STARTS_A_PEAK)
    rugged = has_many_peaks | in_conflict | (scan.valleys(scanned) > _FEW_VALLEYS)
    modes = take(modes, jnp.argsort(-importance(space, modes))[: count_kept(count)])
    seen = jnp.hstack([probes, scan.points]), jnp.hstack([at_probes, scanned])
    far_points = outposts.among(space, take(modes, 0), *seen, 2 * space.dimension)
    steps = ascents.steps.sum() + scouting.steps.sum()
    evaluations = at_probes.size + scanned.size + steps * newton.stencil_size(space.dimension)
    return Modes(modes, far_points, jnp.any(running | funnel), rugged, evaluations, peaks_found)


def count_kept(starts: int) -> int:
    """How many modes a search from so many starts gives, with the unused ones."""
    return min(starts + starts // _STARTS_A_SCOUT, _KEPT_MODES)


def importance(
    space: Space, modes: Laplace, has_variance: Bool[Array, " elements"] | bool = True
) -> Float[Array, " modes"]:
    """For each mode, the log of its mass plus its part in a variance, relative to the heaviest's. That one gets inf."""
    heaviest = jnp.argmax(modes.log_mass)
    best = take(modes, heaviest)
    values, sds = outposts.values_and_sds(space, best)
    squared_distance = outposts.remoteness(space, modes.position, values, jnp.where(has_variance, sds, jnp.inf))
    found = jnp.where(
        jnp.isfinite(modes.log_mass), modes.log_mass - best.log_mass + jnp.log1p(squared_distance), -jnp.inf
    )
    return jnp.where(np.arange(len(found)) == heaviest, jnp.inf, found)


def choose_starts(
    density: Density, count: int, widening: Array | float = 1.0
) -> tuple[Float[Array, "starts dimension"], Float[Array, "dimension points"], Float[Array, " points"]]:
    """Starts, and the probes with their log densities. Each start is chosen from its own group of probes.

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
    is_wide = np.tile(groups % 4 != 2, _PROBES_A_START)
    probes = prior_points(density.space, z.reshape(size, -1), jnp.where(is_wide, widening, 1))
    at_probes = host.vmap(density, 1)(probes)
    by_group = at_probes.reshape(_PROBES_A_START, count)
    paired = jnp.isfinite(by_group[:2].max(axis=0)) & (groups % 2 == 0)
    row = jnp.argmax(jnp.where(paired & (np.arange(_PROBES_A_START)[:, None] > 1), -jnp.inf, by_group), axis=0)
    chosen = jnp.where(jnp.isfinite(by_group.max(axis=0)) & (groups > 0), row * count + groups, at_probes.argmax())
    return probes[:, chosen].T, probes, at_probes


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
        moved = jnp.where(jnp.isfinite(host.vmap(density)(moved))[:, None], moved, starts)
    return moved, jnp.where(jnp.isnan(spreads), space.spread, spreads)


def _distance_from_prior(space: Space, position: Array) -> Array:
    """From the prior's centre, in its spreads, along the coordinate where that is greatest."""
    return jnp.max(jnp.where(space.vague, 0, jnp.abs(position - space.centre) / space.spread))


def _first_cholesky(space: Space, start: Array, spread: Array) -> Array:
    """A diagonal Cholesky factor for a climb to start with, before it has measured any curvature."""
    scale = jnp.where(space.vague & ~space.warped, jnp.maximum(jnp.abs(start), 1e-3), jnp.minimum(spread, space.widest))
    return scale * np.eye(len(start)) / 2


def _make_climb(density: Density) -> Climber:
    """climb(start, cholesky, is_scout, max_steps), which is traced once however often it is called."""
    space = density.space

    @jax.jit
    def climb(start: Array, cholesky: Array, is_scout: Array, max_steps: Array) -> Ascent:
        weight, precision = (
            jnp.where(is_scout, _SCOUTS_PRIOR_WEIGHT, 1.0),
            jnp.where(is_scout, _SCOUTS_PRECISION, _CLIMB_PRECISION),
        )
        # Under so weak a prior a funnel loses hardly any mass, and a scout would follow it until the floats ran out.
        e_folds = 2 * space.spread - 0.25 * np.log(jnp.finfo(start.dtype).eps)
        bound = jnp.where(is_scout & space.warped, jnp.maximum(e_folds, jnp.abs(start - space.centre) + 1), jnp.inf)

        def target(u: Array) -> Array:
            return jnp.where(jnp.any(jnp.abs(u - space.centre) > bound), -jnp.inf, density(u, weight))

        return host.kernel(
            lambda: newton.climb(target, start, cholesky, space.widest, max_steps, precision), serial=True
        )

    return climb


def _end_or_heaviest(ascent: Ascent) -> Laplace:
    """The end of a climb that converged and kept its mass, or else the heaviest point on its way."""
    at_mode = ascent.converged & (ascent.end.log_mass > ascent.heaviest.log_mass - _COMPARABLE_MASS)
    return choose(at_mode, ascent.end, ascent.heaviest)


def _without_repeats(modes: Laplace) -> Laplace:
    """Give no mass to a mode within an sd of a heavier one, in the sds of both.

    The distance includes the ratio of their volumes, so that a spike stays distinct from a slab around it.
    """

    def from_one(mode: Laplace) -> tuple[Array, Array]:
        squares = jnp.sum(linalg.solve_lower(mode.cholesky, (modes.position - mode.position).T) ** 2, axis=0)
        return squares, linalg.log_determinant(mode.cholesky)

    squares, log_volumes = host.vmap(from_one)(modes)
    separation = jnp.maximum(squares, squares.T) + ((log_volumes[:, None] - log_volumes) / 2) ** 2
    mass, earlier = modes.log_mass, np.tri(len(squares), k=-1, dtype=bool)
    ahead = (mass[:, None] > mass) | ((mass[:, None] == mass) & earlier)
    return modes._replace(log_mass=jnp.where(jnp.any((separation < _SAME_MODE) & ahead, axis=0), -jnp.inf, mass))
