"""A table's sections counted in units, where `weight=` lets a row stand for several."""

from dataclasses import replace

import numpy as np

from jbayes.batch.dataset import Ragged
from jbayes.batch.workload import Workload
from jbayes.model.weights import is_valid

_RECOUNTED = "units that count"  # a column of its own, since the likelihood may read the weights too
_EXACT = 2**53  # floats count whole numbers up to this


def of_rows(rows: Ragged, weight: str | None) -> np.ndarray:
    """The units in each row. An invalid weight counts for none."""
    if weight is None:
        return np.ones(rows.counts.sum())
    return np.where(is_valid(rows.columns[weight]), rows.columns[weight], 0)


def units(workload: Workload) -> np.ndarray:
    """How many units each section has: integers, unless some total is fractional."""
    rows, weight = workload.dataset.rows, workload.model.weight
    if weight is None:
        return rows.counts.copy()
    rows = replace(rows, columns={weight: rows.columns[weight]}).compact()
    totals = np.bincount(np.repeat(np.arange(len(workload)), rows.counts), of_rows(rows, weight), len(workload))
    return totals.astype(int) if np.all((totals % 1 == 0) & (totals <= _EXACT)) else totals


def first_units(workload: Workload, counts: np.ndarray) -> Workload:
    """So many of each section's units, in table order. The last row that is kept may lose some of its own."""
    weight, dataset = workload.model.weight, workload.dataset
    if weight is None:
        return workload.first_rows(counts)
    rows = dataset.rows.compact()
    # Section by section, since one running sum would lose small weights that follow another section's large ones.
    before = [np.cumsum(own) - own for own in np.split(of_rows(rows, weight), rows.starts[1:])]
    room = np.repeat(counts, rows.counts) - np.concatenate(before)
    return recounted(replace(workload, dataset=replace(dataset, rows=rows)), np.minimum(rows.columns[weight], room))


def recounted(workload: Workload, units: np.ndarray) -> Workload:
    """With so many units in each row, and without the rows that have none. Its rows must be compact."""
    dataset = workload.dataset
    if workload.model.weight is None:
        return replace(workload, dataset=replace(dataset, rows=dataset.rows.without(units <= 0)))
    rows = replace(dataset.rows, columns=dataset.rows.columns | {_RECOUNTED: units}).without(units <= 0)
    layout = replace(dataset.layout, columns=dataset.layout.columns | {_RECOUNTED: float})
    return Workload.of(
        workload.model.weighted_by(_RECOUNTED), replace(dataset, rows=rows, layout=layout), workload.settings
    )
