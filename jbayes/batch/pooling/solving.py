"""Find the posterior of the shared parameters.

A small table's likelihood is handed to the engines as it is. A large one's is costly and close to a parabola, so the
engines get a polynomial through a few of its values, which further values then check.
"""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
from scipy import special

from jbayes._jax.host.callbacks import OfPoints
from jbayes.batch.pooling.evidence import Evidence
from jbayes.batch.pooling.modes import Approached, approach
from jbayes.batch.pooling.outer import Outer
from jbayes.batch.solving import solve_all
from jbayes.batch.workload import Workload
from jbayes.engines.contract import LEVELS
from jbayes.engines.quadrature.engine import AboutTheCentre
from jbayes.model.sharing import Known, SharedPoints
from jbayes.model.status import Status
from jbayes.numerics import sobol, surrogate
from jbayes.numerics.newton import Laplace
from jbayes.numerics.strata import thinned
from jbayes.numerics.surrogate import Surrogate
from jbayes.numerics.trees import take

_SECTIONS_NEAR_NORMAL = 64  # with fewer, the posterior is seldom near normal
_NODES_WORTH_A_POLYNOMIAL = 2048  # in all the sections' rules together
_ENGINES_SHARE = 0.85  # of tol. The rest is for the sections' evidences.
_ENGINES_SHARE_OF_A_POLYNOMIAL = 0.5  # whose points are cheap
_DESIGN_WIDTH = 1.3  # of the first points, over the normal approximation's
_FEWEST_POINTS, _FEWEST_CHECKS, _MOST_POINTS = 32, 16, 8192
_POINTS_TO_TAME = 512  # a polynomial through so many that still gives no posterior is given up
_MOST_PAIRS = 4e8  # of a section and a point, which take some minutes. No later rung starts beyond this.
_PAIRS_FOR_AN_EXACT_FIT = 5e4  # for each section
_NODES_OF_A_CHECK = 2**19


def pooled(workload: Workload, executor: Executor | None = None, approached: Approached | None = None) -> Workload:
    """With a model that knows the posterior of its shared parameters, if it has any.

    `approached` gives modes that were found already. If there is one, it must be the centre of their prior's outline,
    which spares the engines their search.
    """
    known, settings = workload.model.known, workload.settings
    if known is None or known.is_final:
        return workload
    if settings.method not in ("auto", "quadrature"):
        raise ValueError(f'A model with shared= takes the method "auto" or "quadrature", not {settings.method!r}.')
    outer, with_rows = outer_of(workload), workload.take(np.flatnonzero(workload.dataset.rows.counts))
    if not len(with_rows):
        return workload.knowing(prior_alone(workload))
    modes, evidence, is_contested = approached or approach(outer, with_rows, executor=executor)
    is_centred = approached is not None and len(modes.log_mass) == 1
    first, found = outer.by(AboutTheCentre()) if is_centred else outer, None
    is_costly = len(evidence) >= _SECTIONS_NEAR_NORMAL if is_centred else evidence.nodes >= _NODES_WORTH_A_POLYNOMIAL
    if len(modes.log_mass) == 1 and is_costly:
        found = _by_polynomial(first, evidence, take(modes, 0), settings.tol)
    points = _exactly(first, evidence, settings.tol) if found is None and is_centred else found
    if points is None or (is_centred and points.report.status != Status.OK):
        points = _exactly(outer_of(workload, modes) if is_contested else outer, evidence, settings.tol)
    is_ok = (points.report.status <= Status.INACCURATE) & (points.report.error <= settings.tol)
    status = np.where(is_ok, Status.OK, np.maximum(points.report.status, Status.INACCURATE)).astype(np.int32)
    points = points._replace(
        report=points.report._replace(status=status, evaluations=np.asarray(evidence.pairs)),
        used=np.asarray(len(evidence)),
        left_out=np.asarray(len(with_rows) - len(evidence)),
    )
    return workload.knowing(
        Known(
            take(points.sigma_points, 0),
            points,
            is_near_normal=found is not None and len(evidence) >= _SECTIONS_NEAR_NORMAL,
        )
    )


def outer_of(workload: Workload, known: Laplace | None = None) -> Outer:
    settings = workload.settings
    return Outer.of(workload, replace(settings.quiet, method="quadrature", tol=_ENGINES_SHARE * settings.tol), known)


