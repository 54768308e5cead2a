"""Add rows to a fit. Only the sections that change are fitted again, unless they share parameters."""

from dataclasses import replace

import numpy as np

from jbayes.batch.dataset import Dataset, by_row
from jbayes.batch.pooling import pooled
from jbayes.batch.solving import Answers, Solved, solve_all
from jbayes.batch.workload import Workload
from jbayes.numerics.trees import assign, take
from jbayes.tables import keys
from jbayes.tables.frames import NativeTable, Table


def update(old: Solved, table: NativeTable, sections: NativeTable | None) -> Solved:
    before, by = old.workload.dataset, old.workload.dataset.keys.columns
    listed = None if sections is None else Table(sections, "sections=")
    more = Dataset.read(Table(table, "the new table"), by, None, before.layout, old.workload.model)
    positions = keys.match(before.keys, more.keys, "the new table")
    new = np.flatnonzero(positions < 0)
    positions[new] = len(before) + np.arange(len(new))
    joined = before.with_more(more.keys[new]) if len(new) else before
    starts, counts, dropped = (np.zeros(len(joined), int) for _ in range(3))
    starts[positions], counts[positions], dropped[positions] = more.rows.starts, more.rows.counts, more.dropped
    rows = joined.rows.followed_by(replace(more.rows, starts=starts, counts=counts), before.given)
    joined = replace(joined, rows=rows, dropped=joined.dropped + dropped, given=before.given + more.given)
    joined = joined if listed is None else joined.with_sections(listed, by)
    joined.check_size()

    changed = np.ones(len(joined), bool)
    changed[: len(before)] = counts[: len(before)] > 0
    for name, values in before.attributes.items():
        changed[: len(before)] |= by_row(
            ~np.isclose(joined.attributes[name][: len(before)], values, 0, 0, equal_nan=True)
        )
    order = _as_fit_would(joined)
    workload, changed = Workload.of(old.workload.model, joined.take(order), old.workload.settings), changed[order]
    known = workload.model.known
    if changed.all() or (known is not None and not known.is_final):
        return solve_all(pooled(workload))
    answers = Answers.empty(len(workload), old.report.mean.shape[1])
    assign(answers, ~changed, take(old.answers, order[~changed]))
    assign(answers, changed, solve_all(workload.take(np.flatnonzero(changed))).answers)
    return Solved(workload, answers)


def _as_fit_would(dataset: Dataset) -> np.ndarray:
    """The order in which `fit` would give these sections: by key, with those that are only listed last."""
    if not dataset.keys.columns:
        return np.zeros(1, int)
    order = keys.group(Table(dataset.keys, "the table"), dataset.keys.columns).starts
    return order[keys.stable_order((dataset.rows.counts + dataset.dropped == 0)[order])]
