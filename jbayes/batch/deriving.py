"""Summaries of functions of the parameters and of new responses: from a lattice, and from points where that fails."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jbayes.batch import queries
from jbayes.batch.climbing import Climb
from jbayes.batch.network import Ragged, typed
from jbayes.model.beliefs import CANNOT_PREDICT
from jbayes.model.family import AGE
from jbayes.model.status import Status
from jbayes.numerics.trees import assign
from jbayes.posterior import lattice
from jbayes.tables import keys
from jbayes.tables.frames import Table

_POINTS = 4096
_NODES = 256


def derive(
    climb: Climb, query: queries.Derive, levels: np.ndarray, arguments: Sequence[Any] = (), count: int = 1
) -> Any:
    """Named arrays with a row a section, and the summaries on a last axis. `count` is about how many there are."""
    return _ask(climb, query, _NODES * min(count, 8), (levels, tuple(arguments)), np.arange(len(climb.workload)), None)


def predict_table(climb: Climb, table: Table, levels: np.ndarray, ages: Any, moments: bool = True) -> np.ndarray:
    """The summaries for each row of a table. `ages` is None, or has the age that each has reached."""
    network = climb.workload.network
    if network.plan.predictors is None:
        raise ValueError(CANNOT_PREDICT)
    groups = keys.group(table, network.keys.columns)
    sections = keys.match(network.keys, groups.keys, table.name)
    if np.any(sections < 0):
        raise ValueError(
            f"{np.sum(sections < 0):,} sections of {table.name} are not in the fit, first "
            f"{keys.describe(groups.keys, int(np.argmax(sections < 0)))}. "
            "To predict such a section from its prior, list it in fit(..., sections=)."
        )
    rows = Ragged.read(table, groups, network.plan.predictors)
    if ages is not None:
        rows.columns[AGE] = ages if groups.order is None else ages[groups.order]
    found = predict(climb, rows, sections, levels, moments)
    if groups.order is not None:
        found[groups.order] = found.copy()
    return found


def predict(climb: Climb, rows: Ragged, sections: np.ndarray, levels: np.ndarray, moments: bool = True) -> np.ndarray:
    """The summaries for each of the new rows, whose sections are these."""
    plan = climb.workload.network.plan
    found, dtypes = np.empty((rows.counts.sum(), 2 + len(levels))), plan.columns | {AGE: float}
    work = 1 if plan.has_closed_form and AGE not in rows.columns else _NODES
    capacities = 16 ** np.ceil(np.log2(np.maximum(rows.counts, 2)) / 4).astype(int)
    for capacity in np.unique(capacities[rows.counts > 0]).tolist():
        chosen = np.flatnonzero(capacities == capacity)
        chosen = chosen[keys.stable_order(rows.counts[chosen])]
        mask = np.arange(capacity) < rows.counts[chosen, None]

        def own(members: np.ndarray, chosen: Any = chosen, mask: Any = mask) -> Any:
            return typed(rows.padded(chosen[members], mask.shape[1]), dtypes)[0], mask[members]

        answers = _ask(climb, queries.Predict(moments), max(capacity, work), levels, sections[chosen], own)
        found[(rows.starts[chosen, None] + np.arange(capacity))[mask]] = answers[mask]
    exact = typed(rows.columns, dtypes)[1]
    found[~(np.ones(len(found), bool) & exact & ~np.isnan(sum(rows.columns.values(), 0.0)))] = np.nan
    return found


def _ask(climb: Climb, query: Any, work: int, shared: Any, sections: np.ndarray, own: Callable[..., Any] | None) -> Any:
    found = climb.ask(query, work, shared, sections, own)
    tol = climb.workload.settings.tol
    if verdicts := [lattice.vouches(x, tol).reshape(len(sections), -1) for x in jax.tree.leaves(found)]:
        good = np.concatenate(verdicts, axis=1).all(axis=1)
        again = np.flatnonzero(~good & (climb.report.status[sections] <= Status.INACCURATE))
        if len(again):
            inputs = own and (lambda members: own(again[members]))
            assign(
                found,
                again,
                climb.ask(replace(query, by_points=True), max(work, _POINTS), shared, sections[again], inputs),
            )
    return jax.tree.map(lambda x: x[..., :-1], found)
