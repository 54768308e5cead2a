"""Leave-one-out checks: predict each reading from the others of its section.

The fit is reweighted to take the reading out or, where that is inaccurate, fitted again without it. A reading's *score*
is three numbers: its log predictive density, and the chances of a response below it and up to it. Errors are in units
of `_TOLERANCES`. Where a row stands for several units, one of them is left out.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jbayes.batch import deriving, queries, weights
from jbayes.batch.dataset import Ragged, typed
from jbayes.batch.pooling import as_fitted, pooled
from jbayes.batch.solving import Solved, solve_all
from jbayes.batch.workload import Workload
from jbayes.engines.contract import Report
from jbayes.model.status import DEFAULT_TOL, Status
from jbayes.numerics.trees import assign, take
from jbayes.posterior import export
from jbayes.posterior.scoring import MOST_PROBED
from jbayes.posterior.summaries import Summaries, Way

# A reading is an outlier where one as far out on its side has less than this chance. These are a control chart's action
# limits, at 3.1 sds of a normal: a right model has one false alarm in 500 readings, few enough to look at each.
OUTLIER_CHANCE = 0.001

_TOLERANCES = np.array([0.1, 0.015, 0.015])  # the errors that `Fit.check` promises to stay within
_GOAL = 0.5  # the share of that which an estimated error may take, since an estimate can be one standard error
_WORTH_MORE_POINTS = 16  # doubtful readings in a section. Fewer are refitted in less time.
_REFITS_IF_HOPELESS = 3  # in a section that spent the ladder's whole budget, as each refit may
_USABLE_ERROR = 4 * DEFAULT_TOL  # of a refit. What keeps one from `tol` is mostly an sd, to which a PIT is blind.
_ROWS_AT_ONCE = 2**22  # in the refits of one batch, which each hold a copy of their section's
_SHARED_VALUES = 32, 512, 4096  # that are tried in turn, to take a reading out of the shared parameters
# To find the shared parameters again takes every section. A batch may spend so many sections in all on that, but is
# allowed so many such refits however large the table is.
_SECTIONS_POOLED_AGAIN, _FEWEST_POOLED_AGAIN = 2**15, 8
_NODES = 256
_LADDERS = ("auto", "quadrature", "conjugate")


class Checks(NamedTuple):
    """For each reading, section by section. `below` and `upto` are the chances of a response under it, and not over."""

    section: Int[np.ndarray, " rows"]
    row: Int[np.ndarray, " rows"]  # its position in the user's table
    units: Float[np.ndarray, " rows"]  # its weight
    log_predictive: Float[np.ndarray, " rows"]
    below: Float[np.ndarray, " rows"]
    upto: Float[np.ndarray, " rows"]

    @property
    def pit(self) -> np.ndarray:
        return (self.below + self.upto) / 2

    @property
    def outlier(self) -> np.ndarray:
        return (self.upto < OUTLIER_CHANCE) | (1 - self.below < OUTLIER_CHANCE)


def check(fitted: Solved) -> Checks:
    workload, report = fitted.workload, fitted.report
    export.check_pointwise(workload.model)
    rows = workload.dataset.rows.compact()
    owner = np.repeat(np.arange(len(workload)), rows.counts)
    values = np.full((len(owner), 3), np.nan)
    has_posterior = (report.status <= Status.INACCURATE) & (rows.counts > 0)
    # A fit at a small effort is made good once, or else every one of its readings would need a refit.
    careful = _careful(workload)
    is_rough = has_posterior & (report.error > DEFAULT_TOL) & (careful.settings != workload.settings)
    if len(sections := np.flatnonzero(has_posterior & ~is_rough)):
        values[np.isin(owner, sections)] = _leave_out(fitted, sections)
    if is_rough.any():
        again = solve_all(careful.take(np.flatnonzero(is_rough)))
        values[is_rough[owner]] = _leave_out(again, np.arange(len(again.workload)))
    return Checks(owner, rows.table_rows(), weights.of_rows(rows, workload.model.weight), *values.T.copy())


def _leave_out(fitted: Solved, sections: np.ndarray) -> np.ndarray:
    """The score of each reading of these sections. In an ok section, a number that stays in doubt is NaN."""
    rows = fitted.workload.dataset.take(sections).rows.compact()
    member = np.repeat(np.arange(len(sections)), rows.counts)
    owner, place = sections[member], np.arange(len(member)) - rows.starts[member]
    found, status = _score(fitted, queries.Score(True), rows, sections), fitted.report.status[owner]

    def doubtful() -> np.ndarray:
        return ~(found.errors <= _GOAL).all(axis=1) & (status <= Status.INACCURATE)

    for way in Way.POINTS, Way.WIDE_POINTS:
        chosen = doubtful()
        chosen &= (np.bincount(member, chosen) >= _WORTH_MORE_POINTS)[member]
        if chosen.any():
            more = _score(fitted, queries.Score(True, way), rows.without(~chosen), sections)
            assign(found, chosen, take(found, chosen).better_of(more, np))

    found.errors[weights.of_rows(rows, fitted.workload.model.weight) < 1] = np.inf  # it has no whole unit to take out
    is_doubtful = doubtful()
    hopeless = np.flatnonzero(status == Status.INACCURATE)
    worst_first = hopeless[np.lexsort((-found.errors[hopeless].max(axis=1), member[hopeless]))]
    is_doubtful[worst_first[place[hopeless] >= _REFITS_IF_HOPELESS]] = False
    chosen = np.flatnonzero(is_doubtful)
    again = refit if fitted.workload.model.shared_points is None else refit_pooled
    batch_of = np.cumsum(rows.counts[member[chosen]]) // _ROWS_AT_ONCE
    for batch in np.split(chosen, np.flatnonzero(np.diff(batch_of)) + 1) if len(chosen) else []:
        assign(found, batch, take(found, batch).better_of(again(fitted, owner[batch], place[batch]), np))
    # An inaccurate section keeps the best that was found, where there is any bound on its error.
    limit = np.where(status == Status.OK, 1, np.finfo(float).max)
    return np.where(found.errors <= limit[:, None], found.values, np.nan)


def refit(fitted: Solved, sections: np.ndarray, places: np.ndarray) -> Summaries:
    """Fit each of `sections` without its row at that place, and score the row."""
    workload, readings = _without(_careful(fitted.workload).take(sections), np.arange(len(sections)), places)
    others, each = solve_all(workload), np.arange(len(sections))
    found, exists = _score_unseen(others, readings), others.report.status <= Status.INACCURATE

    # A gross outlier's density lies far in the refit's tail, out of reach of its nodes, but is a ratio of evidences.
    log_predictive = take(found, (slice(None), 0))
    is_whole = _has_whole_unit(fitted, sections, places)
    by_evidence = _log_ratio(_evidence(fitted.report, sections), _evidence(others.report, each), is_whole)
    assign(log_predictive, each, log_predictive.better_of(by_evidence, np))
    if len(chosen := np.flatnonzero(exists & is_whole & ~(log_predictive.errors <= _GOAL))):
        by_mass = _log_ratio(_log_mass(fitted, sections[chosen]), _log_mass(others, chosen))
        assign(log_predictive, chosen, take(log_predictive, chosen).better_of(by_mass, np))
    return _trusted_only(found, others)


def refit_pooled(fitted: Solved, sections: np.ndarray, places: np.ndarray) -> Summaries:
    """As `refit`. The shared parameters are reweighted or, for the few rows that move them far, found again."""
    whole, each = fitted.workload, np.arange(len(sections))
    workload, readings = _without(whole.take(sections), each, places)
    others, is_whole = solve_all(workload), _has_whole_unit(fitted, sections, places)
    found = Summaries(np.full((len(sections), 3), np.nan), np.full((len(sections), 3), np.inf))
    rows = typed(readings.columns, workload.dataset.layout.columns)[0]
    for count in _SHARED_VALUES:
        if len(chosen := np.flatnonzero(is_whole & ~(found.errors <= _GOAL).all(axis=1))):
            work = count * _NODES
            inputs = take(rows, chosen), fitted.ask(queries.EvidencesGivenShared(count), work, None, sections[chosen])
            more = others.ask(queries.score_given_shared, work, None, chosen, partial(take, inputs))
            assign(found, chosen, take(found, chosen).better_of(more._replace(errors=more.errors / _TOLERANCES), np))
    found = _trusted_only(found, others)

    if whole.model.known is not None and not whole.model.known.is_final:
        most = max(_SECTIONS_POOLED_AGAIN // len(whole), _FEWEST_POOLED_AGAIN)
        worst_first = np.argsort(-found.errors.max(axis=1))[:most]
        for k in worst_first[found.errors[worst_first].max(axis=1) > 1]:
            more = _pool_again(whole, sections[[k]], places[[k]], is_whole[[k]])
            assign(found, [k], take(found, [k]).better_of(more, np))
    return found


def _pool_again(whole: Workload, section: np.ndarray, place: np.ndarray, is_whole: np.ndarray) -> Summaries:
    workload, reading = _without(whole, section, place)
    others = solve_all(pooled(workload).take(section))
    found = _score_unseen(others, reading)
    with_row, without = (_evidence(as_fitted(x).report, np.zeros(1, int)) for x in (whole, others.workload))
    log_predictive = take(found, (slice(None), 0))
    assign(log_predictive, slice(None), log_predictive.better_of(_log_ratio(with_row, without, is_whole), np))
    return _trusted_only(found, others)


def _without(workload: Workload, sections: np.ndarray, places: np.ndarray) -> tuple[Workload, Ragged]:
    """The workload less one unit of the row at each of these places, and those rows as sections of their own."""
    workload = replace(workload, dataset=workload.dataset.compact())
    rows = workload.dataset.rows
    units, chosen = weights.of_rows(rows, workload.model.weight), rows.starts[sections] + places
    units[chosen] -= 1
    others = weights.recounted(workload, units)
    columns = {name: rows.columns.get(name, units)[chosen] for name in others.dataset.layout.columns}
    return others, Ragged(columns, np.arange(len(chosen)), np.ones(len(chosen), int))


def _has_whole_unit(fitted: Solved, sections: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Whether each row has a weight of at least one. Only then is its predictive density a ratio of evidences."""
    rows, weight = fitted.workload.dataset.rows, fitted.workload.model.weight
    return np.ones(len(places), bool) if weight is None else rows.columns[weight][rows.starts[sections] + places] >= 1


