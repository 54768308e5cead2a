"""Find the modes of the shared parameters' posterior, with few evaluations of the whole table's likelihood.

The first mode is found on a sample of the sections, and followed as the sample grows. But sections that disagree make
several modes. A sample can rank those wrongly, or lack the few outlying sections that make one, and no search is likely
to meet the narrow mode where the most precise sections agree. So *rivals* are sought on a *miniature* of the table,
from the mode of the precise sections alone and from the peaks of a scan along each axis. All sections then judge them.
"""

from concurrent.futures import Executor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jbayes._jax.host.callbacks import OfPoints
from jbayes.batch.pooling.evidence import Evidence, purchases_for
from jbayes.batch.pooling.outer import Outer
from jbayes.batch.workload import Workload
from jbayes.model.sharing import Numbers
from jbayes.numerics.newton import Laplace
from jbayes.numerics.trees import joined, take

_SAMPLE = 64  # sections, on which to search
_OUTLYING = 16  # sections, which a miniature has besides its sample
_PRECISE, _CANDIDATES = 8, 1024  # so many of the most precise sections are chosen from so many
_SCAN = np.array([0, 1, 2, 3, 4, 6, 8, 10, 13, 16])  # from the mode, in halves of the prior's spread
# A peak of the scan gets a climb if it rises by so many nats, and is within so many a section of the mode. A point
# that is an e-fold from a population's best sd loses about two a section.
_LEAST_RISE, _DEEPEST_PEAK = 1.0, 5.0
_GROWTH = 8  # of the sections in use, from one climb to the next
_ANCHOR_POINTS = 12  # a section that has a posterior at none of these is left out
_PRECISION = 1.0  # sds, of a mode
_NEGLIGIBLE = 25.0  # nats below the heaviest mode, past which another is dropped
_DISTINCT = 3  # sds from every heavier mode, within which a mode is taken for the same one


class Approached(NamedTuple):
    modes: Laplace  # those that matter, heaviest first
    evidence: Evidence  # anchored at the heaviest
    is_contested: bool  # there is more than one mode, though the others may not matter


def approach(
    outer: Outer,
    workload: Workload,
    start: Laplace | None = None,
    precision: float = _PRECISION,
    executor: Executor | None = None,
) -> Approached:
    """Find the modes to within `precision` sds. A climb from `start` takes the place of the first search."""
    across, compiled_kernels = outer.across_the_prior(_ANCHOR_POINTS), purchases_for(workload)

    def anchored(count: int, modes: Laplace | None) -> Evidence:
        sections = workload.take(_sample(len(workload), count))
        points = across if modes is None else np.vstack([outer.points(modes.position[:1]), across])
        return Evidence.anchored(sections, outer.workload.layout.shapes, points, executor, compiled_kernels)

    def at_the_heaviest(modes: Laplace) -> tuple[Laplace, Evidence]:
        modes = _distinct(modes)
        return modes, anchored(len(workload), modes).examined(outer.points(modes.position[:1])[0])

    stages = int(np.log(max(len(workload) / _SAMPLE, 1)) / np.log(_GROWTH) + 0.67)
    counts = np.geomspace(len(workload), min(_SAMPLE, len(workload)), stages + 1).round().astype(int)[::-1]
    evidence = anchored(counts[0], start)
    modes = outer.search(evidence) if start is None else outer.climb_from(evidence, start, precision)
    sampled = _distinct(modes, np.inf)
    for fewer, count in pairwise(counts):
        modes = _distinct(modes)
        evidence = anchored(count, modes)
        narrower = _widened(modes, fewer / count)
        modes = outer.climb_from(evidence, narrower, precision if count == len(workload) else _PRECISION)
    modes, evidence = at_the_heaviest(modes)
    rivals = _rivals(outer, modes, evidence, sampled)
    if not len(rivals.log_mass):
        return Approached(modes, evidence, len(modes.log_mass) > 1)
    first = modes.position[0]
    modes, evidence = at_the_heaviest(outer.climb_from(evidence, joined(modes, rivals), precision))
    return Approached(modes, evidence, len(modes.log_mass) > 1 or _is_apart(first, modes))


