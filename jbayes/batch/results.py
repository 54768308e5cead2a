"""The tables that a fit gives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jbayes.batch import keys, queries, tables
from jbayes.batch.climbing import Climb
from jbayes.batch.network import Ragged, typed
from jbayes.batch.tables import Table
from jbayes.density.space import labels
from jbayes.model import Model
from jbayes.posterior import check_levels
from jbayes.solution import LEVELS
from jbayes.status import Status

_MEASURES = ("error", "log_evidence", "evaluations", "ess", "r_hat", "divergences")
RESULT_COLUMNS = ("parameter", "mean", "sd", "q05", "q50", "q95", "n", "method", "status", *_MEASURES, "dropped")
_POINTS = 4096


class Fit:
    """The posteriors of a table's sections. Every table comes back as the kind that went in, in the order of its keys.

    A fit keeps the rows, the default summaries and where each rule stood. Anything else is computed again from those.
    """

    def __init__(self, climb: Climb) -> None:
        self._climb = climb
        self._keys = climb.network.keys
        self._labels = labels(climb.network.plan.shapes)

    @property
    def model(self) -> Model:
        return self._climb.model

    def __len__(self) -> int:
        return len(self._climb.network)

    def __repr__(self) -> str:
        counts = np.bincount(self._climb.report.status, minlength=len(Status))
        statuses = ", ".join(f"{counts[status]:,} {status.label}" for status in Status if counts[status])
        return f"<Fit of {', '.join(self._labels)} in {len(self):,} sections: {statuses}>"

    def summary(self, quantiles: Sequence[float] = LEVELS) -> Any:
        """A row a section and parameter: mean, sd and quantiles."""
        levels, report = _levels(quantiles), self._climb.report
        if set(levels) <= set(LEVELS):
            found = [report.quantiles[..., LEVELS.index(level)] for level in levels]
        elif len(self):
            found = list(np.moveaxis(self._climb.ask(queries.quantiles, 1, levels), -1, 0))
        else:
            found = [report.mean] * len(levels)
        return self._by_label(self._labels, _names(levels), [report.mean, report.sd, *found])

    def diagnostics(self) -> Any:
        """A row a section: its rows, method, status, error, evidence and cost, NUTS's checks, and the rows dropped."""
        climb = self._climb
        columns = {
            "n": climb.network.rows.counts.copy(),
            "method": ([rung.engine.name for rung in climb.rungs], climb.answered_by),
            "status": ([status.label for status in Status], climb.report.status),
            **{name: getattr(climb.report, name).copy() for name in _MEASURES},
            "dropped": climb.network.dropped.copy(),
        }
        return tables.build(self._keys, 1, columns)

    def mode(self) -> Any:
        """A row a section and parameter: the joint mode, on the parameters' own scales."""
        tables.check_free(self._keys.columns, ["mode"], "the table")
        found = self._climb.ask(queries.mode, 1024) if len(self) else self._climb.report.mean
        return self._by_label(self._labels, ["mode"], [found])

    def closed_form(self) -> Any:
        """A row a section: the numbers of its exact posterior, and the weights on prior and data."""
        names, values = _columns(self._climb.ask(queries.closed_form, 1) or [], 0)
        tables.check_free(self._keys.columns, names, "the table")
        return tables.build(self._keys, 1, {name: values[:, k].copy() for k, name in enumerate(names)})

    def derive(self, f: Callable[[dict[str, Any]], Any], quantiles: Sequence[float] = LEVELS) -> Any:
        """A row a section: the mean, sd and quantiles of f(p). An array or a dict gives a row for each `parameter`."""
        levels = _levels(quantiles)
        found = self._climb.ask(queries.Derive(f), _POINTS, levels) or [{"": np.empty((0, 2 + len(levels)))}]
        names, values = _columns(found, 1)
        return self._by_label(None if names == [""] else names, _names(levels), list(np.moveaxis(values, -1, 0)))

    def predict(self, new: Any, quantiles: Sequence[float] = LEVELS) -> Any:
        """The rows of `new`, with the mean, sd and quantiles of the response. A missing covariate gives NaN."""
        levels, table, plan = _levels(quantiles), Table(new, "the new table"), self._climb.network.plan
        if plan.predictors is None:
            raise ValueError("Only a model with likelihood= can predict: a log likelihood gives no distribution.")
        tables.check_free(table.frame.columns, _names(levels), table.name)
        groups = keys.group(table, self._keys.columns)
        sections = keys.match(self._keys, groups.keys, table.name)
        if np.any(sections < 0):
            raise ValueError(
                f"{np.sum(sections < 0):,} sections of the new table are not in the fit, first "
                f"{keys.describe(groups.keys, int(np.argmax(sections < 0)))}. "
                "To predict such a section from its prior, list it in fit(..., sections=)."
            )
        found = self._predict(Ragged.read(table, groups, plan.predictors), sections, levels)
        if groups.order is not None:
            found[groups.order] = found.copy()
        return tables.extend(table, {name: found[:, k].copy() for k, name in enumerate(_names(levels))})

    def _predict(self, rows: Ragged, sections: np.ndarray, levels: np.ndarray) -> np.ndarray:
        climb = self._climb
        found = np.empty((rows.counts.sum(), 2 + len(levels)))
        capacities = 16 ** np.ceil(np.log2(np.maximum(rows.counts, 2)) / 4).astype(int)
        for capacity in np.unique(capacities[rows.counts > 0]).tolist():
            chosen = np.flatnonzero(capacities == capacity)
            chosen = chosen[keys.stable_order(rows.counts[chosen])]
            mask = np.arange(capacity) < rows.counts[chosen, None]

            def own(members: np.ndarray, chosen: Any = chosen, mask: Any = mask) -> Any:
                columns = typed(rows.padded(chosen[members], mask.shape[1]), climb.network.plan.columns)[0]
                return {name: column.T for name, column in columns.items()}, mask[members]

            work = capacity if climb.rungs[0].engine.name == "conjugate" else max(capacity, _POINTS)
            answers = climb.ask(queries.predict, work, levels, sections[chosen], own)
            found[(rows.starts[chosen, None] + np.arange(capacity))[mask]] = answers[mask]
        exact = typed(rows.columns, climb.network.plan.columns)[1]
        found[~(np.ones(len(found), bool) & exact & ~np.isnan(sum(rows.columns.values(), 0.0)))] = np.nan
        return found

    def _by_label(self, names: list[str] | None, columns: list[str], values: list[np.ndarray]) -> Any:
        """A row a section and name, from arrays that have a row a section and a column a name."""
        label = (
            {} if names is None else {"parameter": (names, np.tile(np.arange(len(names), dtype=np.int32), len(self)))}
        )
        numbers = {column: value.flatten() for column, value in zip(columns, values, strict=True)}
        return tables.build(self._keys, len(names or [0]), label | numbers)


def _levels(quantiles: Any) -> np.ndarray:
    levels = np.array(list(dict.fromkeys(np.atleast_1d(np.asarray(quantiles, float)).tolist())))
    check_levels(levels)
    return levels


def _names(levels: np.ndarray) -> list[str]:
    return ["mean", "sd", *map(tables.quantile_name, levels)]


def _columns(found: list[dict[str, np.ndarray]], trailing: int) -> tuple[list[str], np.ndarray]:
    """Labels for every element of the named arrays, and the elements side by side along the second axis."""
    named = {name: value for entry in found for name, value in entry.items()}
    names = labels({name: value.shape[1 : value.ndim - trailing] for name, value in named.items()})
    parts = [
        np.reshape(x, (len(x), int(np.prod(x.shape[1 : x.ndim - trailing])), *x.shape[x.ndim - trailing :]))
        for x in named.values()
    ]
    return names, np.concatenate(parts, axis=1) if parts else np.empty((0, 0))