def prior_alone(workload: Workload) -> Known:
    """The shared parameters, with no section to speak for them."""
    points = _tabulate(outer_of(workload), lambda points: np.zeros(len(points)), 0)
    return Known(take(points.sigma_points, 0), points)


def _tabulate(outer: Outer, likelihood: OfPoints, offset: float) -> SharedPoints:
    """The posterior under this log likelihood.

    The engines see it less `offset`, since float32 could not hold its whole size to a hundredth.
    """
    with outer.under(lambda points: likelihood(points) - offset) as workload:
        found = outer.tabulate(solve_all(workload))
    return found._replace(report=found.report._replace(log_evidence=found.report.log_evidence + offset))


def _exactly(outer: Outer, evidence: Evidence, tol: float) -> SharedPoints:
    def within_budget(points: np.ndarray) -> np.ndarray:
        if evidence.pairs > _MOST_PAIRS + _PAIRS_FOR_AN_EXACT_FIT * len(evidence):
            raise TimeoutError("the shared parameters have had their budget")
        return evidence(points)

    while True:
        found = _tabulate(outer, within_budget, evidence.total_at_anchor)
        if found.report.status > Status.INACCURATE:
            return found
        evidence_error = _evidence_error(outer, evidence, found)
        if (
            found.report.error + evidence_error <= tol
            or evidence_error < (1 - _ENGINES_SHARE) * tol
            or not evidence.refine()
        ):
            return _with_error(found, evidence_error)


def _by_polynomial(outer: Outer, evidence: Evidence, mode: Laplace, tol: float) -> SharedPoints | None:
    """The posterior under a polynomial through the log likelihood, or None if no polynomial will do."""
    outer = outer.within(_ENGINES_SHARE_OF_A_POLYNOMIAL * tol)

    def design(count: int) -> np.ndarray:
        z = special.ndtri(sobol.uniform(count, outer.dimension)).T
        return outer.points(mode.position + _DESIGN_WIDTH * z @ mode.cholesky.T)

    points = design(max(surrogate.fewest_points(outer.dimension), _FEWEST_POINTS))
    values, evidence_error, spare = evidence(points), None, (1 - _ENGINES_SHARE_OF_A_POLYNOMIAL) * tol / 2
    while np.isfinite(values).all() and len(points) <= _MOST_POINTS:
        polynomial = Surrogate.fit(points, values)
        found = _tabulate(outer, polynomial, values.max())
        if found.report.status != Status.OK:  # through few points a polynomial can rise again where there are none
            if len(points) >= _POINTS_TO_TAME:
                return None
            points = design(4 * len(points))
            values = evidence(points)
            continue
        checks, weight = _sample(outer, found, max(len(points) // 3, _FEWEST_CHECKS), start=len(points))
        exact = evidence(checks)
        misfit = _moved_by(exact - polynomial(checks), checks, weight)
        evidence_error = _evidence_error(outer, evidence, found) if evidence_error is None else evidence_error
        if found.report.error + misfit + evidence_error <= tol:
            return _with_error(found, misfit + evidence_error)
        if evidence_error > spare and evidence.refine():
            values, evidence_error = evidence(points), None
        elif misfit < spare or evidence_error > tol:
            return _with_error(found, misfit + evidence_error)
        else:
            more = _sample(outer, found, len(points), start=len(points) + 1)[0]
            points, values = np.vstack([points, checks, more]), np.concatenate([values, exact, evidence(more)])
    return None


def _sample(outer: Outer, table: SharedPoints, count: int, start: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Stratified points and their weights. Another `start` gives others."""
    places = thinned(len(table.strata), count, start)
    points = np.hstack(
        [table.values[name][table.strata[places]].reshape(count, -1) for name in outer.workload.layout.shapes]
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


def _evidence_error(outer: Outer, evidence: Evidence, table: SharedPoints) -> float:
    """The error that comes from the sections' evidences, by a finer rule at a few points."""
    points, weight = _sample(outer, table, int(np.clip(_NODES_OF_A_CHECK // max(evidence.nodes, 1), 3, 64)))
    return _moved_by(evidence.finer()(points) - evidence(points), points, weight)


def _with_error(table: SharedPoints, more: float) -> SharedPoints:
    return table._replace(report=table.report._replace(error=table.report.error + more))
