"""Say which sections are not ok, and why."""

import warnings
from functools import partial

import jax
import numpy as np
from jax import Array

from jbayes.batch.dataset import by_row
from jbayes.batch.solving import Solved
from jbayes.batch.workload import Workload
from jbayes.engines.conjugate import Conjugate
from jbayes.engines.contract import Engine
from jbayes.model import checks
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.section import Section
from jbayes.model.status import FitWarning, Status
from jbayes.tables import keys

# The model is refused if over one section in so many refutes its claims, such as `linear=`. A claim that is false is
# false for most sections, while one section alone may only be past what rounding allows.
_ONE_REFUTED_IN = 10
_ONE_AT_A_TIME = 2**15  # nodes of work that fill a chunk


def report_failures(solved: Solved) -> Solved:
    """Raise if the model is at fault, and warn once of the sections that are."""
    status, dataset = solved.report.status, solved.workload.dataset
    refuted = status == Status.INVALID_MODEL
    if refuted.any():
        testable = np.sum((dataset.rows.counts > 0) & (status != Status.INVALID_DATA))
        if refuted.sum() > testable / _ONE_REFUTED_IN:
            raise solved.workload.model.refusal()
        status[refuted] = Status.INACCURATE
    messages = _of_shared(solved.workload.model)
    if failed := np.count_nonzero(status):
        causes = []
        for cause in map(Status, np.unique(status[status != Status.OK])):
            place = int(np.argmax(status == cause))
            first = keys.describe(dataset.keys, place)
            first += _culprit(solved.workload.take(np.array([place]))) if cause == Status.INVALID_DATA else ""
            causes.append(f"{np.sum(status == cause):,} {cause.label} (first: {first}): {cause.advice}.")
        messages += [
            f"{failed:,} of {len(status):,} sections are not ok; see diagnostics().",
            *causes,
            *solved.obstacles,
        ]
    if messages:
        warnings.warn(" ".join(messages), FitWarning, stacklevel=3)
    return solved


def _of_shared(model: Model) -> list[str]:
    if model.shared_points is None or not (status := Status(int(model.shared_points.report.status))):
        return []
    return [f"The shared parameters are {status.label}; see shared.diagnostics()."]


def _culprit(workload: Workload) -> str:
    """The first value or row at fault in a section, where one alone is."""
    dataset = workload.dataset.compact()
    columns, optional = dataset.rows.columns, workload.model.family.optional
    for name, values in dataset.attributes.items():
        if np.isnan(values).any():
            return f", which has no {name!r} in sections="
    possible = workload.run(_possible_rows, Conjugate(), np.zeros(1, int), work=_ONE_AT_A_TIME)[0]
    faulty = ~possible[: dataset.rows.counts[0]]
    for name, values in columns.items():
        faulty |= by_row(np.isinf(values) | (np.isnan(values) & (name not in optional)))
    if not faulty.any():
        return ""
    row = {name: values[np.argmax(faulty)] for name, values in columns.items()}
    return ", in the row with " + ", ".join(
        f"{name}={x}" if x.ndim else f"{name} empty" if np.isnan(x) else f"{name}={x:.10g}" for name, x in row.items()
    )


def _possible_rows(engine: Engine, model: Model, section: Section, own: None, shared: None) -> Array | bool:
    return jax.vmap(partial(checks.row_is_possible, Density(model, section)), axis_size=len(section.mask))(section.rows)
