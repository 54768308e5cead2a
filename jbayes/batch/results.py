"""The tables that a fit gives."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jbayes.batch import checking, deriving, drawing, queries, storage, updating, weights
from jbayes.batch.failures import report_failures
from jbayes.batch.pooling import as_fitted
from jbayes.batch.solving import METHODS, Solved
from jbayes.engines.contract import LEVELS
from jbayes.model.beliefs import Model
from jbayes.model.family import as_age
from jbayes.model.space import labels
from jbayes.model.status import Status
from jbayes.numerics.trees import take
from jbayes.posterior import export
from jbayes.posterior.result import check_levels, check_parameter, default_places
from jbayes.tables import frames, keys
from jbayes.tables.frames import Table

_MEASURES = ("error", "log_evidence", "evaluations", "ess", "r_hat", "divergences")
RESULT_COLUMNS = ("parameter", "mean", "sd", "q05", "q50", "q95", "n", "method", "status", *_MEASURES, "dropped")


class Posteriors:
    """The tables that both a fit and its shared parameters give."""

    def __init__(self, solved: Solved) -> None:
        self.solved = solved
        self._dataset = solved.workload.dataset
        self._keys = self._dataset.keys
        self._labels = labels(self._dataset.layout.shapes)

    def __len__(self) -> int:
        return len(self._dataset)

    def __repr__(self) -> str:
        counts = np.bincount(self.solved.report.status, minlength=len(Status))
        statuses = ", ".join(f"{counts[status]:,} {status.label}" for status in Status if counts[status])
        return f"<{type(self).__name__} of {', '.join(self._labels)} in {len(self):,} sections: {statuses}>"

    def summary(self, quantiles: Sequence[float] = LEVELS) -> Any:
        """A row a section and parameter: mean, sd and quantiles."""
        levels, report = read_levels(quantiles), self.solved.report
        if (places := default_places(levels)) is not None:
            found = [report.quantiles[..., place] for place in places]
        elif len(self):
            found = list(np.moveaxis(deriving.quantiles(self.solved, levels), -1, 0))
        else:
            found = [report.mean] * len(levels)
        return self._by_label(self._labels, summary_names(levels), [report.mean, report.sd, *found])

    def diagnostics(self) -> Any:
        """A row a section: its rows, method, status, error, evidence and cost, NUTS's checks, and the rows dropped."""
        solved, (used, dropped) = self.solved, self._used_and_dropped()
        columns = {
            "n": used,
            "method": (METHODS, solved.answers.method),
            "status": ([status.label for status in Status], solved.report.status),
            **{name: getattr(solved.report, name).copy() for name in _MEASURES},
            "dropped": dropped,
        }
        return frames.build(self._keys, 1, columns)

    def derive(self, f: Callable[[dict[str, Any]], Any], quantiles: Sequence[float] = LEVELS) -> Any:
        """A row a section: the mean, sd and quantiles of f(p). An array or a dict gives a row for each `parameter`."""
        levels = read_levels(quantiles)
        known = self.solved.workload.model.known
        query = queries.Derive.of(f, self._dataset.layout.shapes | (known.shapes if known else {}))
        found = deriving.derive(self.solved, query, levels) or [{"": np.empty((0, 2 + len(levels)))}]
        names, values = _columns(found, 1)
        return self._by_label(None if names == [""] else names, summary_names(levels), list(np.moveaxis(values, -1, 0)))

    def density(self, parameter: str, x: Any) -> Any:
        """A row a section, element of the parameter and value: the marginal `density` at `x`."""
        check_parameter(parameter, self._dataset.layout.shapes)
        frames.check_free(self._keys.columns, ["x", "density"], "the table")
        x, names = np.ravel(np.asarray(x, float)), labels({parameter: self._dataset.layout.shapes[parameter]})
        found = self.solved.ask(queries.MarginalPdf(parameter), 16 * len(x), x) if len(self) else np.empty((0, 0, 0))
        columns = {
            "parameter": (names, np.tile(np.repeat(np.arange(len(names)), len(x)), len(self))),
            "x": np.tile(x, len(self) * len(names)),
            "density": found.swapaxes(1, 2).ravel(),
        }
        return frames.build(self._keys, len(names) * len(x), columns)

    def correlation(self) -> Any:
        """A row a section and ordered pair of parameters: their `correlation`, or NaN where an sd does not exist."""
        frames.check_free(self._keys.columns, ["other", "correlation"], "the table")
        size = len(self._labels)
        drawing.check_size(len(self) * size**2)
        first, second = np.tile(np.indices((size, size), np.int32).reshape(2, -1), len(self))
        found = deriving.correlations(self.solved).ravel() if len(self) else np.empty(0)
        columns = {"parameter": (self._labels, first), "other": (self._labels, second), "correlation": found}
        return frames.build(self._keys, size**2, columns)

    def draws(self, count: int = 1000, seed: int = 0) -> Any:
        """A row a section and `draw`, with a column for each parameter: independent draws from the joint posterior.

        Shared parameters have columns too, and one draw has the same values of them in every section.
        """
        names = [*self._labels, *self.solved.workload.model.form.shared]
        frames.check_free(self._keys.columns, ["draw", *names], "the table")
        if "draw" in names:
            raise ValueError("The parameter 'draw' has the name of the column that numbers the draws. Rename it.")
        found = drawing.draw(self.solved, count, seed)
        names, values = _columns([{name: x.reshape(-1, *x.shape[2:]) for name, x in found.items()}], 0)
        columns = {name: values[:, k].copy() for k, name in enumerate(names)}
        return frames.build(self._keys, count, {"draw": np.tile(np.arange(count), len(self))} | columns)

    def _used_and_dropped(self) -> tuple[np.ndarray, np.ndarray]:
        return weights.units(self.solved.workload), self._dataset.dropped.copy()

    def _by_label(self, names: list[str] | None, columns: list[str], values: list[np.ndarray]) -> Any:
        """A row a section and name, from arrays that have a row a section and a column a name."""
        label = (
            {} if names is None else {"parameter": (names, np.tile(np.arange(len(names), dtype=np.int32), len(self)))}
        )
        numbers = {column: value.flatten() for column, value in zip(columns, values, strict=True)}
        return frames.build(self._keys, len(names or [0]), label | numbers)


