"""Sections that a pooled fit has never seen. Each is one more of the network's, with no rows."""

from dataclasses import replace

import numpy as np

from jbayes.batch.solving import Solved, solve_all
from jbayes.numerics.trees import joined
from jbayes.tables import keys
from jbayes.tables.frames import Table


def with_unseen(fitted: Solved, table: Table) -> Solved:
    """The fit with the table's unseen sections added. What their prior reads is taken from their first rows there."""
    dataset = fitted.workload.dataset
    groups = keys.group(table, dataset.keys.columns)
    new = np.flatnonzero(keys.match(dataset.keys, groups.keys, table.name) < 0)
    if not len(new):
        return fitted
    if missing := [name for name in dataset.attributes if name not in table.frame.columns]:
        first = keys.describe(groups.keys, int(new[0]))
        raise ValueError(f"The fit has not seen {first}, whose prior needs {missing}. Add those to {table.name}.")
    first_rows = groups.starts[new] if groups.order is None else groups.order[groups.starts[new]]
    workload = replace(fitted.workload, dataset=dataset.with_more(groups.keys[new]))
    for name, values in workload.dataset.attributes.items():
        values[len(dataset) :] = table.numbers(name)[first_rows]
    more = solve_all(workload.take(len(dataset) + np.arange(len(new))))
    answers = joined(fitted.answers, more.answers)
    if fitted.rungs is None or more.rungs is None:
        return Solved(workload, answers)
    assert fitted.answered_by is not None and more.answered_by is not None
    rungs = fitted.rungs + [rung._replace(sections=len(dataset) + rung.sections) for rung in more.rungs]
    return Solved(workload, answers, rungs, np.append(fitted.answered_by, len(fitted.rungs) + more.answered_by))
