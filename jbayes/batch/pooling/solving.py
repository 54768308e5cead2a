"""Find the posterior of the shared parameters.

A small network's likelihood is handed to the engines as it is. A large one's is dear and close to a parabola, so the
engines get a polynomial through a few of its values, which further values then check.
"""

from concurrent.futures import Executor
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from jbayes._jax.host.callbacks import OfPoints
from jbayes.batch.climbing import climb
from jbayes.batch.pooling.evidence import Evidence
from jbayes.batch.pooling.outer import Outer
from jbayes.batch.workload import Workload
from jbayes.engines.contract import LEVELS
from jbayes.model.sharing import Known, SharedPoints
from jbayes.model.status import Status
from jbayes.numerics import sobol, surrogate
from jbayes.numerics.newton import Laplace
from jbayes.numerics.surrogate import Surrogate
from jbayes.numerics.trees import take

_FEW = 64  # sections, on which modes are searched for. From this many, a polynomial is tried.
_GROWTH = 8  # of the sections in use, from one climb to the next
_ANCHOR_POINTS = 12  # a section that has a posterior at none of these is left out
_LIGHT = 25.0  # nats below the heaviest mode, past which another is dropped
_ENGINES_SHARE = 0.7  # of tol. The rest is for the polynomial and for the sections' evidences.
_DESIGN_WIDTH = 1.3  # of the first points, over the normal approximation's
_FEWEST_POINTS, _FEWEST_CHECKS, _MOST_POINTS = 32, 16, 8192
_MOST_PAIRS = 4e8  # of a section and a point, which take some minutes. No later rung starts beyond this.
_PAIRS_FOR_AN_EXACT_FIT = 5e4  # for each section
_PAIRS_OF_A_CHECK = 2**12


class Solved(NamedTuple):
    points: SharedPoints
    is_near_normal: bool
    mode: np.ndarray


def pooled(workload: Workload, executor: Executor | None = None) -> Workload:
    """With a model that knows the posterior of its shared parameters, if it has any."""
    known = workload.model.known
    if known is None or known.is_final:
        return workload
    found = solve(workload, executor)
    return workload.knowing(Known(take(found.points.sigma_points, 0), found.points, found.is_near_normal))


def solve(workload: Workload, executor: Executor | None = None) -> Solved:
    settings = workload.settings
    if settings.method not in ("auto", "quadrature"):
        raise ValueError(f'A model with shared= takes the method "auto" or "quadrature", not {settings.method!r}.')
    outer = Outer.of(workload, replace(settings.quiet, method="quadrature", tol=_ENGINES_SHARE * settings.tol))
    workload = workload.take(np.flatnonzero(workload.network.rows.counts))
    modes, evidence = _approach(outer, workload, executor)
    found = None
    if len(modes.log_mass) == 1 and len(evidence) >= _FEW:
        found = _by_polynomial(outer, evidence, take(modes, 0), settings.tol)
    points = _exactly(outer, evidence, settings.tol) if found is None else found
    report = points.report._replace(evaluations=np.asarray(evidence.pairs))
    is_ok = (report.status <= Status.INACCURATE) & (report.error <= settings.tol)
    status = np.where(is_ok, Status.OK, np.maximum(report.status, Status.INACCURATE)).astype(np.int32)
    points = points._replace(report=report._replace(status=status))
    return Solved(points, found is not None, outer.points(modes.position[:1])[0])