def _score_unseen(others: Solved, readings: Ragged) -> Summaries:
    each, exists = np.arange(len(others.workload)), others.report.status <= Status.INACCURATE
    found = _score(others, queries.Score(False), readings, each)
    for way in Way.POINTS, Way.WIDE_POINTS:
        if (chosen := exists & ~(found.errors[:, 1:] <= _GOAL).all(axis=1)).any():
            more = _score(others, queries.Score(False, way), readings.without(~chosen), each)
            assign(found, chosen, take(found, chosen).better_of(more, np))
    return found


def _trusted_only(found: Summaries, others: Solved) -> Summaries:
    """Give an infinite error to scores from a refit that is far off, and NaN where the refit has no posterior."""
    exists = others.report.status <= Status.INACCURATE
    found.errors[others.report.error > _USABLE_ERROR] = np.inf
    found.values[~exists], found.errors[~exists] = np.nan, 0
    return found


def _careful(workload: Workload) -> Workload:
    """With the settings that meet `_TOLERANCES` soonest. Where quadrature can, it takes a thousandth of NUTS's time."""
    settings = workload.settings
    method = settings.method if settings.method in _LADDERS else "auto"
    return replace(workload, settings=replace(settings, method=method, tol=min(settings.tol, DEFAULT_TOL)))


