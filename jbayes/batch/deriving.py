"""Summaries of functions of the parameters and of new responses, each refined until it is good enough."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float, PyTree

from jbayes.batch import queries
from jbayes.batch.dataset import Ragged, by_row, typed
from jbayes.batch.pooling import with_unseen
from jbayes.batch.programs import OwnInputs
from jbayes.batch.solving import Solved
from jbayes.model.beliefs import CANNOT_PREDICT
from jbayes.model.family import AGE
from jbayes.model.status import Status
from jbayes.numerics.trees import assign, take
from jbayes.posterior.summaries import Summaries, Way
from jbayes.tables import keys
from jbayes.tables.frames import Table

_POINTS = 4096  # that the usual way by points holds
_NODES = 256  # that the way by nodes holds, roughly
_FEW_ROWS = 16  # the least that a section is padded to
_PADDED_ROWS = 2**24  # whose answers are held at once

MaskedRows = tuple[dict[str, np.ndarray], np.ndarray]  # some sections' rows, and their masks
RowsOf = Callable[[np.ndarray], MaskedRows]  # from the positions of some sections
_Refinable = queries.Quantiles | queries.Correlation | queries.Derive | queries.Predict  # those that have a `way`


def derive(
    solved: Solved, query: queries.Derive, levels: np.ndarray, arguments: Sequence[PyTree] = (), count: int = 1
) -> list[dict[str, Float[np.ndarray, "sections ..."]]]:
    """Named arrays with a row a section, and the summaries on a last axis. `count` is about how many there are."""
    return _ask(
        solved, query, _NODES * min(count, 8), (levels, tuple(arguments)), np.arange(len(solved.workload)), None
    )


def quantiles(solved: Solved, levels: Float[np.ndarray, " levels"]) -> Float[np.ndarray, "sections elements levels"]:
    return _ask(solved, queries.Quantiles(), 1, levels, np.arange(len(solved.workload)), None)


def correlations(solved: Solved) -> Float[np.ndarray, "sections elements elements"]:
    """They are NaN for an element whose sd does not exist."""
    found = _ask(solved, queries.Correlation(), _NODES, None, np.arange(len(solved.workload)), None)
    has_sd = np.isfinite(solved.report.sd) & (solved.report.sd > 0)
    found[:, np.eye(has_sd.shape[1], dtype=bool)] = 1
    return np.where(has_sd[:, :, None] & has_sd[:, None, :], found, np.nan)


def predict_table(
    solved: Solved, table: Table, levels: np.ndarray, ages: Float[np.ndarray, " rows"] | None, moments: bool = True
) -> np.ndarray:
    """The summaries for each row of a table. `ages` is None, or has the age that each has reached."""
    if (predictors := solved.workload.dataset.layout.predictors) is None:
        raise ValueError(CANNOT_PREDICT)
    solved = solved if solved.workload.model.shared_points is None else with_unseen(solved, table)
    dataset = solved.workload.dataset
    groups = keys.group(table, dataset.keys.columns)
    sections = keys.match(dataset.keys, groups.keys, table.name)
    if np.any(sections < 0):
        raise ValueError(
            f"{np.sum(sections < 0):,} sections of {table.name} are not in the fit, first "
            f"{keys.describe(groups.keys, int(np.argmax(sections < 0)))}. "
            "To predict such a section from its prior, list it in fit(..., sections=)."
        )
    rows = Ragged.read(table, groups, predictors)
    if ages is not None:
        rows.columns[AGE] = ages if groups.order is None else ages[groups.order]
    found = predict(solved, rows, sections, levels, moments)
    if groups.order is not None:
        found[groups.order] = found.copy()
    return found


def predict(solved: Solved, rows: Ragged, sections: np.ndarray, levels: np.ndarray, moments: bool = True) -> np.ndarray:
    """The summaries for each of the new rows, whose sections are these."""
    layout = solved.workload.dataset.layout
    dtypes, work = layout.columns | {AGE: float}, 1 if layout.has_closed_form and AGE not in rows.columns else _NODES

    def ask(chosen: np.ndarray, capacity: int, own: RowsOf) -> np.ndarray:
        return _ask(solved, queries.Predict(moments), max(capacity, work), levels, sections[chosen], own)

    found = for_rows(rows, dtypes, ask, 2 + len(levels))
    usable = np.ones(len(found), bool) & typed(rows.columns, dtypes)[1]
    for column in rows.columns.values():
        usable &= ~by_row(np.isnan(column))
    found[~usable] = np.nan
    return found


def for_rows(
    rows: Ragged, dtypes: Mapping[str, type], ask: Callable[[np.ndarray, int, RowsOf], np.ndarray], width: int
) -> np.ndarray:
    """`width` numbers for each row. Sections of like length are padded and asked together.

    ask(sections, capacity, rows_of) gives an array with the axes (sections, capacity, width).
    """
    found = np.empty((rows.counts.sum(), width))
    capacities = _capacities(rows.counts)
    for capacity in np.unique(capacities[rows.counts > 0]).tolist():
        alike = np.flatnonzero((capacities == capacity) & (rows.counts > 0))
        alike = alike[keys.stable_order(rows.counts[alike])]
        for chosen in np.array_split(alike, min(-(-len(alike) * capacity // _PADDED_ROWS), len(alike))):
            mask = np.arange(capacity) < rows.counts[chosen, None]

            def own(members: np.ndarray, chosen: np.ndarray = chosen, mask: np.ndarray = mask) -> MaskedRows:
                return typed(rows.padded(chosen[members], mask.shape[1]), dtypes)[0], mask[members]

            found[(rows.starts[chosen, None] + np.arange(capacity))[mask]] = ask(chosen, capacity, own)[mask]
    return found


def _capacities(counts: np.ndarray) -> np.ndarray:
    """The padded length for each count of rows. Each distinct one is a program to trace, and padding costs memory."""
    longest = max(1 << (int(counts.max(initial=1)) - 1).bit_length(), _FEW_ROWS)
    steps = np.minimum(2 * _FEW_ROWS * 16 ** np.arange(8), longest)
    return steps[np.searchsorted(steps, counts)]


def points_of(way: Way) -> int:
    """About how many points a section holds when a query takes that way."""
    return way.value or _POINTS


def _ask(
    solved: Solved, query: _Refinable, work: int, shared: PyTree, sections: np.ndarray, own: OwnInputs | None
) -> PyTree:
    """The values of a query that gives `Summaries`. A section tries the next `Way` while it is inaccurate."""
    found, tol = solved.ask(query, work, shared, sections, own), solved.workload.settings.tol
    parts, structure = jax.tree.flatten(found, _is_summaries)
    status = solved.report.status[sections]
    for way in list(Way)[1:] if parts else []:
        wanted = np.concatenate([part.wants(way, tol).reshape(len(sections), -1) for part in parts], axis=1).any(axis=1)
        # More points cannot mend a posterior that is itself inaccurate.
        again = np.flatnonzero(wanted & (status <= (Status.INACCURATE if way is Way.POINTS else Status.OK)))
        if len(again):
            inputs = None if own is None else _among(own, again)
            more = solved.ask(replace(query, way=way), max(work, points_of(way)), shared, sections[again], inputs)
            for part, new in zip(parts, jax.tree.leaves(more, _is_summaries), strict=True):
                assign(part, again, take(part, again).better_of(new, np))
    is_ok = status == Status.OK
    vouched = [x.vouched(tol, is_ok.reshape(-1, *[1] * (x.values.ndim - 1)), np) for x in parts]
    return jax.tree.unflatten(structure, vouched)


def _among(own: OwnInputs, chosen: np.ndarray) -> OwnInputs:
    """The same inputs, by position in `chosen`."""
    return lambda members: own(chosen[members])


def _is_summaries(node: object) -> bool:
    return isinstance(node, Summaries)
