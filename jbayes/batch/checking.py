"""Predict each reading from the others of its section: by reweighting the fit, or where that fails by fitting again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jbayes.batch import deriving, queries
from jbayes.batch.climbing import Climb, climb
from jbayes.batch.network import Ragged
from jbayes.batch.workload import Workload
from jbayes.model.status import DEFAULT_TOL, Status
from jbayes.numerics.trees import assign, take
from jbayes.posterior import export
from jbayes.posterior.scoring import MOST_PROBED
from jbayes.posterior.summaries import Summaries, Way

# A reading is an outlier where one as far out on its side has less than this chance. These are a control chart's action
# limits, at 3.1 sds of a normal: a right model has one false alarm in 500 readings, few enough to look at each.
OUTLIER_CHANCE = 0.001

_PROMISE = np.array([0.1, 0.015, 0.015])  # how near a log predictive density and the two chances are to the truth
_GOAL = 0.5  # the share of that which an estimated error may take, since an estimate can be one standard error
_WORTH_MORE_POINTS = 16  # doubtful readings in a section. Fewer are refitted in less time.
_REFITS_IF_HOPELESS = 3  # in a section that spent the ladder's whole budget, as each refit may
_USABLE_ERROR = 4 * DEFAULT_TOL  # of a refit. What keeps one from `tol` is mostly an sd, to which a PIT is blind.
_ROWS_AT_ONCE = 2**22  # in the refits of one batch, which each hold a copy of their section's
_NODES = 256
_LADDERS = ("auto", "quadrature", "conjugate")


class Checks(NamedTuple):
    """For each reading, section by section. `below` and `upto` are the chances of a response under it, and not over."""

    section: np.ndarray
    row: np.ndarray
    log_predictive: np.ndarray
    below: np.ndarray
    upto: np.ndarray

    @property
    def pit(self) -> np.ndarray:
        return (self.below + self.upto) / 2

    @property
    def outlier(self) -> np.ndarray:
        return (self.upto < OUTLIER_CHANCE) | (1 - self.below < OUTLIER_CHANCE)


def check(fitted: Climb) -> Checks:
    workload, report = fitted.workload, fitted.report
    export.check_pointwise(workload.model)
    rows = workload.network.rows.compact()
    owner = np.repeat(np.arange(len(workload)), rows.counts)
    values = np.full((len(owner), 3), np.nan)
    has_posterior = (report.status <= Status.INACCURATE) & (rows.counts > 0)
    # A fit at a small effort is made good once, or else every one of its readings would need a refit.
    careful = _careful(workload)
    is_rough = has_posterior & (report.error > DEFAULT_TOL) & (careful.settings != workload.settings)
    if len(sections := np.flatnonzero(has_posterior & ~is_rough)):
        values[np.isin(owner, sections)] = _leave_out(fitted, sections)
    if is_rough.any():
        again = climb(careful.take(np.flatnonzero(is_rough)))
        values[is_rough[owner]] = _leave_out(again, np.arange(len(again.workload)))
    return Checks(owner, rows.table_rows(), *values.T.copy())


def _leave_out(fitted: Climb, sections: np.ndarray) -> np.ndarray:
    """The three numbers for each reading of these sections. In an ok section, one that stays in doubt is NaN."""
    rows = fitted.workload.network.take(sections).rows.compact()
    member = np.repeat(np.arange(len(sections)), rows.counts)
    owner, place = sections[member], np.arange(len(member)) - rows.starts[member]
    found, status = _score(fitted, queries.Score(True), rows, sections), fitted.report.status[owner]

    def doubtful() -> np.ndarray:
        return ~(found.errors <= _GOAL).all(axis=1) & (status <= Status.INACCURATE)

    for way in Way.POINTS, Way.WIDE_POINTS:
        chosen = doubtful() & (np.bincount(member, doubtful()) >= _WORTH_MORE_POINTS)[member]
        if chosen.any():
            more = _score(fitted, queries.Score(True, way), rows.without(~chosen), sections)
            assign(found, chosen, take(found, chosen).better_of(more, np))

    worst_first = np.lexsort((-found.errors.max(axis=1), member))
    is_among_worst = np.zeros(len(member), bool)
    is_among_worst[worst_first[place < _REFITS_IF_HOPELESS]] = True
    chosen = np.flatnonzero(doubtful() & ((status == Status.OK) | is_among_worst))
    batch_of = np.cumsum(rows.counts[member[chosen]]) // _ROWS_AT_ONCE
    for batch in np.split(chosen, np.flatnonzero(np.diff(batch_of)) + 1) if len(chosen) else []:
        assign(found, batch, take(found, batch).better_of(refit(fitted, owner[batch], place[batch]), np))
    # An inaccurate section keeps the best that was found, where there is any bound on its error.
    limit = np.where(status == Status.OK, 1, np.finfo(float).max)
    return np.where(found.errors <= limit[:, None], found.values, np.nan)


def refit(fitted: Climb, sections: np.ndarray, places: np.ndarray) -> Summaries:
    """Fit each of `sections` without its row at that place, and score the row. Errors are in shares of the promise."""
    workload = _careful(fitted.workload).take(sections)
    rows = workload.network.rows.compact()
    is_left_out = np.zeros(rows.counts.sum(), bool)
    is_left_out[rows.starts + places] = True
    others = climb(replace(workload, network=replace(workload.network, rows=rows.without(is_left_out))))
    readings, each = rows.without(~is_left_out), np.arange(len(sections))
    found, exists = _score(others, queries.Score(False), readings, each), others.report.status <= Status.INACCURATE

    # A gross outlier's density lies far in the refit's tail, out of reach of its nodes, but is a ratio of evidences.
    log_predictive = take(found, (slice(None), 0))
    by_evidence = _ratio(_evidence(fitted, sections), _evidence(others, each))
    assign(log_predictive, each, log_predictive.better_of(by_evidence, np))
    for way in Way.POINTS, Way.WIDE_POINTS:
        if (chosen := exists & ~(found.errors[:, 1:] <= _GOAL).all(axis=1)).any():
            more = _score(others, queries.Score(False, way), readings.without(~chosen), each)
            assign(found, chosen, take(found, chosen).better_of(more, np))
    if len(chosen := np.flatnonzero(exists & ~(log_predictive.errors <= _GOAL))):
        by_mass = _ratio(_mass(fitted, sections[chosen]), _mass(others, chosen))
        assign(log_predictive, chosen, take(log_predictive, chosen).better_of(by_mass, np))

    found.errors[others.report.error > _USABLE_ERROR] = np.inf
    found.values[~exists], found.errors[~exists] = np.nan, 0
    return found


def _careful(workload: Workload) -> Workload:
    """With the settings that reach the promise soonest. Where quadrature can, it takes a thousandth of NUTS's time."""
    settings = workload.settings
    method = settings.method if settings.method in _LADDERS else "auto"
    return replace(workload, settings=replace(settings, method=method, tol=min(settings.tol, DEFAULT_TOL)))


