"""The rows that the user gave, in one form whatever their kind of table."""

from datetime import date
from numbers import Number
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.pavement.data import dates
from jbayes.pavement.settings import Settings
from jbayes.tables.date_columns import StatedFormat
from jbayes.tables.date_spellings import AGE
from jbayes.tables.frames import NativeTable, Table

# Among enough dates, up to this share is taken for mistyped if it follows all the others by over so many years.
_STRAY_SHARE, _STRAY_GAP, _ENOUGH_DATES = 0.01, 20, 30


class InputRows(NamedTuple):
    """Every row of a table, in its order: the section's columns, and the others under fixed names."""

    keys: pa.Table
    cells: pa.Table

    def numbers(self, name: str) -> np.ndarray:
        return np.asarray(self.cells[name].to_numpy(), float)

    def where(self, chosen: np.ndarray) -> "InputRows":
        return InputRows(self.keys.filter(chosen), self.cells.filter(chosen))

    def followed_by(self, more: "InputRows") -> "InputRows":
        if not len(self.keys) or not len(more.keys):
            return self if len(self.keys) else more
        earlier, later = self.like(more.keys), more.like(self.keys)
        for ours, theirs in zip(earlier.keys.schema, later.keys.schema, strict=True):
            if pa.types.is_string(ours.type) != pa.types.is_string(theirs.type):
                raise TypeError(f"Column {ours.name!r} held {ours.type} before, but {theirs.type} in the new rows.")
        pairs = zip(earlier, later, strict=True)
        return InputRows(*(pa.concat_tables(pair, promote_options="permissive") for pair in pairs))

    def like(self, keys: pa.Table) -> "InputRows":
        return self._replace(keys=keys_like(self.keys, keys))


class Records(NamedTuple):
    surveys: InputRows
    treatments: InputRows
    kind: str  # of time, as in `dates.Times`
    day_first: bool | None
    backend: str  # the kind of table to give back

    @classmethod
    def read(cls, surveys: NativeTable, treatments: NativeTable | None, settings: Settings) -> "Records":
        table = Table(surveys, "the surveys")
        keys, times = read_keys(table, settings), dates.read(table, settings.date, _stated(settings))
        none = InputRows(keys[:0], pa.table({"time": np.zeros(0), "type": pa.array([], pa.string())}))
        empty = cls(none, none, times.kind, times.day_first, table.frame.implementation.value)
        found = empty._replace(surveys=InputRows(keys, empty._cells(table, times.years, settings)))
        return found.followed_by(None, treatments, settings)

    def followed_by(self, surveys: NativeTable | None, treatments: NativeTable | None, settings: Settings) -> "Records":
        """With the rows of these tables too, either of which may be None."""
        readings, works = self.surveys, self.treatments
        if surveys is not None:
            table = Table(surveys, "the new surveys")
            cells = self._cells(table, self.times(table, settings.date, settings, bare_year=0.5), settings)
            readings = readings.followed_by(InputRows(read_keys(table, settings), cells))
        if treatments is not None:
            table = Table(treatments, "the treatments")
            time = self.times(table, settings.treatment_date, settings, early=True)
            types = text(table, settings.treatment_type)
            more = InputRows(read_keys(table, settings), pa.table({"time": time, "type": types}))
            works = works.like(readings.keys).followed_by(more.like(readings.keys))
        return self._replace(surveys=readings, treatments=works.like(readings.keys))

    def until(self, last_survey: float, last_treatment: float) -> "Records":
        surveys = self.surveys.where(self.surveys.numbers("time") <= last_survey)
        return self._replace(
            surveys=surveys, treatments=self.treatments.where(self.treatments.numbers("time") <= last_treatment)
        )

    def without_stray_dates(self) -> "Records":
        """With no date for the few surveys that come decades after all others, as 2104 for 2014 does."""
        time, cells = self.surveys.numbers("time"), self.surveys.cells
        known = np.sort(time[~np.isnan(time)])
        late = known[-max(int(_STRAY_SHARE * len(known)), 1) - 1 :]
        gaps = np.flatnonzero(np.diff(late) > _STRAY_GAP)
        if self.kind == "ages" or len(known) < _ENOUGH_DATES or not len(gaps):
            return self
        kept = pa.array(np.where(time > late[gaps[0]], np.nan, time))
        return self._replace(surveys=self.surveys._replace(cells=cells.set_column(0, "time", kept)))

    def times(
        self, table: Table, name: str, settings: Settings, bare_year: float = 0.0, early: bool = False
    ) -> np.ndarray:
        """A column in years, on the surveys' clock. Where that is dates, a whole year is this far into the year."""
        times = dates.read(table, name, _stated(settings, early, self.kind == "ages"), self.day_first)
        dates.check_alike(times.kind, self.kind, f"Column {name!r} of {table.name}")
        return times.years + bare_year * ((times.kind, self.kind) == ("years", "dates")) * (times.years % 1 == 0)

    def _cells(self, table: Table, time: np.ndarray, settings: Settings) -> pa.Table:
        unknown = np.full(len(table), np.nan)
        cells = {
            "time": time,
            "value": table.numbers(settings.value).copy(),
            "family": text(table, settings.family),
            "length": unknown if settings.length is None else table.numbers(settings.length).copy(),
            "built": unknown if settings.built is None else self.times(table, settings.built, settings, early=True),
            **{f"covariate{k}": table.numbers(name).copy() for k, name in enumerate(settings.covariates)},
        }
        for held, name in settings.extras.items():
            is_number = held == "lanes0" or (held.startswith("location") and len(settings.location) > 1)
            cells[held] = (
                pa.array(table.numbers(name).copy(), from_pandas=True) if is_number else _plain(table.column(name))
            )
            if held in self.surveys.cells.column_names and pa.types.is_string(self.surveys.cells[held].type):
                cells[held] = cells[held].cast(pa.string())
        for name in filter(None, [settings.length, settings.lanes]):
            for row in np.flatnonzero(table.numbers(name) < 0)[:1]:
                raise ValueError(f"Column {name!r} of {table.name} holds lengths or lanes, but row {row} is negative.")
        return pa.table(cells)


