"""A ragged table as rectangular arrays, for `infer` under `vmap`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jbayes.batch.dataset import Ragged
from jbayes.tables import frames, keys
from jbayes.tables.frames import Table

_MOST_CELLS = 2**30


class Padded(NamedTuple):
    data: dict[str, np.ndarray]  # by section and row
    mask: np.ndarray
    keys: Any  # a table with a row a section, in the order that `fit` gives them


def pad(table: Any, by: str | Sequence[str], columns: Sequence[str] | None = None, length: int | None = None) -> Padded:
    """Each section's rows in table order, then copies of its last, with a mask that is true for the real ones.

    Args:
        columns: by default all of numbers or booleans. Whole-number columns with no gaps stay whole.
        length: rows a section; by default the most that any has. A fixed one spares a new compilation for a new table.

    >>> data, mask, keys = pad(surveys, by="section")
    """
    rows, by = Table(table, "the table"), frames.as_names(by)
    groups, schema = keys.group(rows, by), rows.frame.schema
    numeric = [name for name, dtype in schema.items() if name not in by and (dtype.is_numeric() or dtype == nw.Boolean)]
    names, most = numeric if columns is None else frames.as_names(columns), int(groups.counts.max(initial=0))
    length = max(most, 1) if length is None else length
    if length < most:
        longest = keys.describe(groups.keys, int(groups.counts.argmax()))
        raise ValueError(f"There are {most:,} rows in {longest}, over length={length}.")
    if (cells := len(groups.counts) * length * len(names)) > _MOST_CELLS:
        raise ValueError(f"Padding gives {cells:,} numbers; the limit is {_MOST_CELLS:,}. Pad long sections apart.")
    data = Ragged.read(rows, groups, names).padded(np.arange(len(groups.counts)), length)
    for name, block in data.items():
        whole = bool if schema[name] == nw.Boolean else int if schema[name].is_integer() else float
        data[name] = block.astype(float if np.isnan(block).any() else whole)
    return Padded(data, np.arange(length) < groups.counts[:, None], groups.keys.to_native())