def _sample(total: int, count: int) -> np.ndarray:
    """One section from each of `count` runs. A fixed stride would meet only one of two kinds that alternate."""
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _miniature(evidence: Evidence) -> tuple[OfPoints, float]:
    """An estimate of the log likelihood, from the sections of lowest evidence and a stratified sample of the rest.

    Also gives the number of sections that each in the sample stands for.
    """
    if len(evidence) <= _OUTLYING + _SAMPLE:
        return evidence.rough(), 1.0
    assert evidence.at_anchor is not None
    lowest, rest = np.split(np.argsort(evidence.at_anchor), [_OUTLYING])
    outlying, sample = evidence.take(lowest).rough(), evidence.take(rest[_sample(len(rest), _SAMPLE)]).rough()
    weight = len(rest) / _SAMPLE
    return lambda points: outlying(points) + weight * sample(points), weight


def _mode_of_the_precise(outer: Outer, evidence: Evidence, start: Laplace) -> Laplace:
    """From those sections alone whose posteriors are narrowest. They are at most a third of the table."""
    candidates = evidence.take(_sample(len(evidence), min(len(evidence), _CANDIDATES)))
    widths = candidates.log_widths(outer.points(start.position)[0])
    precise = candidates.take(np.argsort(widths)[: min(_PRECISE, -(-len(evidence) // 3))])
    return outer.climb_from(precise.rough(), _widened(start, len(evidence) / len(precise)), _PRECISION)


def _peaks(outer: Outer, likelihood: OfPoints, mode: Laplace, deepest: float) -> Laplace:
    """Starts at which the likelihood has risen again, on the way out from the mode along an axis."""
    cholesky = outer.centre().cholesky
    directions = np.vstack([cholesky[0], -cholesky[0]])
    rays = mode.position + _SCAN[:, None, None] * directions
    values = likelihood(outer.points(rays.reshape(-1, outer.dimension))).reshape(rays.shape[:2])
    further = np.vstack([values[2:], np.full(len(directions), -np.inf)])
    is_peak = values[1:] > np.maximum(np.maximum(values[:-1] + _LEAST_RISE, further), values[0] - deepest)
    return take(mode._replace(cholesky=cholesky), np.zeros(is_peak.sum(), int))._replace(position=rays[1:][is_peak])


def _rivals(outer: Outer, known: Laplace, evidence: Evidence, sampled: Laplace) -> Laplace:
    """The modes that are not yet known, and may matter. Those of the first sample are tried too."""
    best, (miniature, weight) = take(known, np.s_[:1]), _miniature(evidence)
    peaks = _peaks(outer, miniature, best, _DEEPEST_PEAK * len(evidence))
    starts = joined(_mode_of_the_precise(outer, evidence, best), peaks, sampled)
    # The sample's mode lies √weight sds from the table's along each axis, and so weight·χ²/2 nats below it.
    found = outer.climb_from(miniature, starts, _PRECISION * np.sqrt(weight))
    found = take(found, np.flatnonzero([_is_apart(position, _widened(known, weight)) for position in found.position]))
    if not len(found.log_mass):
        return found
    shortfall = weight * (outer.dimension + _DISTINCT**2)
    points = outer.points(found.position)
    log_mass = found.log_mass + evidence.rough()(points) - miniature(points)
    return take(found, np.flatnonzero(log_mass + shortfall > known.log_mass[0] - _NEGLIGIBLE))


def _widened(modes: Laplace, ratio: float) -> Laplace:
    """As they would be with this ratio of variances, which is the inverse of that of the numbers of sections."""
    return modes._replace(cholesky=modes.cholesky * np.sqrt(ratio))


def _is_apart(position: Numbers, modes: Laplace) -> bool:
    gaps = np.linalg.solve(modes.cholesky, (position - modes.position)[..., None])
    return bool(np.all(np.abs(gaps).max(axis=(1, 2)) > _DISTINCT))


def _distinct(modes: Laplace, negligible: float = _NEGLIGIBLE) -> Laplace:
    kept: list[int] = []
    for place in np.argsort(-modes.log_mass):
        matters = modes.log_mass[place] > modes.log_mass.max() - negligible
        if matters and _is_apart(modes.position[place], take(modes, np.array(kept, int))):
            kept.append(place)
    if not kept:
        raise ValueError("No value of the shared parameters was found at which every section's data are possible.")
    return take(modes, np.array(kept))