def _score(fitted: Solved, query: queries.Score, rows: Ragged, sections: np.ndarray) -> Summaries:
    """The score of each of `rows`, whose k-th section is `sections[k]` of the fit."""
    elements = fitted.report.mean.shape[1]
    probed = min(elements, MOST_PROBED) ** 2 // 16  # a regression has few nodes, but a probe for each coefficient
    work = _NODES * max(probed, 1) if query.way is Way.NODES else deriving.points_of(query.way)

    def ask(chosen: np.ndarray, capacity: int, own: deriving.RowsOf) -> np.ndarray:
        return np.concatenate(fitted.ask(query, max(capacity, work), None, sections[chosen], own), axis=-1)

    values, errors = np.split(deriving.for_rows(rows, fitted.workload.dataset.layout.columns, ask, 6), 2, axis=1)
    return Summaries(values, np.where(errors >= 0, errors / _TOLERANCES, np.inf))


def _evidence(report: Report, sections: np.ndarray) -> Summaries:
    """The log evidence. Its error is within a third of the summaries', as an error in the mass moves them."""
    return Summaries(report.log_evidence[sections], report.error[sections] / 3)


def _log_mass(fitted: Solved, sections: np.ndarray) -> Summaries:
    """The log mass of the unnormalised posterior, for NUTS and improper priors, which give no evidence."""
    distinct, copies = np.unique(sections, return_inverse=True)
    return take(fitted.ask(queries.log_mass, deriving.points_of(Way.POINTS), None, distinct), copies)


def _log_ratio(with_row: Summaries, without: Summaries, holds: np.ndarray | bool = True) -> Summaries:
    difference = with_row.values - without.values
    error = np.hypot(with_row.errors, without.errors) / _TOLERANCES[0]
    return Summaries(difference, np.where(np.isfinite(difference) & holds, error, np.inf))
