"""The tables that say what was read, and what was done with it."""

import numpy as np
import pyarrow as pa

from jbayes import Status
from jbayes.pavement.data.flaws import Flaw
from jbayes.pavement.data.reasons import Reason
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import NativeTable

_ENOUGH_CHANGES = 20  # repeat visits in the network, under which the status is "mostly_prior"
_STATUSES = [
    "ok",
    "mostly_prior",
    "not_converged",
    "failed_backtest",
    "curve_failed",
    "treated_since_visit",
    "no_readings",
]


def readings(state: NetworkState) -> NativeTable:
    visits, settings = state.histories.visits, state.settings
    opening = visits.history[np.searchsorted(visits.section, visits.section)]
    columns = {
        settings.date: state.dates(visits.time),
        settings.value: state.values(visits.value),
        "runs": visits.runs,
        "history": visits.history - opening + 1,
        "history_age": visits.age,
        "age_known": ~np.isnan(visits.start),
    }
    return state.table(visits.section, columns)


def repairs(state: NetworkState) -> NativeTable:
    visits, works, found = state.histories.visits, state.histories.works, np.flatnonzero(state.histories.found)
    section, time = np.r_[works.section, visits.section[found]], np.r_[works.time, visits.start[found]]
    order = np.lexsort((time, section))
    section, visit = section[order], np.r_[works.visit, found][order]
    owner, value = np.append(visits.section, -1), np.append(state.values(visits.value), np.nan)
    types = state.records.treatments.cells["type"].take(works.row)
    columns = {
        state.settings.date: state.dates(time[order]),
        "source": (["recorded", "found"], (order >= len(works.row)).astype(int)),
        "treatment": pa.chunked_array([*types.chunks, pa.nulls(len(found), pa.string())]).take(order),
        "value_before": np.where(owner[visit - 1] == section, value[visit - 1], np.nan),
        "value_after": np.where(owner[visit] == section, value[visit], np.nan),
    }
    return state.table(section, columns)


def audit(state: NetworkState) -> NativeTable:
    histories, records = state.histories, state.records
    visits, surveyed = histories.visits, len(histories.reasons)
    split = np.flatnonzero(visits.first & (np.diff(visits.section, prepend=-1) == 0))
    reasons = np.r_[histories.reasons, histories.works.reasons]
    noted = np.flatnonzero(reasons)
    causes = np.where(histories.found[split], Reason.AFTER_FOUND_REPAIR, Reason.AFTER_TREATMENT)
    position, reason = np.r_[noted, visits.row[split]], np.r_[reasons[noted], causes]
    order = np.argsort(position, kind="stable")
    position, reason = position[order], reason[order]
    flaw = np.r_[histories.flaws, histories.works.flaws][position]
    keys = pa.concat_tables([records.surveys.keys, records.treatments.keys], promote_options="permissive").take(
        position
    )
    columns = {
        **dict(zip(keys.column_names, keys.columns, strict=True)),
        state.settings.date: state.dates(
            np.r_[records.surveys.numbers("time"), records.treatments.numbers("time")][position]
        ),
        "input_table": (["surveys", "treatments"], (position >= surveyed).astype(int)),
        "input_row": np.where(position >= surveyed, position - surveyed, position),
        "action": ([cause.action for cause in Reason], reason),
        "reason": ([cause.text for cause in (*Reason, *Flaw)], np.where(flaw, len(Reason) + flaw, reason)),
    }
    if state.settings.treatment_type:
        types = records.treatments.cells["type"].take(pa.array(position - surveyed, mask=position < surveyed))
        columns.setdefault("treatment", types)  # a section column of that name keeps its place
    return state.native(columns)


def last_visits(state: NetworkState) -> dict[str, np.ndarray]:
    visits, last = state.histories.visits, state.histories.last
    return {
        "last_date": state.dates(np.append(visits.time, np.nan)[last]),
        "last_value": np.append(state.values(visits.value), np.nan)[last],
    }


def statuses(state: NetworkState) -> tuple[list[str], np.ndarray]:
    """The labels, and the index of each section's: the last that applies."""
    forecaster, read = state.forecaster, state.histories.counts > 0
    failed, processes = np.zeros(len(read), bool), state.account.processes
    failed[read] = state.coefficients.get("status", Status.OK) != Status.OK
    causes = [
        True,
        np.sum(~state.histories.visits.first) < _ENOUGH_CHANGES,
        np.any(~processes["converged"] & (processes["weight"] > 0)),
        state.verdict.has_failed,
        failed,
        forecaster.origins.visit[state.current] < 0,
        ~read,
    ]
    return _STATUSES, np.max([k * (cause | np.zeros(len(read), bool)) for k, cause in enumerate(causes)], axis=0)


def sections(state: NetworkState) -> NativeTable:
    histories = state.histories
    columns = {
        "family": (histories.families, histories.family),
        "length": histories.length.copy(),
        "visits": histories.counts,
        "histories": np.bincount(histories.visits.section[histories.visits.first], minlength=len(histories.keys)),
        **last_visits(state),
        "status": statuses(state),
    }
    return state.table(np.arange(len(histories.keys)), columns)
