"""The most probable shared parameters of a large table, by the gradient of its evidence.

The outer products of the sections' gradients stand for the curvature (Berndt, Hall, Hall and Hausman, 1974). That
scales the search, so that some tens of passes over the table end it, and gives the standard errors.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jbayes._jax import settings
from jbayes._jax.traces import Traced
from jbayes.batch.dataset import Dataset
from jbayes.batch.pooling import marginal
from jbayes.batch.pooling.evidence import unflatten
from jbayes.batch.pooling.marginal import Blocks, PriorGrid
from jbayes.batch.results import read_levels, summary_names
from jbayes.engines import ladder
from jbayes.engines.contract import LEVELS
from jbayes.model.beliefs import Model
from jbayes.model.inspection import ColumnSource, inspect
from jbayes.model.sharing import Values
from jbayes.model.space import labels
from jbayes.model.status import DEFAULT_TOL, FitWarning, Status
from jbayes.model.tracing import ParameterTypes
from jbayes.numerics.optimise import minimise
from jbayes.tables import frames
from jbayes.tables.frames import NativeTable, Table

_MOST_DIMENSIONS = 2  # of a section's own parameters
_NODES = (16, 64, 256)  # on an axis
_MOST_NODES = 64**2
_ROUNDS, _STEPS_A_ROUND = 12, 8  # the curvature is taken anew in each round
_SEARCH_SHARE = 0.5  # of tol. The rest is for the grid.
# A second grid measures the error of the first. It is this much wider, and shifted, so that it sees mass beyond the
# first as well as between its nodes.
_STRETCH = 1.15
_DIFFERENCE = 0.05  # the step of a finite difference, in standard errors
_DRAWS = 2**12

Rows = Mapping[str, Array]
Sequential = Callable[[Mapping[str, Array], Rows, Array], tuple[Array, Mapping[str, Array]]]


class _Evaluation(NamedTuple):
    """The log posterior density of the shared parameters at one position in their coordinates, and its gradient."""

    log_density: float
    gradient: Float[np.ndarray, " dimension"]
    scores: Float[np.ndarray, "sections dimension"]  # each section's part of the gradient


@dataclass(frozen=True)
class SharedEstimate:
    """The result of `estimate_shared`: a normal approximation about the mode, on the unconstrained scale.

    Attributes:
        model: the model as it was traced, with its shared parameters at the mode.
        position: the mode, in unconstrained coordinates.
        cholesky: the Cholesky factor of the covariance in those coordinates.
        error: how far the true mode may lie from this one, in standard errors.
        status: `Status.OK` if `error` is within `tol`, and otherwise `Status.INACCURATE`.
        converged: whether the search ended within `tol` of the mode, leaving aside the grid's own error.
    """

    model: Model
    position: Float[np.ndarray, " dimension"]
    cholesky: Float[np.ndarray, "dimension dimension"]
    error: float
    status: Status
    converged: bool
    _dataset: Dataset
    _grid: PriorGrid
    _dropped: int
    _log_evidence: float

    @property
    def mode(self) -> Values:
        """The most probable value of each shared parameter."""
        assert self.model.known is not None
        return self.model.known.values

    def sample(self, count: int = _DRAWS, seed: int = 0) -> dict[str, np.ndarray]:
        """Draw the shared parameters from the normal approximation, in antithetic pairs.

        Args:
            count: the number of draws.
            seed: the random seed.

        Returns:
            An array for each shared parameter, on its own scale, with the draws along the first axis.

        Example:
            >>> estimate = jb.estimate_shared(pooled, surveys, by="section")
            >>> estimate.sample(100)["usual"].shape
            (100,)
        """
        half = np.random.default_rng(seed).standard_normal((-(-count // 2), len(self.position)))
        return _values(self.model, self.position + np.vstack([half, -half])[:count] @ self.cholesky.T)

    def summary(self, quantiles: Sequence[float] = LEVELS) -> NativeTable:
        """Summarise the shared parameters.

        Args:
            quantiles: the levels of the quantiles. Each names a column: 0.05 gives `q05`, and 0.975 gives `q97.5`.

        Returns:
            A table with a row for each element: `parameter`, `mode`, and the `mean`, `sd` and quantiles of `sample()`.

        Example:
            >>> estimate = jb.estimate_shared(pooled, surveys, by="section")
            >>> estimate.summary()["mode"].round(1).tolist()
            [1.2]
        """
        levels, names = read_levels(quantiles), labels({name: x.shape for name, x in self.mode.items()})
        draws = np.hstack([x.reshape(_DRAWS, -1) for x in self.sample().values()])
        numbers = [draws.mean(0), draws.std(0), *np.quantile(draws, levels, axis=0)]
        mode = np.hstack([*map(np.ravel, self.mode.values())])
        columns: dict[str, frames.ResultColumn] = {"parameter": (names, np.arange(len(names))), "mode": mode}
        return self._table(columns | dict(zip(summary_names(levels), numbers, strict=True)))

    def diagnostics(self) -> NativeTable:
        """Say what the estimate rests on, and how accurate it is.

        Returns:
            A table of one row: the sections that were used (`n`) and `dropped`, `status`, `error`, the Laplace
            approximation to the `log_evidence`, and the `nodes` in each section's grid.

        Example:
            >>> estimate = jb.estimate_shared(pooled, surveys, by="section")
            >>> estimate.diagnostics()[["n", "dropped", "status"]]
               n  dropped status
            0  2        0     ok
        """
        numbers = {"error": self.error, "log_evidence": self._log_evidence, "nodes": len(self._grid.scores)}
        counts = {"n": np.array([len(self._dataset)]), "dropped": np.array([self._dropped])}
        status = [self.status.label], np.zeros(1, int)
        return self._table(counts | {"status": status} | {name: np.array([x]) for name, x in numbers.items()})

    def follow(
        self, f: Sequential, table: NativeTable, by: str | Sequence[str], sections: NativeTable | None = None
    ) -> dict[str, np.ndarray]:
        """Find posterior means after each row, given that row and its section's earlier ones, as a filter does.

        The shared parameters are held at their mode.

        Args:
            f: `(p, data, mask) -> (terms, values)`, with the arguments of a `log_joint_likelihood`. `terms` has each
                row's log density given those before it, and `values` is a dict of arrays that have a row each too.
            table: any sections, with the columns that the model reads.
            by: the column or columns that name a section.
            sections: a table with a row for each section, for a prior by section, as in `fit`.

        Returns:
            For each name in `values`, an array with a row for each of the table's. A dropped row has NaN.

        Example:
            >>> estimate = jb.estimate_shared(pooled, surveys, by="section")
            >>> def level(p, data, mask):
            ...     return dist.Normal(p["level"], 0.2).log_prob(data["iri"]), {"level": p["level"] * mask}
            >>> estimate.follow(level, surveys, by="section")["level"][:4].round(1).tolist()
            [1.1, 1.1, 1.2, 1.3]
        """
        rows, layout = Table(table, "the table"), self._dataset.layout
        listed = None if sections is None else Table(sections, "sections=")
        dataset = Dataset.read(rows, frames.as_names(by), listed, layout, self.model)
        shapes = layout.shapes | {name: x.shape for name, x in self.mode.items()}
        capacity, found = marginal.capacities(dataset.rows.counts), dict[str, np.ndarray]()
        for length in np.unique(capacity).tolist():
            alike = dataset.take(np.flatnonzero(capacity == length))
            columns = {
                name: jax.ShapeDtypeStruct((length, *x.shape[1:]), np.dtype(layout.columns[name]))
                for name, x in alike.rows.columns.items()
            }
            with settings.for_tables():
                mask = jax.ShapeDtypeStruct((length,), bool)
                task = marginal.Follow(Traced.of(f, ParameterTypes.of(shapes), columns, mask))
            is_real = np.arange(length) < alike.rows.counts[:, None]
            for name, means in Blocks.of(alike, len(self._grid.scores)).run(task, self.model, self._grid).items():
                whole = found.setdefault(name, np.full((len(rows), *means.shape[2:]), np.nan))
                whole[alike.rows.table_rows()] = means[is_real]
        return found

    def _table(self, columns: Mapping[str, frames.ResultColumn]) -> NativeTable:
        return frames.build(self._dataset.keys.select(), 1, columns)

    def __repr__(self) -> str:
        return f"<SharedEstimate of {', '.join(self.mode)} from {len(self._dataset):,} sections: {self.status.label}>"


def estimate_shared(
    model: Model,
    table: NativeTable,
    by: str | Sequence[str],
    *,
    sections: NativeTable | None = None,
    tol: float = DEFAULT_TOL,
    nodes: int | None = None,
) -> SharedEstimate:
    """Find the mode of a model's shared parameters and their standard errors, with every section integrated out.

    It is far faster than `fit` where sections are many and each has a few rows. It makes an approximation that `fit`
    does not: intervals are normal on the unconstrained scale, which takes some hundreds of sections.

    Args:
        model: a model with `shared=`, and one or two elements in a section's own parameters.
        table: the observations, a row each, as in `fit`.
        by: the column or columns that name a section.
        sections: a table with a row for each section, for a prior by section, as in `fit`.
        tol: the largest `error` that is "ok". That is how far the true mode may lie from this one, in standard errors.
        nodes: the nodes on each axis of a section's grid, for a fixed effort. The standard errors then come from the
            scatter of the sections' gradients, which is quicker, but needs hundreds of sections and a model that
            suits them. By default the nodes grow until `tol` is met, and the standard errors come from the Hessian.

    Returns:
        A `SharedEstimate`.

    Example:
        >>> jb.estimate_shared(pooled, surveys, by="section")
        <SharedEstimate of usual from 2 sections: ok>
    """
    ladder.check_tol(tol)
    model, dataset = _read(model, table, by, sections)
    dimension, given = sum(np.prod(shape, dtype=int) for shape in dataset.layout.shapes.values()), len(dataset)
    if dimension > _MOST_DIMENSIONS:
        raise ValueError(f"A section may have {_MOST_DIMENSIONS} elements of its own here, not {dimension}. Use fit.")
    with settings.for_tables():
        position, spread = jax.device_get(marginal.shared_space(model))
    for count in [nodes] if nodes else [count for count in _NODES if count**dimension <= _MOST_NODES]:
        grid = PriorGrid.of(count, dimension)
        search = _Search(model, Blocks.of(dataset, len(grid.scores)), spread**-2.0)
        if not (is_usable := search.is_usable(position, grid)).all():
            dataset = dataset.take(np.flatnonzero(is_usable))
            search = search._replace(blocks=Blocks.of(dataset, len(grid.scores)))
        position, evaluation, cholesky = search.maximise(position, grid, _SEARCH_SHARE * tol)
        by_hessian = None if nodes else search.by_hessian(position, grid, cholesky)
        cholesky = cholesky if by_hessian is None else by_hessian
        on_other_grid = search.evaluate(position, PriorGrid.of(count, dimension, _STRETCH, shift=0.5))
        search_error = _newton_distance(cholesky, evaluation.gradient)
        error = search_error + _newton_distance(cholesky, on_other_grid.gradient - evaluation.gradient)
        if by_hessian is None and not nodes:
            error = np.inf  # the search has ended at no peak
        if error <= tol:
            break
    status = Status.OK if error <= tol else Status.INACCURATE
    if status != Status.OK:
        _warn(f"The shared parameters may be {error:.2g} standard errors from their mode. Use fit.")
    if len(dataset) < given:
        _warn(f"{given - len(dataset):,} of {given:,} sections were left out: {Status.INVALID_DATA.advice}.")
    log_volume = np.log(np.abs(np.diag(cholesky))).sum() + len(position) * np.log(2 * np.pi) / 2
    at_mode = model.given({name: x[0] for name, x in _values(model, position[None]).items()})
    converged, dropped, log_evidence = search_error <= tol, given - len(dataset), evaluation.log_density + log_volume
    return SharedEstimate(at_mode, position, cholesky, error, status, converged, dataset, grid, dropped, log_evidence)


def _warn(message: str) -> None:
    warnings.warn(message, FitWarning, stacklevel=3)


def _read(
    model: Model, table: NativeTable, by: str | Sequence[str], sections: NativeTable | None
) -> tuple[Model, Dataset]:
    if not isinstance(model, Model) or not model.form.shared or model.family.is_unpadded:
        raise TypeError("The first argument must be a jbayes.Model with shared= parameters.")
    rows, listed = Table(table, "the table"), None if sections is None else Table(sections, "sections=")
    attributes = (
        ColumnSource.of("sections=, which was not given", {}, {}) if listed is None else ColumnSource.of_table(listed)
    )
    with settings.for_tables():
        model, layout = inspect(
            model, ColumnSource.of_table(rows), attributes, marginal.capacities(np.ones(1)).tolist()
        )
    dataset = Dataset.read(rows, frames.as_names(by), listed, layout, model)
    return model, dataset.take(np.flatnonzero(dataset.rows.counts))


def _values(model: Model, positions: np.ndarray) -> dict[str, np.ndarray]:
    assert model.known is not None
    with settings.for_tables():
        return unflatten(np.asarray(marginal.shared_values(model, positions)), model.known.shapes)


def _newton_distance(cholesky: np.ndarray, gradient: np.ndarray) -> float:
    """The most that Newton's step for this gradient moves any coordinate, in its sds."""
    step = cholesky @ (cholesky.T @ gradient)
    return float(np.nan_to_num(np.abs(step) / np.linalg.norm(cholesky, axis=1), nan=np.inf).max())


