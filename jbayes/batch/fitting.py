"""Fit every section of a table."""

from collections.abc import Sequence
from concurrent.futures import Executor
from os import PathLike

import numpy as np
from jax import Device

from jbayes._jax import settings as jax_settings
from jbayes.batch import storage
from jbayes.batch.dataset import Dataset, typed
from jbayes.batch.failures import report_failures
from jbayes.batch.parts import solve_in_parts
from jbayes.batch.pooling import pooled
from jbayes.batch.results import RESULT_COLUMNS, Fit
from jbayes.batch.solving import solve_all
from jbayes.batch.workload import FitSettings, Workload, traced
from jbayes.engines import ladder
from jbayes.engines.contract import Engine
from jbayes.model.beliefs import Model
from jbayes.model.family import Family
from jbayes.model.inspection import ColumnSource
from jbayes.model.status import DEFAULT_TOL
from jbayes.tables import frames
from jbayes.tables.frames import NativeTable, Table, check_free


def fit(
    model: Model,
    table: NativeTable,
    by: str | Sequence[str] | None = None,
    *,
    weight: str | None = None,
    method: str | Engine = "auto",
    tol: float = DEFAULT_TOL,
    sections: NativeTable | None = None,
    seed: int = 0,
    progress: bool | None = None,
    devices: Sequence[Device] | None = None,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Fit:
    """Find the posterior of every section of a table, in float64 and on all cores.

    A section that fails does not stop the others. It has a status in `Fit.diagnostics`, and one `FitWarning` counts all
    such sections.

    Args:
        model: the likelihood and the prior.
        table: a pandas, Polars or Arrow table with a row for each observation. Results are the same kind of table. A
            dict of columns gives Arrow.
        by: the column or columns that name a section, or None for a single fit of all rows.
        weight: a column that counts like rows. The fit equals one with each row repeated so many times.
        method: "auto", "conjugate", "quadrature" or "nuts", which work until `tol` is met or their budget is spent; or
            an engine such as `NUTS(draws=1000)`, for a fixed effort.
        tol: the largest estimated error, in posterior sds, that is "ok".
        sections: a table with a row for each section, for a prior by section. A section that is listed there and has no
            rows gets its prior.
        seed: the random seed for NUTS.
        progress: whether to show a bar. By default one appears on long work in a terminal or notebook.
        devices: JAX devices to do all the work on. By default much quadrature goes to all local devices, which are the
            GPUs if there are any, and the rest to the CPU.
        executor: a `concurrent.futures` executor, such as a Dask client's, to share the table's parts among.
        checkpoint: a folder that keeps each finished part. The same call then resumes an interrupted fit.

    Returns:
        A `Fit`, whose methods give tables.

    Example:
        >>> jb.fit(model, surveys, by="section")
        <Fit of initial, rate, sigma in 2 sections: 2 ok>
    """
    ladder.check_tol(tol)
    settings = FitSettings(method, float(tol), int(seed), progress, tuple(devices or ()) or None)
    workload = pooled(read(model, table, by, sections, settings, weight), executor)
    if executor is None and checkpoint is None:
        solved = solve_all(workload)
    else:
        solved = solve_in_parts(workload, executor, checkpoint)
    return Fit(report_failures(solved))


def load(path: str | PathLike[str], model: Model) -> Fit:
    """Read a fit that `Fit.save` wrote.

    Args:
        path: the file.
        model: the model that was fitted. A file holds no code, so it must be given again. A different model is refused
            with a `ValueError`.

    Returns:
        The `Fit`, with its rows, answers and settings.

    Example:
        >>> fit.save("roughness.jbayes")
        >>> jb.load("roughness.jbayes", model)
        <Fit of initial, rate, sigma in 2 sections: 2 ok>
    """
    _check_model(model, "second")
    return Fit(storage.load(path, model))


def _check_model(model: object, place: str) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"The {place} argument must be a jbayes.Model, not a {type(model).__name__}.")


def read(
    model: Model,
    table: NativeTable,
    by: str | Sequence[str] | None,
    sections: NativeTable | None,
    settings: FitSettings,
    weight: str | None = None,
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
        # The shortest section, the median one and the longest.
        for place in np.unique(np.argsort(dataset.rows.counts)[[0, len(dataset) // 2, -1]]):
            own = dataset.take(np.array([place])).compact().rows
            with jax_settings.for_tables():
                model.family.verify(workload.model, typed(own.columns, dataset.layout.columns)[0])
    return workload
