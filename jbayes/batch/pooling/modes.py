"""Find the modes of the shared parameters' posterior, with few evaluations of the whole table's likelihood.

The first mode is found on a sample of the sections, and followed as the sample grows. But sections that disagree make
several modes. A sample can rank those wrongly, or lack the few outlying sections that make one, and no search is likely
to meet the narrow mode where the most precise sections agree. So *rivals* are sought on a *miniature* of the table, and
all the sections then judge them.
"""

from concurrent.futures import Executor
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from jbayes._jax.host.callbacks import OfPoints
from jbayes.batch.pooling.evidence import Evidence, purchases_for
from jbayes.batch.pooling.outer import Outer
from jbayes.batch.workload import Workload
from jbayes.numerics.newton import Laplace
from jbayes.numerics.trees import take

_SAMPLE = 64  # sections, on which to search
_OUTLYING = 16  # sections, which a miniature has besides. Many more would be seen in its sample.
_MOST_PRECISE = 8  # sections, or a third of a small table, whose own mode is a start
_CANDIDATES = 1024  # sections, among which those are sought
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
    for fewer, count in pairwise(counts):
        modes = _distinct(modes)
        evidence = anchored(count, modes)
        narrower = modes._replace(cholesky=modes.cholesky * np.sqrt(fewer / count))
        modes = outer.climb_from(evidence, narrower, precision if count == len(workload) else _PRECISION)
    modes, evidence = at_the_heaviest(modes)
    rivals = _rivals(outer, modes, evidence, is_searched=start is None and not stages)
    if not len(rivals.log_mass):
        return Approached(modes, evidence, len(modes.log_mass) > 1)
    first = modes.position[0]
    modes, evidence = at_the_heaviest(outer.climb_from(evidence, _joined(modes, rivals), precision))
    return Approached(modes, evidence, len(modes.log_mass) > 1 or _is_apart(first, modes))


def _sample(total: int, count: int) -> np.ndarray:
    """One section from each of `count` runs. A fixed stride would meet only one of two kinds that alternate."""
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _miniature(evidence: Evidence) -> tuple[OfPoints, float]:
    """An estimate of the log likelihood, from the sections of lowest evidence and a sample of the rest.

    Also gives the number of sections that each in the sample stands for.
    """
    if len(evidence) <= _OUTLYING + _SAMPLE:
        return evidence, 1.0
    assert evidence.at_anchor is not None
    lowest, rest = np.split(np.argsort(evidence.at_anchor), [_OUTLYING])
    outlying, sample = evidence.take(lowest), evidence.take(rest[_sample(len(rest), _SAMPLE)])
    weight = len(rest) / _SAMPLE
    return lambda points: outlying(points) + weight * sample(points), weight


def _mode_of_the_precise(outer: Outer, evidence: Evidence, start: Laplace) -> Laplace:
    """The mode from those sections alone whose own posteriors are narrowest."""
    candidates = evidence.take(_sample(len(evidence), min(len(evidence), _CANDIDATES)))
    count = min(_MOST_PRECISE, -(-len(evidence) // 3))
    precise = candidates.take(np.argsort(candidates.log_widths(outer.points(start.position)[0]))[:count])
    return outer.climb_from(
        precise, start._replace(cholesky=start.cholesky * np.sqrt(len(evidence) / count)), _PRECISION
    )


def _rivals(outer: Outer, known: Laplace, evidence: Evidence, is_searched: bool) -> Laplace:
    """The miniature's modes that are not yet known, and may matter. With `is_searched`, no search is repeated."""
    miniature, weight = _miniature(evidence)
    found = outer.climb_from(miniature, _mode_of_the_precise(outer, evidence, take(known, np.s_[:1])), _PRECISION)
    if not is_searched:
        found = _joined(found, outer.search(miniature))
    # The sample's mode lies √weight sds from the table's along each axis, and so weight·χ²/2 nats below it.
    blurred = known._replace(cholesky=known.cholesky * np.sqrt(weight))
    found = take(found, np.flatnonzero([_is_apart(position, blurred) for position in found.position]))
    if not len(found.log_mass):
        return found
    shortfall = weight * (outer.dimension + _DISTINCT**2)
    points = outer.points(found.position)
    log_mass = found.log_mass + evidence(points) - miniature(points)
    return take(found, np.flatnonzero(log_mass + shortfall > known.log_mass[0] - _NEGLIGIBLE))


def _joined(*modes: Laplace) -> Laplace:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *modes)


def _is_apart(position: np.ndarray, modes: Laplace) -> bool:
    gaps = np.linalg.solve(modes.cholesky, (position - modes.position)[..., None])
    return bool(np.all(np.abs(gaps).max(axis=(1, 2)) > _DISTINCT))


def _distinct(modes: Laplace) -> Laplace:
    kept: list[int] = []
    for place in np.argsort(-modes.log_mass):
        matters = modes.log_mass[place] > modes.log_mass.max() - _NEGLIGIBLE
        if matters and _is_apart(modes.position[place], take(modes, np.array(kept, int))):
            kept.append(place)
    if not kept:
        raise ValueError("No value of the shared parameters was found at which every section's data are possible.")
    return take(modes, np.array(kept))
