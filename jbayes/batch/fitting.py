"""Fit every section of a table."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jbayes import ladder
from jbayes.batch import keys
from jbayes.batch.climbing import Climb, Settings, climb
from jbayes.batch.network import Network
from jbayes.batch.results import RESULT_COLUMNS, Fit
from jbayes.batch.tables import Table, check_free
from jbayes.inspection import Source, inspect
from jbayes.model import Model
from jbayes.status import DEFAULT_TOL, FitWarning, Status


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

    >>> fit(model, surveys, by="section").summary()
    """
    ladder.check_tol(tol)
    network = read(model, table, by, sections)
    climbed = climb(model, network, ladder.rungs(method, network.plan, tol), Settings(float(tol), int(seed), progress))
    _report_failures(climbed)
    return Fit(climbed)


def read(model: Model, table: Any, by: Any, sections: Any) -> Network:
    """Check the tables against the model, and take from them what it reads."""
    if not isinstance(model, Model):
        raise TypeError(f"The first argument must be a jbayes.Model, not a {type(model).__name__}.")
    names = [] if by is None else list(dict.fromkeys(by)) if isinstance(by, list | tuple) else [by]
    rows, listed = Table(table, "the table"), None if sections is None else Table(sections, "sections=")
    check_free(names, RESULT_COLUMNS, "the table")
    attributes = Source("sections=, which was not given", {}, lambda _: None) if listed is None else listed.source()
    with jax.enable_x64(True):
        plan = inspect(model, rows.source(), attributes)
    return Network.read(rows, names, listed, plan, model.response)


def _report_failures(climbed: Climb) -> None:
    status, network = climbed.report.status, climbed.network
    refuted = status == Status.INVALID_MODEL
    if refuted.any():
        # A claim that is false is false for most sections; one section alone may only be past what rounding allows.
        if refuted.sum() > np.sum((network.rows.counts > 0) & (status != Status.INVALID_DATA)) / 10:
            raise ValueError(f"Cannot integrate out {list(climbed.model.form.linear)}: {Status.INVALID_MODEL.advice}.")
        status[refuted] = Status.INACCURATE
    if failed := np.count_nonzero(status):
        causes = []
        for cause in map(Status, np.unique(status[status != Status.OK])):
            first = keys.describe(network.keys, int(np.argmax(status == cause)))
            causes.append(f"{np.sum(status == cause):,} {cause.label} (first: {first}): {cause.advice}.")
        message = f"{failed:,} of {len(status):,} sections are not ok; see diagnostics(). {' '.join(causes)}"
        warnings.warn(message, FitWarning, stacklevel=3)