def _stated(settings: Settings, early: bool = False, are_ages: bool = False) -> StatedFormat:
    formats = [*filter(None, [settings.date_format]), *[AGE] * are_ages]
    return StatedFormat(dates.ORDERS[settings.day_first], formats, early)


def read_keys(table: Table, settings: Settings) -> pa.Table:
    def distances(name: str) -> pa.Array:
        numbers = np.round(table.numbers(name), 9)  # so that 0.1 + 0.2 is 0.3
        return pa.array(numbers, mask=~np.isfinite(numbers))

    chainage = settings.chainage or ()
    return pa.table({x: distances(x) if x in chainage else _plain(table.column(x)) for x in settings.section})


def keys_like(keys: pa.Table, others: pa.Table) -> pa.Table:
    """Mixed ids such as 7 and A4 are held as text, so numbers that meet them become text too.

    Not so beside an id such as 0101, since the numbers have then probably lost their zeros.
    """

    def is_plain_text(column: pa.ChunkedArray) -> bool:
        return pa.types.is_string(column.type) and not pc.any(pc.match_substring_regex(column, "^0[0-9]+$")).as_py()

    pairs = zip(keys.columns, others.columns, strict=True)
    columns = [
        own.cast(pa.string()) if own.type != other.type and is_plain_text(other) else own for own, other in pairs
    ]
    return pa.table(columns, keys.column_names)


def text(table: Table, name: str | None) -> pa.Array:
    """A column of labels, in which 19, 19.0 and "19" are the same."""
    return pa.nulls(len(table), pa.string()) if name is None else _plain(table.column(name)).cast(pa.string())


def label(value: object) -> str:
    """What `text` makes of one value."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


def _holds_objects(column: nw.Series[Any]) -> bool:
    """Such as mixed ids and intervals, which Arrow cannot turn into text."""
    if not column.implementation.is_pandas():
        return column.dtype == nw.Object
    dtype = column.to_native().dtype
    return (dtype.categories.dtype if dtype.name == "category" else dtype).name.startswith(
        ("object", "interval", "period")
    )


def _plain(column: nw.Series[Any]) -> pa.Array:
    """Numbers or text without surrounding spaces, and null where empty."""
    if _holds_objects(column):
        values = [None if empty else x for x, empty in zip(column, column.is_null(), strict=True)]
        kinds = {type(x) for x in values if x is not None}
        is_plain = len(kinds) <= 1 and all(issubclass(kind, str | bytes | Number | date) for kind in kinds)
        array = pa.array(values if is_plain else [None if x is None else label(x) for x in values])
    else:
        array = column.to_arrow()
    array = array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array
    if pa.types.is_integer(array.type):
        return pc.take(array, np.arange(len(array)))  # a copy, which the user's later edits cannot reach
    if pa.types.is_floating(array.type):
        return pc.if_else(pc.is_nan(array), None, array)
    array = pc.utf8_trim_whitespace(array.cast(pa.string()))
    return pc.if_else(pc.equal(array, ""), None, array)