def _approach(outer: Outer, workload: Workload, executor: Executor | None) -> tuple[Laplace, Evidence]:
    """The modes that matter, heaviest first, and the evidence anchored at that one. Ever more sections are used."""
    shapes, across = outer.workload.plan.shapes, outer.across_the_prior(_ANCHOR_POINTS)

    def anchored(count: int, first: np.ndarray) -> Evidence:
        sections = workload.take(np.arange(count) * len(workload) // max(count, 1))
        return Evidence.anchored(sections, shapes, np.vstack([first, across]), executor)

    stages = int(np.log(max(len(workload) / _FEW, 1)) / np.log(_GROWTH) + 0.67)
    counts = np.geomspace(len(workload), _FEW, stages + 1).round().astype(int)[::-1] if stages else [len(workload)]
    evidence = anchored(counts[0], across[:0])
    modes = outer.search(evidence)
    for fewer, count in pairwise(counts):
        if len(modes.log_mass):
            evidence = anchored(count, outer.points(modes.position[:1]))
            modes = _distinct(
                outer.climb_from(evidence, modes._replace(cholesky=modes.cholesky * (fewer / count) ** 0.5))
            )
    if not len(modes.log_mass):
        raise ValueError("No value of the shared parameters was found at which every section's data are possible.")
    modes = _distinct(modes)
    centre = outer.points(modes.position[:1])
    return modes, anchored(len(workload), centre).examined(centre[0])


def _distinct(modes: Laplace) -> Laplace:
    kept: list[int] = []
    for place in np.argsort(-modes.log_mass):
        gaps = (np.linalg.solve(modes.cholesky[k], modes.position[place] - modes.position[k]) for k in kept)
        if modes.log_mass[place] > modes.log_mass.max() - _LIGHT and all(np.abs(gap).max() > 3 for gap in gaps):
            kept.append(place)
    return take(modes, np.array(kept, int))


def _tabulate(outer: Outer, likelihood: OfPoints, height: float) -> SharedPoints:
    """The engines see the likelihood less its `height`, which float32 could not hold to a hundredth."""
    with outer.under(lambda points: likelihood(points) - height) as workload:
        found = outer.tabulate(climb(workload))
    return found._replace(report=found.report._replace(log_evidence=found.report.log_evidence + height))


def _exactly(outer: Outer, evidence: Evidence, tol: float) -> SharedPoints:
    def within_budget(points: np.ndarray) -> np.ndarray:
        if evidence.pairs > _MOST_PAIRS + _PAIRS_FOR_AN_EXACT_FIT * len(evidence):
            raise TimeoutError("the shared parameters have had their budget")
        return evidence(points)

    while True:
        found = _tabulate(outer, within_budget, evidence.height)
        if found.report.status > Status.INACCURATE:
            return found
        rough = _roughness(outer, evidence, found)
        if rough < (1 - _ENGINES_SHARE) * tol or not evidence.refine():
            return _with_error(found, rough)


def _by_polynomial(outer: Outer, evidence: Evidence, mode: Laplace, tol: float) -> SharedPoints | None:
    """None if no polynomial will do."""
    count = max(surrogate.fewest_points(outer.dimension), _FEWEST_POINTS)
    z = special.ndtri(sobol.uniform(count, outer.dimension)).T
    points = outer.points(mode.position + _DESIGN_WIDTH * z @ mode.cholesky.T)
    values = evidence(points)
    while np.isfinite(values).all() and len(points) <= _MOST_POINTS:
        polynomial = Surrogate.fit(points, values)
        found = _tabulate(outer, polynomial, values.max())
        if found.report.status != Status.OK:
            return None
        checks, weight = _sample(outer, found, max(len(points) // 3, _FEWEST_CHECKS), start=len(points))
        exact = evidence(checks)
        misfit = _moved_by(exact - polynomial(checks), checks, weight)
        rough = _roughness(outer, evidence, found)
        if rough > (1 - _ENGINES_SHARE) * tol / 2 and evidence.refine():
            values = evidence(points)
        elif found.report.error + misfit + rough <= tol or rough > tol:
            return _with_error(found, misfit + rough)
        else:
            more = _sample(outer, found, len(points), start=len(points) + 1)[0]
            points, values = np.vstack([points, checks, more]), np.concatenate([values, exact, evidence(more)])
    return None


def _sample(outer: Outer, table: SharedPoints, count: int, start: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Stratified points and their weights. Another `start` gives others."""
    stride = len(table.strata) / count
    places = ((np.arange(count) + (0.5 + 0.618 * start) % 1) * stride).astype(int)
    points = np.hstack(
        [table.values[name][table.strata[places]].reshape(count, -1) for name in outer.workload.plan.shapes]
    )
    return points, special.softmax(table.log_strata_weight[places])


def _moved_by(change: np.ndarray, points: np.ndarray, weight: np.ndarray) -> float:
    """How far, in sds, a change in the log density may move any summary, from its values at a sample."""
    if not np.isfinite(change).all():
        return np.inf
    change = change - weight @ change
    size = np.sqrt(weight @ change**2)
    z = points - weight @ points
    z /= np.sqrt(weight @ z**2).clip(min=np.finfo(float).tiny)
    # A summary moves by the covariance of the change with its influence function, whose sd is at most about two.
    tails = [(z < limit) / np.exp(-(limit**2) / 2) * np.sqrt(2 * np.pi) for limit in special.ndtri(LEVELS)]
    covariances = (weight * change) @ np.hstack([z, z**2 / 2, *tails])
    return float(min(2 * size, np.abs(covariances).max() + 2 * size * np.linalg.norm(weight) + size**2))


def _roughness(outer: Outer, evidence: Evidence, table: SharedPoints) -> float:
    """The error that comes from the sections' evidences, by a finer rule at a few points."""
    points, weight = _sample(outer, table, int(np.clip(_PAIRS_OF_A_CHECK // max(len(evidence), 1), 3, 64)))
    return _moved_by(evidence.finer()(points) - evidence(points), points, weight)


def _with_error(table: SharedPoints, more: float) -> SharedPoints:
    return table._replace(report=table.report._replace(error=table.report.error + more))
