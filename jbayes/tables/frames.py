"""Numbers out of, and results into, the user's kind of table."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
from jaxtyping import Int

from jbayes.tables.column_dicts import as_arrow
from jbayes.tables.naming import missing_column

Frame = nw.DataFrame[Any]
Series = nw.Series[Any]
# A user's table: pandas, Polars, Arrow or a dict of columns. Results come back as the kind that went in.
NativeTable: TypeAlias = Any
# A column of results: its values or, for text, the distinct labels and the index of each row's label.
ResultColumn = np.ndarray | tuple[Sequence[str], np.ndarray]

_CELLS_TO_LOOK_AT = 1000


class Table:
    """A pandas, Polars or Arrow table, with the name that messages call it by. A dict of columns becomes Arrow."""

    def __init__(self, native: NativeTable, name: str) -> None:
        native = as_arrow(native, name) if isinstance(native, Mapping) else native
        frame = nw.from_native(native, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            kind, hint = type(native).__name__, " Call .collect() on it." * hasattr(native, "collect")
            raise TypeError(
                f"{name.capitalize()} must be a pandas, Polars or Arrow table, or a dict of columns, not {kind}.{hint}"
            )
        self.frame: Frame = frame
        self.name = name

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, name: str) -> Series:
        if name not in self.frame.columns:
            raise missing_column(name, self.name, self.frame.columns)
        return self.frame.get_column(name)

    def numbers(self, name: str) -> np.ndarray:
        """A column as floats, with NaN where it is empty. It may share the table's memory."""
        column = self.column(name)
        if column.dtype.is_temporal():
            raise TypeError(
                f"Column {name!r} of {self.name} holds dates or times. Turn them into numbers, such as years."
            )
        if column.dtype.is_numeric() or column.dtype == nw.Boolean:
            return np.asarray(column.cast(nw.Float64).to_numpy(), float)
        shape = self.cell_shape(name)
        values = np.full((len(column), *shape), np.nan)
        for row, (value, empty) in enumerate(zip(column.to_list(), column.is_null().to_list(), strict=True)):
            try:
                values[row] = np.nan if empty else np.array(value, float).reshape(shape) if shape else float(value)
            except (TypeError, ValueError):
                wanted = f"arrays of shape {shape}" if shape else "numbers"
                raise ValueError(
                    f"Column {name!r} of {self.name} must hold {wanted}, but row {row} is {value!r}. "
                    "Write yes and no as 1 and 0, and a missing value as empty."
                ) from None
        return values

    def cell_shape(self, name: str) -> tuple[int, ...]:
        """The shape of the first cell in a column of lists or arrays, and () for any other column."""
        column = self.frame.get_column(name)
        if column.dtype not in (nw.Object, nw.List, nw.Array):
            return ()
        first = next(iter(column.head(_CELLS_TO_LOOK_AT).drop_nulls().head(1).to_list()), None)
        return np.shape(np.array(first, object)) if isinstance(first, list | tuple | np.ndarray) else ()

    def whole_dtype(self, name: str) -> type | None:
        """`bool` for a column of booleans, `int` for one with no fractions, and otherwise None."""
        if self.column(name).dtype == nw.Boolean:
            return bool
        return None if np.any(self.numbers(name) % 1 > 0) else int


def build(keys: Frame, repeats: int | Int[np.ndarray, " sections"], columns: Mapping[str, ResultColumn]) -> NativeTable:
    """A table of the same kind as `keys`: each of its rows `repeats` times over, and then the columns."""
    backend = keys.implementation
    parts: dict[str, Series | np.ndarray] = {}
    rows = np.repeat(np.arange(len(keys)), repeats)
    for name in keys.columns:
        parts[name] = keys.get_column(name)[rows]
    for name, values in columns.items():
        if isinstance(values, tuple):
            labels, indexes = values
            parts[name] = nw.new_series(name, list(labels), nw.String, backend=backend)[indexes]
        else:
            parts[name] = values
    if backend.is_pandas():  # by default it would copy every column twice
        natives = {name: x.to_native().array if isinstance(x, nw.Series) else x for name, x in parts.items()}
        return backend.to_native_namespace().DataFrame(natives, copy=False)
    return nw.from_dict(parts, backend=backend).to_native()


def extend(table: Table, columns: Mapping[str, np.ndarray]) -> NativeTable:
    """The table's own rows with more columns."""
    backend = table.frame.implementation
    if not table.frame.columns and not len(table):
        return nw.from_dict(dict(columns), backend=backend).to_native()
    return table.frame.with_columns(nw.new_series(n, v, backend=backend) for n, v in columns.items()).to_native()


def as_names(by: Any) -> list[str]:
    """The distinct column names in an argument that may be one name, several or None."""
    if by is None:
        return []
    return list(dict.fromkeys(by)) if isinstance(by, list | tuple) else [by]


def check_free(names: Sequence[str], taken: Sequence[str], where: str) -> None:
    """Refuse a user's column that has the name of a column in the results."""
    for name in names:
        if name in taken:
            raise ValueError(f"Column {name!r} of {where} has the name of a column in the results. Rename it.")


def quantile_name(level: float) -> str:
    """The name of a quantile's column, such as q05, q50, q2.5 or q97.5."""
    percent = f"{100 * level:.10g}"
    return "q" + (percent.zfill(2) if percent.isdigit() else percent)