class _Search(NamedTuple):
    model: Model
    blocks: Blocks
    prior_precision: np.ndarray

    def is_usable(self, position: np.ndarray, grid: PriorGrid) -> np.ndarray:
        found = self.blocks.run(marginal.scores, self.model, (position, grid))
        if found is None or not np.isfinite(found.log_evidence).any():
            raise ValueError("No section has a posterior, so there is nothing to pool. Look for impossible values.")
        return np.isfinite(found.log_evidence)

    def evaluate(self, position: np.ndarray, grid: PriorGrid) -> _Evaluation:
        found = self.blocks.run(marginal.scores, self.model, (position, grid))
        gradient = found.gradient.sum(0) + found.prior_gradient[0]
        return _Evaluation(found.log_evidence.sum() + found.log_prior[0], gradient, found.gradient)

    def maximise(
        self, position: np.ndarray, grid: PriorGrid, precision: float
    ) -> tuple[np.ndarray, _Evaluation, np.ndarray]:
        """The mode, the evaluation there and the Cholesky factor of the covariance."""
        best_position, best = position, self.evaluate(position, grid)
        for _ in range(_ROUNDS):
            start, cholesky = best_position, self._cholesky(best)
            if _newton_distance(cholesky, best.gradient) < precision:
                break

            def loss(
                z: np.ndarray, start: np.ndarray = start, scale: np.ndarray = cholesky
            ) -> tuple[float, np.ndarray]:
                nonlocal best_position, best
                trial = start + scale @ z
                found = best if np.array_equal(trial, best_position) else self.evaluate(trial, grid)
                if found.log_density > best.log_density and np.isfinite(found.gradient).all():
                    best_position, best = trial, found
                return -found.log_density, -scale.T @ found.gradient

            minimise(loss, np.zeros(len(start)), precision**2 / 4, _STEPS_A_ROUND)
            if best_position is start:
                break
        return best_position, best, self._cholesky(best)

    def by_hessian(self, position: np.ndarray, grid: PriorGrid, guess: np.ndarray) -> np.ndarray | None:
        """The Cholesky factor of the covariance, from differences of the gradient along the columns of a guess at it.

        None if the density does not curve down in every direction.
        """
        changes = [
            self.evaluate(position - step, grid).gradient - self.evaluate(position + step, grid).gradient
            for step in _DIFFERENCE * guess.T
        ]
        precision = np.array(changes) @ guess / (2 * _DIFFERENCE)
        precision = (precision + precision.T) / 2
        if not np.isfinite(precision).all() or np.linalg.eigvalsh(precision).min() <= 0:
            return None
        return np.linalg.cholesky(guess @ np.linalg.solve(precision, guess.T))

    def _cholesky(self, evaluation: _Evaluation) -> np.ndarray:
        """The same by the scatter of the sections' gradients, which costs no more evaluations."""
        scores = np.nan_to_num(evaluation.scores - evaluation.scores.mean(0))
        return np.linalg.cholesky(np.linalg.inv(scores.T @ scores + np.diag(self.prior_precision)))
