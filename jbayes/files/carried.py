"""Readings that a later year's table only repeats, with the date on which they were taken."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FEWEST_CHANGES, _SHARE_REDATED = 3, 0.9


def carried_forward(table: pa.Table, keys: Sequence[str], time: str, value: str, dated: pa.Array) -> np.ndarray:
    """Whether each row has the reading, and the cell of `dated`, that its section had at an earlier time.

    That holds of no row unless `dated` changes whenever the reading does, which a date of construction does not.
    """
    order = pc.sort_indices(table, [(name, "ascending") for name in (*keys, time, value)]).to_numpy()

    def repeats(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        ordered = column.take(order)
        return np.asarray(pc.equal(ordered[1:], ordered[:-1]).fill_null(False), bool)

    filled = np.asarray(pc.and_(dated.is_valid(), table[value].is_valid()), bool)[order]
    later = np.all([repeats(table[name]) for name in keys], axis=0) & ~repeats(table[time]) & filled[1:] & filled[:-1]
    same_value, same_date = repeats(table[value]), repeats(dated)
    changed = later & ~same_value
    carried = np.zeros(len(table), bool)
    if changed.sum() >= _FEWEST_CHANGES and np.mean(~same_date[changed]) >= _SHARE_REDATED:
        carried[order[1:]] = later & same_value & same_date
    return carried
