"""A table's numbers as the driver holds them.

`Ragged` has all sections' rows in flat columns, and a `Dataset` adds their keys and attributes. A `Chunk` is the part
that one call of a program takes, in which each section is padded to a number of rows called the *capacity*.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Literal, NamedTuple

import narwhals as nw
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jbayes.model.beliefs import Model
from jbayes.model.inspection import Layout
from jbayes.tables import keys as keying
from jbayes.tables.frames import Frame, Table
from jbayes.tables.keys import Groups

MAX_ROWS = 2**24  # in one section


class Chunk(NamedTuple):
    """Some sections, and a stretch of flat rows that holds theirs. It has room for each to fill the capacity."""

    rows: dict[str, Shaped[np.ndarray, "rows ..."]]
    whole: Bool[np.ndarray, " rows"] | None  # whether the columns that must be whole numbers are
    starts: Int[np.ndarray, " sections"]
    counts: Int[np.ndarray, " sections"]
    attributes: dict[str, Shaped[np.ndarray, "sections ..."]]
    valid: Bool[np.ndarray, " sections"]  # likewise, of the attributes


@dataclass(frozen=True)
class Ragged:
    """Section s has rows starts[s] to starts[s] + counts[s] of every column."""

    columns: dict[str, Float[np.ndarray, "rows ..."]]
    starts: Int[np.ndarray, " sections"]
    counts: Int[np.ndarray, " sections"]
    origins: Int[np.ndarray, " rows"] | None = None  # each row's position in the user's table; None if it is the same

    @classmethod
    def read(cls, table: Table, groups: Groups, names: Sequence[str]) -> "Ragged":
        """The columns are copies, so that later edits to the table do not reach them."""
        columns = {}
        for name in names:
            numbers = table.numbers(name)
            columns[name] = _aligned(*numbers.shape)
            columns[name][:] = numbers if groups.order is None else numbers[groups.order]
        return cls(columns, groups.starts, groups.counts, groups.order)

    def without(self, unwanted: np.ndarray) -> "Ragged":
        before = np.concatenate([[0], np.cumsum(~unwanted)])
        starts = before[self.starts]
        columns = {name: column[~unwanted] for name, column in self.columns.items()}
        return Ragged(
            columns, starts, before[self.starts + self.counts] - starts, self._origins(np.flatnonzero(~unwanted))
        )

    def _origins(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.origins is None else self.origins[rows]

    def table_rows(self) -> np.ndarray:
        """The position of every row in the table that was given, section by section."""
        return self._origins(self._positions())

    def _positions(self) -> np.ndarray:
        """The index in the columns of every row, section by section."""
        return np.arange(self.counts.sum()) + np.repeat(
            self.starts - (np.cumsum(self.counts) - self.counts), self.counts
        )

    def compact(self) -> "Ragged":
        """With only its own sections' rows, in their order."""
        rows = self._positions()
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Ragged(columns, np.cumsum(self.counts) - self.counts, self.counts, self._origins(rows))

    def followed_by(self, more: "Ragged", offset: int) -> "Ragged":
        """Each section's rows, then those of the same section in `more`, whose table starts at the row `offset`."""
        counts = self.counts + more.counts
        starts = np.cumsum(counts) - counts
        columns = {name: np.empty((counts.sum(), *column.shape[1:])) for name, column in self.columns.items()}
        origins = np.empty(counts.sum(), int)
        for part, first, shift in (self, starts, 0), (more, starts + self.counts, offset):
            source, target = part._positions(), replace(part, starts=first)._positions()
            origins[target] = part._origins(source) + shift
            for name, column in columns.items():
                column[target] = part.columns[name][source]
        return Ragged(columns, starts, counts, origins)

    def stretch(self, size: int) -> "Ragged":
        """With columns of exactly this size. They are views where the sections' rows lie close enough together."""
        first = self.starts.min() // 8 * 8  # which keeps the alignment that `_aligned` gave
        end = first + size
        if (self.starts + self.counts).max() <= end and all(end <= len(column) for column in self.columns.values()):
            views = {name: column[first:end] for name, column in self.columns.items()}
            return Ragged(views, self.starts - first, self.counts)
        compact, columns = self.compact(), {n: _aligned(size, *c.shape[1:]) for n, c in self.columns.items()}
        for name, column in compact.columns.items():
            columns[name][: len(column)] = column
        return replace(compact, columns=columns)

    def padded(self, sections: np.ndarray, capacity: int) -> dict[str, np.ndarray]:
        """The columns of these sections, with the axes (sections, capacity)."""
        return pad_rows(
            {n: c if len(c) else np.ones((1, *c.shape[1:])) for n, c in self.columns.items()},
            self.starts[sections, None],
            self.counts[sections, None],
            np.arange(capacity),
            np,
        )


def pad_rows(
    columns: Mapping[str, np.ndarray], starts: np.ndarray, counts: np.ndarray, places: np.ndarray, xp: ModuleType
) -> dict[str, np.ndarray]:
    """Each section's rows, then copies of its last. A section with no rows gets ones.

    `places` counts from 0 to the capacity, and broadcasts with `starts` and `counts`. Under `jax.jit` the arrays are
    tracers, and `xp` is `jax.numpy`.
    """
    index = starts + xp.minimum(places, counts - 1)

    def padded(column: np.ndarray) -> np.ndarray:
        has_rows = (counts > 0).reshape(counts.shape + (1,) * (column.ndim - 1))
        return xp.where(has_rows, xp.take(column, index, axis=0, mode="clip"), xp.ones((), column.dtype))

    return {name: padded(column) for name, column in columns.items()}


