"""Fit every section of a table."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from jbayes._jax import settings as jax_settings
from jbayes.batch import storage
from jbayes.batch.dataset import Dataset, typed
from jbayes.batch.failures import report_failures
from jbayes.batch.parts import climb_in_parts
from jbayes.batch.pooling import pooled
from jbayes.batch.results import RESULT_COLUMNS, Fit
from jbayes.batch.solving import solve_all
from jbayes.batch.workload import FitSettings, Workload, traced
from jbayes.engines import ladder
from jbayes.model.beliefs import Model
from jbayes.model.family import Family
from jbayes.model.inspection import ColumnSource
from jbayes.model.status import DEFAULT_TOL
from jbayes.tables import frames
from jbayes.tables.frames import Table, check_free


def fit(
    model: Model,
    table: Any,
    by: str | Sequence[str] | None = None,
    *,
    weight: str | None = None,
    method: Any = "auto",
    tol: float = DEFAULT_TOL,
    sections: Any = None,
    seed: int = 0,
    progress: bool | None = None,
    devices: Sequence[Any] | None = None,
    executor: Executor | None = None,
    checkpoint: Any = None,
) -> Fit:
    """The posterior of every section of a table, in float64 and on all cores.

    Args:
        table: pandas, Polars or Arrow, with a row an observation; or a dict of columns, whose results are Arrow.
        by: the column or columns that name a section, or None for a single fit.
        weight: a column that counts like rows. The fit equals one with each row repeated so many times.
        method: "auto", "conjugate", "quadrature" or "nuts", which work until `tol` is met or their budget is spent;
            or an engine such as `NUTS(draws=1000)`, for a fixed effort.
        tol: the largest error, in posterior sds, that is "ok".
        sections: a table with a row a section, for a prior by section. One listed there with no rows gets its prior.
        seed: for NUTS.
        progress: whether to show a bar. By default one appears on long work in a terminal or notebook.
        devices: JAX devices to do all the work on. By default much quadrature goes to all local devices, which are
            the GPUs if there are any, and the rest to the CPU.
        executor: a `concurrent.futures` executor, such as a Dask client's, to share the table's parts among.
        checkpoint: a folder that keeps each finished part. The same call then resumes an interrupted fit.

    >>> fit(model, surveys, by="section").summary()
    """
    ladder.check_tol(tol)
    settings = FitSettings(method, float(tol), int(seed), progress, tuple(devices or ()) or None)
    workload = pooled(read(model, table, by, sections, settings, weight), executor)
    climbed = (
        solve_all(workload)
        if executor is None and checkpoint is None
        else climb_in_parts(workload, executor, checkpoint)
    )
    return Fit(report_failures(climbed))


def load(path: Any, model: Model) -> Fit:
    """A fit that `Fit.save` wrote. A file holds no code, so it takes the same model again, and notices another."""
    _check_model(model, "second")
    return Fit(storage.load(path, model))


def _check_model(model: Any, place: str) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"The {place} argument must be a jbayes.Model, not a {type(model).__name__}.")


def read(
    model: Model, table: Any, by: Any, sections: Any, settings: FitSettings, weight: str | None = None
) -> Workload:
    """Trace the model against the tables, and take from them what it reads."""
    _check_model(model, "first")
    names = frames.as_names(by)
    rows, listed = Table(table, "the table"), None if sections is None else Table(sections, "sections=")
    check_free(names, RESULT_COLUMNS, "the table")
    attributes = (
        ColumnSource.of("sections=, which was not given", {}, {}) if listed is None else ColumnSource.of_table(listed)
    )
    model, layout = traced(model.weighted_by(weight), ColumnSource.of_table(rows), attributes)
    dataset = Dataset.read(rows, names, listed, layout, model)
    workload = Workload(model, dataset, settings)
    if model.form.log_joint_likelihood:
        workload = Workload.of(model, dataset, settings)
    if type(model.family).verify is not Family.verify and len(dataset):
        for place in np.unique(np.argsort(dataset.rows.counts)[[0, len(dataset) // 2, -1]]):
            own = dataset.take(np.array([place])).compact().rows
            with jax_settings.for_tables():
                model.family.verify(workload.model, typed(own.columns, dataset.layout.columns)[0])
    return workload
