"""The tables that a fit gives."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jbayes.batch import checking, deriving, drawing, queries, storage, updating, weights
from jbayes.batch.failures import report_failures
from jbayes.batch.pooling import as_fitted
from jbayes.batch.solving import METHODS, Solved
from jbayes.engines.contract import LEVELS
from jbayes.model.beliefs import Model
from jbayes.model.family import as_age
from jbayes.model.space import Parameters, labels
from jbayes.model.status import Status
from jbayes.numerics.trees import take
from jbayes.posterior import export
from jbayes.posterior.result import check_levels, check_parameter, default_places
from jbayes.tables import frames, keys
from jbayes.tables.frames import NativeTable, Table

if TYPE_CHECKING:
    from arviz import InferenceData
    from xarray import DataTree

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

    def summary(self, quantiles: Sequence[float] = LEVELS) -> NativeTable:
        """Summarise the posterior of each parameter.

        Args:
            quantiles: the levels of the quantiles. Each names a column: 0.05 gives `q05`, and 0.975 gives `q97.5`.

        Returns:
            A table with a row for each section and parameter: `parameter`, `mean`, `sd` and the quantiles.

        Example:
            >>> table = fit.summary()
            >>> list(table.columns)
            ['section', 'parameter', 'mean', 'sd', 'q05', 'q50', 'q95']
            >>> table.query("parameter == 'initial'")["mean"].round(1).tolist()
            [0.9, 0.8]
        """
        levels, report = read_levels(quantiles), self.solved.report
        if (places := default_places(levels)) is not None:
            found = [report.quantiles[..., place] for place in places]
        elif len(self):
            found = list(np.moveaxis(deriving.quantiles(self.solved, levels), -1, 0))
        else:
            found = [report.mean] * len(levels)
        return self._by_label(self._labels, summary_names(levels), [report.mean, report.sd, *found])

    def diagnostics(self) -> NativeTable:
        """Say how each section was fitted, and how accurately.

        Returns:
            A table with a row for each section. `n` counts the rows that were used, or their weights, and `dropped` the
            rows with no response or a weight of zero. `method`, `status`, `error` (in posterior sds), `log_evidence`
            and `evaluations` describe the answer. `ess`, `r_hat` and `divergences` are NaN except from NUTS, which
            gives no `log_evidence`.

        Example:
            >>> fit.diagnostics()[["section", "n", "method", "status"]]
              section  n      method status
            0       A  4  quadrature     ok
            1       B  3  quadrature     ok
        """
        solved, (used, dropped) = self.solved, self._used_and_dropped()
        columns: dict[str, frames.ResultColumn] = {
            "n": used,
            "method": (METHODS, solved.answers.method),
            "status": ([status.label for status in Status], solved.report.status),
            **{name: getattr(solved.report, name).copy() for name in _MEASURES},
            "dropped": dropped,
        }
        return frames.build(self._keys, 1, columns)

    def derive(self, f: Callable[[Parameters], queries.Quantities], quantiles: Sequence[float] = LEVELS) -> NativeTable:
        """Summarise the posterior of a function of the parameters.

        Args:
            f: a JAX function of a dict of parameters, shared ones included. It returns a number, an array or a dict of
                those.
            quantiles: the levels of the quantiles. Each names a column: 0.05 gives `q05`, and 0.975 gives `q97.5`.

        Returns:
            A table with a row for each section: `mean`, `sd` and the quantiles. An array or a dict gives a row for each
            of its elements, which `parameter` names.

        Example:
            >>> yearly_wear = fit.derive(lambda p: p["rate"] / p["initial"])
            >>> yearly_wear["q50"].round(2).tolist()
            [0.08, 0.04]
        """
        levels = read_levels(quantiles)
        known = self.solved.workload.model.known
        query = queries.Derive.of(f, self._dataset.layout.shapes | (known.shapes if known else {}))
        found = deriving.derive(self.solved, query, levels) or [{"": np.empty((0, 2 + len(levels)))}]
        names, values = _columns(found, 1)
        return self._by_label(None if names == [""] else names, summary_names(levels), list(np.moveaxis(values, -1, 0)))

    def density(self, parameter: str, x: ArrayLike) -> NativeTable:
        """Evaluate the marginal posterior density of one parameter.

        Args:
            parameter: its name.
            x: the values at which to evaluate it.

        Returns:
            A table with a row for each section, element of the parameter and value: `parameter`, `x` and `density`.

        Example:
            >>> fit.density("rate", [0.06])["density"].round().tolist()
            [30.0, 7.0]
        """
        check_parameter(parameter, self._dataset.layout.shapes)
        frames.check_free(self._keys.columns, ["x", "density"], "the table")
        x, names = np.ravel(np.asarray(x, float)), labels({parameter: self._dataset.layout.shapes[parameter]})
        found = self.solved.ask(queries.MarginalPdf(parameter), 16 * len(x), x) if len(self) else np.empty((0, 0, 0))
        columns: dict[str, frames.ResultColumn] = {
            "parameter": (names, np.tile(np.repeat(np.arange(len(names)), len(x)), len(self))),
            "x": np.tile(x, len(self) * len(names)),
            "density": found.swapaxes(1, 2).ravel(),
        }
        return frames.build(self._keys, len(names) * len(x), columns)

    def correlation(self) -> NativeTable:
        """Find the posterior correlations of the parameters.

        Returns:
            A table with a row for each section and ordered pair: `parameter`, `other` and `correlation`, which is NaN
            where an sd does not exist.

        Example:
            >>> pairs = fit.correlation().query("parameter == 'initial' and other == 'rate'")
            >>> (pairs["correlation"] < -0.8).tolist()
            [True, True]
        """
        frames.check_free(self._keys.columns, ["other", "correlation"], "the table")
        size = len(self._labels)
        drawing.check_size(len(self) * size**2)
        first, second = np.tile(np.indices((size, size), np.int32).reshape(2, -1), len(self))
        found = deriving.correlations(self.solved).ravel() if len(self) else np.empty(0)
        columns: dict[str, frames.ResultColumn] = {
            "parameter": (self._labels, first),
            "other": (self._labels, second),
            "correlation": found,
        }
        return frames.build(self._keys, size**2, columns)

    def draws(self, count: int = 1000, seed: int = 0) -> NativeTable:
        """Draw independently from each section's joint posterior.

        Args:
            count: the number of draws for each section.
            seed: the random seed.

        Returns:
            A table with a row for each section and `draw`, and a column for each parameter. Shared parameters have
            columns too, and one draw has the same values of them in every section.

        Example:
            >>> table = fit.draws(100)
            >>> len(table), list(table.columns)
            (200, ['section', 'draw', 'initial', 'rate', 'sigma'])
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

    def _by_label(self, names: list[str] | None, columns: list[str], values: list[np.ndarray]) -> NativeTable:
        """A row a section and name, from arrays that have a row a section and a column a name."""
        label = (
            {} if names is None else {"parameter": (names, np.tile(np.arange(len(names), dtype=np.int32), len(self)))}
        )
        numbers = {column: value.flatten() for column, value in zip(columns, values, strict=True)}
        return frames.build(self._keys, len(names or [0]), label | numbers)