def by_row(flags: np.ndarray) -> np.ndarray:
    """Whether any is set in each row, of a column that may hold arrays."""
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))


@dataclass(frozen=True)
class Dataset:
    """The sections of a table: their keys, their rows, and the attributes that a prior by section reads."""

    keys: Frame
    rows: Ragged
    attributes: dict[str, Float[np.ndarray, "sections ..."]]
    dropped: Int[np.ndarray, " sections"]  # rows of each section that had no response, or a weight of zero
    layout: Layout
    given: int  # rows in all the tables that were read, from which an update counts on

    def __len__(self) -> int:
        return len(self.dropped)

    @classmethod
    def read(cls, table: Table, by: Sequence[str], sections: Table | None, layout: Layout, model: Model) -> "Dataset":
        groups = keying.group(table, by)
        rows = Ragged.read(table, groups, list(layout.columns))
        if model.response is not None:
            missing = ~by_row(~np.asarray(model.family.is_silent(rows.columns, model.response)))
            rows = rows.without(missing) if missing.any() else rows
        if model.weight is not None:
            rows = rows.without(rows.columns[model.weight] == 0)
        shapes = {name: () if sections is None else sections.cell_shape(name) for name in layout.attributes}
        attributes = {name: np.full((len(rows.counts), *shape), np.nan) for name, shape in shapes.items()}
        dataset = cls(groups.keys, rows, attributes, groups.counts - rows.counts, layout, len(table))
        dataset.check_size()
        return dataset if sections is None else dataset.with_sections(sections, by)

    def check_size(self) -> None:
        if (most := self.rows.counts.max(initial=0)) > MAX_ROWS:
            longest = keying.describe(self.keys, int(self.rows.counts.argmax()))
            raise ValueError(f"There are {most:,} rows in {longest}; the limit is {MAX_ROWS:,}.")

    def with_more(self, keys: Frame) -> "Dataset":
        """With these sections last. They have no rows, and their attributes are missing."""
        room = 0, len(keys)
        starts, counts, dropped = (np.pad(x, room) for x in (self.rows.starts, self.rows.counts, self.dropped))
        attributes = {
            name: np.concatenate([x, np.full((len(keys), *x.shape[1:]), np.nan)]) for name, x in self.attributes.items()
        }
        rows = replace(self.rows, starts=starts, counts=counts)
        return Dataset(keying.append(self.keys, keys), rows, attributes, dropped, self.layout, self.given)

    def with_sections(self, sections: Table, by: Sequence[str]) -> "Dataset":
        """With the attributes of the listed sections. Those that have no rows come last."""
        listed = keying.group(sections, by)
        if np.any(listed.counts != 1):
            position = int(np.argmax(listed.counts != 1))
            found = keying.describe(listed.keys, position)
            raise ValueError(f"sections= must have one row a section, but has {listed.counts[position]} for {found}.")
        positions = keying.match(self.keys, listed.keys, "sections=")
        new = np.flatnonzero(positions < 0)
        positions[new] = len(self) + np.arange(len(new))
        dataset = self.with_more(listed.keys[new] if by else listed.keys[:0])
        for name, values in dataset.attributes.items():
            values[positions] = sections.numbers(name)[listed.starts]
        return dataset

    def for_layout(self, layout: Layout) -> "Dataset":
        """For another model, which reads no other columns."""
        rows = replace(self.rows, columns={name: self.rows.columns[name] for name in layout.columns})
        return replace(
            self, rows=rows, attributes={name: self.attributes[name] for name in layout.attributes}, layout=layout
        )

    def compact(self) -> "Dataset":
        return replace(self, rows=self.rows.compact())

    def take(self, sections: np.ndarray) -> "Dataset":
        rows = replace(self.rows, starts=self.rows.starts[sections], counts=self.rows.counts[sections])
        attributes = {name: values[sections] for name, values in self.attributes.items()}
        keys = nw.maybe_reset_index(self.keys[sections]) if self.keys.columns else self.keys
        return Dataset(keys, rows, attributes, self.dropped[sections], self.layout, self.given)

    def chunk(self, sections: np.ndarray, capacity: int) -> Chunk:
        own = replace(self.rows, starts=self.rows.starts[sections], counts=self.rows.counts[sections])
        own = own.stretch(capacity * len(sections))
        rows, whole = typed(own.columns, self.layout.columns)
        attributes, valid = typed({name: x[sections] for name, x in self.attributes.items()}, self.layout.attributes)
        places = own.starts.astype(np.int32), own.counts.astype(np.int32)
        return Chunk(rows, None if whole is True else whole, *places, attributes, np.ones(len(sections), bool) & valid)


def _aligned(*shape: int) -> np.ndarray:
    """Zeros on a 64-byte boundary. JAX takes such an array without a copy, and so any part that starts 8 numbers on."""
    space = np.zeros(math.prod(shape) + 8)
    start = -space.ctypes.data % 64 // 8
    return space[start : start + math.prod(shape)].reshape(shape)


def typed(
    columns: Mapping[str, np.ndarray], dtypes: Mapping[str, type]
) -> tuple[dict[str, np.ndarray], Bool[np.ndarray, " rows"] | Literal[True]]:
    """The columns in the dtypes that the model needs, and the rows in which that changed no value (True for all)."""
    converted = dict(columns)
    exact: np.ndarray | Literal[True] = True
    for name, column in columns.items():
        if dtypes[name] is not float:
            converted[name] = np.where(np.abs(column) < 2**62, column, 0).astype(dtypes[name])
            exact &= ~by_row(converted[name] != column)
    return converted, exact
