"""A ragged table as rectangular arrays, for `infer` under `vmap`."""

from collections.abc import Sequence
from typing import NamedTuple

import narwhals as nw
import numpy as np
from jaxtyping import Bool, Shaped

from jbayes.batch.dataset import Ragged
from jbayes.tables import frames, keys
from jbayes.tables.frames import NativeTable, Table

_MOST_CELLS = 2**30


class Padded(NamedTuple):
    data: dict[str, Shaped[np.ndarray, "sections rows ..."]]
    mask: Bool[np.ndarray, "sections rows"]
    keys: NativeTable  # a row a section, in the order that `fit` gives them


def pad(
    table: NativeTable, by: str | Sequence[str], columns: Sequence[str] | None = None, length: int | None = None
) -> Padded:
    """Turn a table into rectangular arrays, for `infer` under `jax.vmap`.

    Each section has its rows in table order, and then copies of its last row.

    Args:
        table: the observations, a row each, as in `fit`.
        by: the column or columns that name a section.
        columns: the columns to take; by default all that hold numbers or booleans, but for `by`. Integer and boolean
            columns with no gaps keep their kind.
        length: the rows in each section; by default the most that any has. A fixed length spares a new compilation for
            a new table.

    Returns:
        A named tuple. `data` has an array of shape (sections, length) for each column, and `mask` is true for the real
        rows. `keys` is a table of the sections, in the order that `fit` gives them.

    Example:
        >>> data, mask, keys = jb.pad(surveys, by="section")
        >>> data["age"].tolist()
        [[2, 6, 9, 11], [3, 6, 9, 9]]
        >>> mask[1].tolist()
        [True, True, True, False]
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
