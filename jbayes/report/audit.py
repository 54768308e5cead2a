"""The rows that were not used as they stood, summed up by file and reason."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

_FIRST_ROWS, _NAMED_TYPES = 4, 8
_ACTIONS = {"dropped": "Left out", "merged": "Combined", "split": "Used"}


class Group(NamedTuple):
    file: str
    action: str
    reason: str
    rows: int
    first: list[tuple[int, str | None]]  # each one's row in the file, and the cell that was at fault
    types: list[tuple[str, int]]  # the commonest types of treatment, and the rows of each
    other_types: int


def groups(table: pa.Table) -> list[Group]:
    """What was left out comes first. Reasons are shown as the audit words them, so a new one needs nothing here."""
    if "treatment" not in table.column_names:
        table = table.append_column("treatment", pa.nulls(len(table), pa.string()))
    keys = ["input_file", "action", "reason"]
    numbered = table.select(keys).append_column("position", pa.array(np.arange(len(table))))
    grouped = numbered.group_by(keys, use_threads=False).aggregate([("position", "list")])
    found = []
    for key, positions in zip(grouped.select(keys).to_pylist(), grouped["position_list"], strict=True):
        file, action, reason = key.values()
        own = table.select(["input_row", "input_cell", "treatment"]).take(positions.values)
        places = [(row["input_row"], row["input_cell"]) for row in own[:_FIRST_ROWS].to_pylist()]
        types = Counter(filter(None, own["treatment"].drop_null().to_pylist())).most_common()
        group = Group(
            file,
            _ACTIONS.get(action, action.capitalize()),
            reason,
            len(own),
            [place for place in places if place[0] is not None],
            types[:_NAMED_TYPES],
            len(types[_NAMED_TYPES:]),
        )
        found.append(group)
    return sorted(found, key=lambda group: (group.action != _ACTIONS["dropped"], group.action, -group.rows))