class SharedFit(Posteriors):
    """The posterior of the parameters that all sections share, as `Fit.shared` gives it.

    Its tables are those of a `Fit` of one section, with no columns to name it. In `diagnostics`, `n` counts the
    sections that were used, and `dropped` those that have no posterior. `log_evidence` is the whole table's.
    """

    def _used_and_dropped(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.solved.workload.model.known is not None
        points = self.solved.workload.model.known.points
        assert points is not None
        return np.array([points.used]), np.array([points.left_out])


class Fit(Posteriors):
    """The posteriors of a table's sections, as `fit` and `load` give them.

    Every result is the kind of table that went in. Its first columns name the section, and sections are sorted by
    those, with any that are only listed in `sections=` last.

    A fit keeps the rows, the default summaries and where each engine looked. Anything else is computed again from
    those.
    """

    @property
    def model(self) -> Model:
        """The model as it was traced for this fit."""
        return self.solved.workload.model

    @cached_property
    def shared(self) -> SharedFit:
        """The posterior of the parameters that the model names in `shared=`, as a `SharedFit`.

        Example:
            >>> jb.fit(pooled, surveys, by="section").shared.summary()["mean"].round(1).tolist()
            [1.2]
        """
        if self.model.shared_points is None:
            raise AttributeError("The sections of this fit share no parameters. Give the model shared=.")
        return SharedFit(as_fitted(self.solved.workload))

    def mode(self) -> NativeTable:
        """Find each section's joint posterior mode, on the parameters' own scales.

        Shared parameters are held at the centre of their posterior.

        Returns:
            A table with a row for each section and parameter: `parameter` and `mode`.

        Example:
            >>> fit.mode().query("parameter == 'sigma'")["mode"].round(2).tolist()
            [0.05, 0.06]
        """
        frames.check_free(self._keys.columns, ["mode"], "the table")
        found = self.solved.ask(queries.mode, 1024) if len(self) else self.solved.report.mean
        return self._by_label(self._labels, ["mode"], [found])

    def closed_form(self) -> NativeTable:
        """Give the numbers of each exact posterior, for a fit by the conjugate engine.

        Returns:
            A table with a row for each section. Its columns depend on the model: the posterior's own numbers
            and, for a regression, the weights on prior and data.

        Example:
            >>> counts = jb.models.poisson("failed", exposure="years", prior={"rate": dist.Gamma(2, 20)})
            >>> failures = jb.fit(counts, pumps, by="fleet")
            >>> failures.closed_form()
              fleet  shape  rate
            0     A    5.0  52.0
            1     B    3.0  53.0
        """
        names, values = _columns(self.solved.ask(queries.closed_form, 1) or [], 0)
        frames.check_free(self._keys.columns, names, "the table")
        return frames.build(self._keys, 1, {name: values[:, k].copy() for k, name in enumerate(names)})

    def predict(self, new: NativeTable, quantiles: Sequence[float] = LEVELS) -> NativeTable:
        """Predict the response of new rows, with both the parameters' uncertainty and the noise.

        Where sections share parameters, one that the fit has not seen is taken for one more of their population.
        Otherwise it is an error.

        Args:
            new: a table with the `by` columns and the covariates. A missing covariate gives NaN.
            quantiles: the levels of the quantiles. Each names a column: 0.05 gives `q05`, and 0.975 gives `q97.5`.

        Returns:
            The rows of `new`, with the `mean`, `sd` and quantiles of the response.

        Example:
            >>> new = pd.DataFrame({"section": ["A", "B"], "age": 10})
            >>> fit.predict(new)["mean"].round(1).tolist()
            [1.5, 1.2]
        """
        levels, table, age = read_levels(quantiles), Table(new, "the new table"), self.model.family.age_column
        frames.check_free(table.frame.columns, summary_names(levels), table.name)
        ages = as_age(table.numbers(str(age)), 0, np) if age in table.frame.columns else np.zeros(0)
        found = deriving.predict_table(self.solved, table, levels, ages if ages.any() else None)
        return frames.extend(table, {name: found[:, k].copy() for k, name in enumerate(summary_names(levels))})

    def check(self) -> NativeTable:
        """Check how well each reading is predicted by the rest of its section (leave-one-out).

        Returns:
            A table with a row for each reading. `row` is its position in the table that was fitted. `log_predictive` is
            its log predictive density and `pit` its place in the predictive CDF, within 0.1 and 0.015 of what a fit
            without it gives. Both are NaN where there is no such posterior. An `outlier` is in the last thousandth of a
            tail.

        Example:
            >>> checks = fit.check()
            >>> list(checks.columns)
            ['section', 'row', 'log_predictive', 'pit', 'outlier']
            >>> int(checks["outlier"].sum())
            0
        """
        names = ["row", "log_predictive", "pit", "outlier"]
        frames.check_free(self._keys.columns, names, "the table")
        found = checking.check(self.solved)
        return frames.build(self._keys, self._dataset.rows.counts, {name: getattr(found, name) for name in names})

    def select(self, sections: NativeTable | Hashable) -> "Fit":
        """Narrow the fit to some of its sections.

        Args:
            sections: a table with the `by` columns, or the key of one section. A key of several columns is a tuple.

        Returns:
            A `Fit` of those sections alone.

        Example:
            >>> fit.select("B").diagnostics()["n"].tolist()
            [3]
        """
        chosen = keys.find(self._keys, sections)
        return Fit(Solved(self.solved.workload.take(chosen), take(self.solved.answers, chosen)))

    def update(self, more: NativeTable, sections: NativeTable | None = None) -> "Fit":
        """Add rows, and fit again with the same settings.

        Only the sections that change are fitted again, unless the model has shared parameters to find.

        Args:
            more: a table of further rows, of known sections or new ones.
            sections: a table that adds or replaces sections' attributes.

        Returns:
            A new `Fit` of all the rows. This one is unchanged.

        Example:
            >>> more = pd.DataFrame({"section": ["B"], "age": [12], "iri": [1.3]})
            >>> fit.update(more).diagnostics()["n"].tolist()
            [4, 4]
        """
        return Fit(report_failures(updating.update(self.solved, more, sections)))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the rows, answers and settings to one file, which `load` reads.

        Args:
            path: the file. It replaces an old one only once it is whole.

        Example:
            >>> fit.save("roughness.jbayes")
        """
        storage.save(self.solved, path)

    def to_arviz(
        self, draws: int = 1000, seed: int = 0, log_likelihood: bool | None = None
    ) -> "InferenceData | DataTree":
        """Export independent draws from each posterior to ArviZ. This needs the `arviz` extra.

        Args:
            draws: the number of draws for each section.
            seed: the random seed.
            log_likelihood: whether to add that of each reading, along a `row` dimension, for `arviz.loo`. By default it
                is added where the model has one for each row, and it is within the limit on size.

        Returns:
            An `InferenceData` from ArviZ 0.x, or a `DataTree` from 1.x. It has one chain and, for a fit with `by`, a
            `section` dimension.

        Example:
            >>> fit.to_arviz(100, log_likelihood=False).posterior["rate"].shape
            (1, 100, 2)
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


def read_levels(quantiles: ArrayLike) -> np.ndarray:
    """The distinct levels in a `quantiles=` argument, checked, in their order."""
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
