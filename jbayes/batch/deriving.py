"""Summaries of functions of the parameters and of new responses, each refined until it is good enough."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jbayes.batch import queries
from jbayes.batch.climbing import Climb
from jbayes.batch.network import Ragged, by_row, typed
from jbayes.model.beliefs import CANNOT_PREDICT
from jbayes.model.family import AGE
from jbayes.model.status import Status
from jbayes.numerics.trees import assign, take
from jbayes.posterior.summaries import Summaries, Way
from jbayes.tables import keys
from jbayes.tables.frames import Table

_POINTS = 4096  # that the usual way by points holds
_NODES = 256


def derive(
    climb: Climb, query: queries.Derive, levels: np.ndarray, arguments: Sequence[Any] = (), count: int = 1
) -> Any:
    """Named arrays with a row a section, and the summaries on a last axis. `count` is about how many there are."""
    return _ask(climb, query, _NODES * min(count, 8), (levels, tuple(arguments)), np.arange(len(climb.workload)), None)


def quantiles(climb: Climb, levels: np.ndarray) -> np.ndarray:
    """By section, element and level."""
    return _ask(climb, queries.Quantiles(), 1, levels, np.arange(len(climb.workload)), None)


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
    usable = np.ones(len(found), bool) & typed(rows.columns, dtypes)[1]
    for column in rows.columns.values():
        usable &= ~by_row(np.isnan(column))
    found[~usable] = np.nan
    return found


def _ask(climb: Climb, query: Any, work: int, shared: Any, sections: np.ndarray, own: Callable[..., Any] | None) -> Any:
    """The values of a query that gives `Summaries`. Sections go on to the next way while any of theirs wants it."""
    found, tol = climb.ask(query, work, shared, sections, own), climb.workload.settings.tol
    parts, structure = jax.tree.flatten(found, _is_summaries)
    status = climb.report.status[sections]
    for way in list(Way)[1:] if parts else []:
        wanted = np.concatenate([part.wants(way, tol).reshape(len(sections), -1) for part in parts], axis=1).any(axis=1)
        # More points cannot mend a posterior that is itself inaccurate.
        again = np.flatnonzero(wanted & (status <= (Status.INACCURATE if way is Way.POINTS else Status.OK)))
        if len(again):
            inputs = own and (lambda members, again=again: own(again[members]))
            more = climb.ask(replace(query, way=way), max(work, way.value or _POINTS), shared, sections[again], inputs)
            for part, new in zip(parts, jax.tree.leaves(more, _is_summaries), strict=True):
                assign(part, again, take(part, again).better_of(new, np))
    is_ok = status == Status.OK
    vouched = [x.vouched(tol, is_ok.reshape(-1, *[1] * (x.values.ndim - 1)), np) for x in parts]
    return jax.tree.unflatten(structure, vouched)


def _is_summaries(node: object) -> bool:
    return isinstance(node, Summaries)
