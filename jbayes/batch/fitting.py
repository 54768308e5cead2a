"""Fit every section of a table."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import jax

from jbayes import ladder
from jbayes.batch import storage, tables
from jbayes.batch.climbing import climb
from jbayes.batch.failures import report_failures
from jbayes.batch.network import Network
from jbayes.batch.parts import climb_in_parts
from jbayes.batch.results import RESULT_COLUMNS, Fit
from jbayes.batch.tables import Table, check_free
from jbayes.batch.workload import Settings, Workload
from jbayes.inspection import Source, inspect
from jbayes.model import Model
from jbayes.status import DEFAULT_TOL


def fit(
    model: Model,
    table: Any,
    by: str | Sequence[str] | None = None,
    *,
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
        table: pandas, Polars or Arrow, with a row an observation.
        by: the column or columns that name a section, or None for a single fit.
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
    network = read(model, table, by, sections)
    workload = Workload(model, network, Settings(method, float(tol), int(seed), progress, tuple(devices or ()) or None))
    climbed = (
        climb(workload) if executor is None and checkpoint is None else climb_in_parts(workload, executor, checkpoint)
    )
    return Fit(report_failures(climbed))


def load(path: Any, model: Model) -> Fit:
    """A fit that `Fit.save` wrote. A file holds no code, so it takes the same model again, and notices another."""
    _check_model(model, "second")
    return Fit(storage.load(path, model))


def _check_model(model: Any, place: str) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"The {place} argument must be a jbayes.Model, not a {type(model).__name__}.")


def read(model: Model, table: Any, by: Any, sections: Any) -> Network:
    """Check the tables against the model, and take from them what it reads."""
    _check_model(model, "first")
    names = tables.as_names(by)
    rows, listed = Table(table, "the table"), None if sections is None else Table(sections, "sections=")
    check_free(names, RESULT_COLUMNS, "the table")
    attributes = Source("sections=, which was not given", {}, lambda _: None) if listed is None else listed.source()
    with jax.enable_x64(True):
        plan = inspect(model, rows.source(), attributes)
    return Network.read(rows, names, listed, plan, model)