class SharedFit(Posteriors):
    """The posterior of the parameters that sections share, as that of one section.

    In `diagnostics`, `n` counts the sections that speak for them, and `dropped` those that have no posterior.
    `log_evidence` is the whole table's.
    """

    def _used_and_dropped(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.solved.workload.model.known is not None
        points = self.solved.workload.model.known.points
        assert points is not None
        return np.array([points.used]), np.array([points.left_out])


class Fit(Posteriors):
    """The posteriors of a table's sections. Every table comes back as the kind that went in, in the order of its keys.

    A fit keeps the rows, the default summaries and where each rule stood. Anything else is computed again from those.
    """

    @property
    def model(self) -> Model:
        return self.solved.workload.model

    @cached_property
    def shared(self) -> SharedFit:
        """The parameters that the model names in `shared=`."""
        if self.model.shared_points is None:
            raise AttributeError("The sections of this fit share no parameters. Give the model shared=.")
        return SharedFit(as_fitted(self.solved.workload))

    def mode(self) -> Any:
        """A row a section and parameter: the joint mode on the parameters' own scales, shared ones at their centre."""
        frames.check_free(self._keys.columns, ["mode"], "the table")
        found = self.solved.ask(queries.mode, 1024) if len(self) else self.solved.report.mean
        return self._by_label(self._labels, ["mode"], [found])

    def closed_form(self) -> Any:
        """A row a section: the numbers of its exact posterior, and the weights on prior and data."""
        names, values = _columns(self.solved.ask(queries.closed_form, 1) or [], 0)
        frames.check_free(self._keys.columns, names, "the table")
        return frames.build(self._keys, 1, {name: values[:, k].copy() for k, name in enumerate(names)})

    def predict(self, new: Any, quantiles: Sequence[float] = LEVELS) -> Any:
        """The rows of `new`, with the mean, sd and quantiles of the response. A missing covariate gives NaN.

        Where sections share parameters, one that the fit has not seen is taken for one more of the network's.
        """
        levels, table, age = read_levels(quantiles), Table(new, "the new table"), self.model.family.age_column
        frames.check_free(table.frame.columns, summary_names(levels), table.name)
        ages = as_age(table.numbers(str(age)), 0, np) if age in table.frame.columns else np.zeros(0)
        found = deriving.predict_table(self.solved, table, levels, ages if ages.any() else None)
        return frames.extend(table, {name: found[:, k].copy() for k, name in enumerate(summary_names(levels))})

    def check(self) -> Any:
        """A row a reading: its `row` in the table, and how well the rest of its section predicts it.

        `log_predictive` is its log density and `pit` its place in the CDF, within 0.1 and 0.015 of what a fit without
        it gives. Both are NaN where there is no such posterior. An `outlier` is in the last thousandth of a tail.
        """
        names = ["row", "log_predictive", "pit", "outlier"]
        frames.check_free(self._keys.columns, names, "the table")
        found = checking.check(self.solved)
        return frames.build(self._keys, self._dataset.rows.counts, {name: getattr(found, name) for name in names})  # type: ignore[arg-type]

    def select(self, sections: Any) -> "Fit":
        """The fit of some sections: those in a table with the `by` columns, or the one with this key."""
        chosen = keys.find(self._keys, sections)
        return Fit(Solved(self.solved.workload.take(chosen), take(self.solved.answers, chosen)))

    def update(self, more: Any, sections: Any = None) -> "Fit":
        """A new fit of all the rows, with the same settings. `sections` adds or replaces sections' attributes."""
        return Fit(report_failures(updating.update(self.solved, more, sections)))

    def save(self, path: Any) -> None:
        """Write the rows, answers and settings to one file, which replaces an old one only once it is whole."""
        storage.save(self.solved, path)

    def to_arviz(self, draws: int = 1000, seed: int = 0, log_likelihood: bool | None = None) -> Any:
        """Independent draws from each posterior, with a `section` dimension. Needs the `arviz` extra.

        Args:
            log_likelihood: whether to add that of each reading, along a `row` dimension, for `arviz.loo`. By default it
                is added where the model has one for each row, and it is within the limit on size.
        """
        if not len(self):
            raise ValueError("The fit has no sections, and so no draws for ArviZ.")
        found, is_joint = drawing.draw(self.solved, draws, seed), self.model.form.log_joint_likelihood is not None
        if log_likelihood is None:
            units = weights.of_rows(self._dataset.rows.compact(), self.model.weight)
            log_likelihood = not (is_joint or np.any(units % 1)) and units.sum() * draws <= drawing.MOST_NUMBERS
        pointwise = drawing.log_likelihoods(self.solved, found) if log_likelihood else None
        ordered = {name: np.moveaxis(x, 1, 0) for name, x in found.items()}
        if not self._keys.columns:
            return export.to_arviz({name: x[:, 0] for name, x in ordered.items()}, {}, pointwise)
        shared = {name: np.fmax.reduce(found[name]) for name in self.model.form.shared}  # a failed section's are NaN
        return export.to_arviz(ordered | shared, {"section": keys.as_labels(self._keys)}, pointwise, shared)


def read_levels(quantiles: Any) -> np.ndarray:
    levels = np.array(list(dict.fromkeys(np.atleast_1d(np.asarray(quantiles, float)).tolist())))
    check_levels(levels)
    return levels


def summary_names(levels: np.ndarray) -> list[str]:
    return ["mean", "sd", *map(frames.quantile_name, levels)]


def _columns(found: list[dict[str, np.ndarray]], trailing: int) -> tuple[list[str], np.ndarray]:
    """Labels for every element of the named arrays, and the elements side by side along the second axis."""
    named = {name: value for entry in found for name, value in entry.items()}
    names = labels({name: value.shape[1 : value.ndim - trailing] for name, value in named.items()})
    parts = [
        np.reshape(x, (len(x), int(np.prod(x.shape[1 : x.ndim - trailing])), *x.shape[x.ndim - trailing :]))
        for x in named.values()
    ]
    return names, np.concatenate(parts, axis=1) if parts else np.empty((0, 0))