def _score(fitted: Climb, query: queries.Score, rows: Ragged, sections: np.ndarray) -> Summaries:
    """For each of the rows, whose sections are these."""
    elements = fitted.report.mean.shape[1]
    probed = min(elements, MOST_PROBED) ** 2 // 16  # a regression has few nodes, but a probe for each coefficient
    work = _NODES * max(probed, 1) if query.way is Way.NODES else deriving.points_of(query.way)

    def ask(chosen: np.ndarray, capacity: int, own: deriving.Own) -> np.ndarray:
        return np.concatenate(fitted.ask(query, max(capacity, work), None, sections[chosen], own), axis=-1)

    values, errors = np.split(deriving.for_rows(rows, fitted.workload.network.plan.columns, ask, 6), 2, axis=1)
    return Summaries(values, np.where(errors >= 0, errors / _PROMISE, np.inf))


def _evidence(fitted: Climb, sections: np.ndarray) -> Summaries:
    """Its error is within a third of the summaries', as an error in the mass moves them."""
    return Summaries(fitted.report.log_evidence[sections], fitted.report.error[sections] / 3)


def _mass(fitted: Climb, sections: np.ndarray) -> Summaries:
    """In place of an evidence, which neither NUTS nor an improper prior gives."""
    distinct, copies = np.unique(sections, return_inverse=True)
    return take(fitted.ask(queries.log_mass, deriving.points_of(Way.POINTS), None, distinct), copies)


def _ratio(with_row: Summaries, without: Summaries) -> Summaries:
    difference = with_row.values - without.values
    error = np.hypot(with_row.errors, without.errors) / _PROMISE[0]
    return Summaries(difference, np.where(np.isfinite(difference), error, np.inf))
