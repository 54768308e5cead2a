"""A dict of columns as an Arrow table. Arrow is the one kind of table that jbayes is always installed with."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

_EXACT = 2**53  # floats hold every integer up to this


def as_arrow(columns: Mapping[str, object], where: str) -> pa.Table:
    """`where` is what messages call the table."""
    arrays = {name: _as_array(name, values, where) for name, values in columns.items()}
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of {where} must have one length, but have {lengths}.")
    return pa.table(arrays)


def _as_array(name: str, values: object, where: str) -> pa.Array | pa.ChunkedArray:
    if not isinstance(name, str):
        raise TypeError(f"The keys of {where} are the names of its columns, so they must be text, not {name!r}.")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    cells: Sequence[object] | np.ndarray
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        cells = values
    elif (cells := np.asanyarray(values)).ndim == 0:
        raise TypeError(
            f"Column {name!r} of {where} must be a list or an array with a value for each row, not {values!r:.60}."
        )
    elif cells.ndim > 1:
        cells = cells.tolist()
    try:
        return pa.array(cells, from_pandas=True)  # which takes NaN for an empty cell
    except (pa.ArrowException, OverflowError):
        return _cell_by_cell([_plain(cell) for cell in cells])


def _plain(cell: object) -> object:
    """NumPy's and JAX's values as Python's."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return None if isinstance(cell, float) and np.isnan(cell) else cell


def _cell_by_cell(cells: list[object]) -> pa.Array:
    """Arrow has no column of mixed types, so one becomes text. Ids still work, and `numbers` names a cell at fault."""
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):
        # Flags among numbers. Not a huge integer, which may be an id that a float would round.
        if all(cell is None or (isinstance(cell, int | float) and not _EXACT < abs(cell) < np.inf) for cell in cells):
            return pa.array(np.array(cells, float), from_pandas=True)
        return pa.array([None if cell is None else str(cell) for cell in cells])
