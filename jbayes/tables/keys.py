"""Group a table's rows into sections, and match sections between tables.

A section's *key* is its values in the `by` columns. Keys are held as a frame with a row for each section.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import reduce
from numbers import Number
from typing import NamedTuple

import narwhals as nw
import numpy as np
from jaxtyping import Int

from jbayes.tables.frames import Frame, NativeTable, Series, Table


class Groups(NamedTuple):
    """Sections in the order of their keys. Section s has the rows order[starts[s] : starts[s] + counts[s]]."""

    keys: Frame
    starts: Int[np.ndarray, " sections"]
    counts: Int[np.ndarray, " sections"]
    order: Int[np.ndarray, " rows"] | None  # None where each section's rows already stand together

    def of_rows(self) -> np.ndarray:
        """The section of each row of the table."""
        by_start = np.argsort(self.starts)
        found = np.repeat(by_start, self.counts[by_start])
        if self.order is not None:
            found[self.order] = found.copy()
        return found


def group(table: Table, by: Sequence[str]) -> Groups:
    if not by:
        return Groups(table.frame.select(), np.zeros(1, int), np.array([len(table)]), None)
    columns = [_comparable(table, name) for name in by]
    # Rows of a section mostly stand together, so only the first row of each run is looked up.
    changes = np.ones(len(table), bool)
    changes[1:] = reduce(np.logical_or, map(_changes, columns))
    heads = np.flatnonzero(changes)
    codes = _codes(columns[0], heads)
    for column in columns[1:]:
        within = _codes(column, heads)
        codes = _ranks(codes * (within.max(initial=0) + 1) + within)
    size = codes.max(initial=-1) + 1
    lengths = np.diff(heads, append=len(table))
    if size == len(heads):
        order, starts, counts = None, np.empty(size, int), np.empty(size, int)
        starts[codes], counts[codes] = heads, lengths
        firsts = starts
    else:
        counts = np.bincount(codes, lengths, size).astype(int)
        order, starts = stable_order(np.repeat(codes, lengths)), np.cumsum(counts) - counts
        firsts = order[starts]
    return Groups(nw.maybe_reset_index(table.frame.select(*by)[firsts]), starts, counts, order)


def stable_order(codes: np.ndarray) -> np.ndarray:
    """argsort(codes, kind="stable") for non-negative integers, by the vectorised sort that is several times as fast."""
    bits = len(codes).bit_length()
    return np.sort((codes.astype(np.int64) << bits) | np.arange(len(codes))) & ((1 << bits) - 1)


def _comparable(table: Table, name: str) -> np.ndarray | Series:
    """A key column in a form that sorts: an array of numbers or dates, or else a series of text."""
    column = table.column(name)
    if column.dtype.is_integer() and (values := column.to_numpy()).dtype.kind in "iu":
        return values
    empty = column.is_null() | column.is_nan() if column.dtype.is_float() else column.is_null()
    if empty.any():
        raise ValueError(f"Column {name!r} of {table.name} names the section, but row {empty.arg_true()[0]} is empty.")
    if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == nw.Boolean:
        return column.to_numpy()
    return nw.maybe_reset_index(column.cast(nw.String))


def _changes(column: np.ndarray | Series) -> np.ndarray:
    """Whether each row after the first differs from the row before it."""
    if isinstance(column, np.ndarray) or len(column) < 2:
        return np.asarray(column[1:] != column[:-1]) if len(column) > 1 else np.zeros(0, bool)
    return np.asarray((nw.maybe_reset_index(column[1:]) != column[:-1]).to_numpy(), bool)


def _codes(column: np.ndarray | Series, heads: np.ndarray) -> np.ndarray:
    """The rank, among the distinct keys, of the key in each of the rows `heads`."""
    values = column[heads]
    if isinstance(values, np.ndarray):
        return _ranks(values)
    if not len(heads):
        return np.zeros(0, int)
    distinct = values.unique().sort()
    return np.asarray(values.replace_strict(distinct.to_list(), range(len(distinct)), return_dtype=nw.Int64).to_numpy())


def _ranks(values: np.ndarray) -> np.ndarray:
    if np.all(values[1:] > values[:-1]):
        return np.arange(len(values))
    if values.dtype.kind == "i" and int(values.max()) - int(values.min()) < 4 * len(values):
        offsets = values.astype(np.int64) - values.min()
        return (np.cumsum(np.bincount(offsets) > 0) - 1)[offsets]
    return np.unique(values, return_inverse=True)[1]


def match(known: Frame, wanted: Frame, where: str) -> np.ndarray:
    """The position in `known` of each key in `wanted`, or -1. The two may be different kinds of table."""
    if not known.columns:
        return np.zeros(1, int)
    ours, theirs = [], []
    for name in known.columns:
        columns = known.get_column(name), wanted.get_column(name)
        (own, other), dtypes = (column.to_list() for column in columns), [column.dtype for column in columns]
        kinds = [_are_numbers(columns[0], own), _are_numbers(columns[1], other)]
        if kinds in ([{True}, {False}], [{False}, {True}]) and nw.Object not in dtypes:
            raise TypeError(
                f"Column {name!r} holds {dtypes[0]} in the table but {dtypes[1]} in {where}, so no section would match."
            )
        if nw.Object in dtypes or len(kinds[0]) + len(kinds[1]) > 2:  # among mixed ids, `group` takes 7 and "7" for one
            same, by_text = set(own), {str(value): value for value in own}
            other = [value if value in same else by_text.get(str(value), value) for value in other]
        ours.append(own)
        theirs.append(other)
    positions = {key: position for position, key in enumerate(zip(*ours, strict=True))}
    return np.array([positions.get(key, -1) for key in zip(*theirs, strict=True)], int)


def _are_numbers(column: Series, values: Sequence[object]) -> set[bool]:
    """Whether the ids are numbers: {True} or {False}, both for mixed ids, and empty for no ids.

    The dtype cannot tell, since mixed ids may pass for text by their first rows.
    """
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return {column.dtype.is_numeric()} if values else set()
    return {issubclass(kind, Number) for kind in set(map(type, values))}


def find(known: Frame, wanted: NativeTable | Hashable) -> np.ndarray:
    """The positions, in order, of the sections in a table, or of the one whose key is a value or a tuple."""
    if not (isinstance(wanted, Mapping) or nw.dependencies.is_into_dataframe(wanted)):
        key = wanted if isinstance(wanted, tuple) else (wanted,)
        if len(key) != len(known.columns):
            raise ValueError(f"A section is named by {known.columns}, so {wanted!r} cannot be one.")
        wanted = nw.from_dict({n: [x] for n, x in zip(known.columns, key, strict=True)}, backend=known.implementation)
    keys = group(Table(wanted, "the selection"), known.columns).keys
    positions = match(known, keys, "the selection")
    if np.any(positions < 0):
        raise ValueError(f"The fit has no section {describe(keys, int(np.argmax(positions < 0)))}.")
    return np.sort(positions)


def as_labels(keys: Frame) -> list[Hashable]:
    """One value a section: its key, or the parts of it joined by slashes."""
    return [key[0] if len(key) == 1 else "/".join(map(str, key)) for key in _tuples(keys)]


def _tuples(keys: Frame) -> Iterator[tuple[Hashable, ...]]:
    return zip(*(keys.get_column(name).to_list() for name in keys.columns), strict=True)


def append(known: Frame, more: Frame) -> Frame:
    if not len(more):
        return known
    if known.implementation == more.implementation and known.schema == more.schema:
        return nw.maybe_reset_index(nw.concat([known, more]))
    columns = {name: known.get_column(name).to_list() + more.get_column(name).to_list() for name in known.columns}
    return nw.from_dict(columns, backend=known.implementation)


def describe(keys: Frame, position: int) -> str:
    return ", ".join(f"{name}={keys.get_column(name).to_list()[position]!r}" for name in keys.columns) or "the section"
