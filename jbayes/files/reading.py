"""Typed columns from one or more files, with an account of every row that is not among them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jbayes.files import cells, grids, layout
from jbayes.files.dates import Dates
from jbayes.files.numbers import COMMA, POINT, Numbers
from jbayes.files.records import DROPPED, IGNORED, Column, Conventions, Kind, Problem, Records
from jbayes.files.spellings import Spellings

_UNSTATED = Conventions()
_FEW_ROWS = 10
_FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}


@dataclass
class _Part:
    """One sheet or file."""

    name: str
    header: layout.Header
    rows: list[int]
    cells: dict[str, Sequence[Any]]
    problems: list[Problem]
    notes: list[str] = field(default_factory=list)
    values: dict[str, Mapping[Any, Any]] = field(default_factory=dict)  # of each distinct cell that has one

    def where(self, column: str, cell: Any) -> str:
        return f"{column} {cells.text(cell)!r} in {self.name}, row {self.rows[self.cells[column].index(cell)]}"


def read(
    paths: Sequence[Path],
    columns: Sequence[Column],
    conventions: Conventions = _UNSTATED,
    *,
    measure: str | None = None,
    year: str | None = None,
    known: Mapping[str, Iterable[Any]] | None = None,
) -> Records:
    """The named columns of all the files, one below another.

    Args:
        measure: the column that may stand as one column a year.
        year: a column of years. Where a file lacks it, they come from the names of its columns, its sheet or itself.
        known: by column, the ids and labels whose spelling is to be followed.
    """
    columns = list(dict.fromkeys(columns))
    names = [column.name for column in columns] + ([year] if year else [])
    if repeated := [name for name, count in Counter(map(cells.folded, names)).items() if count > 1]:
        raise ValueError(f"The column {repeated[0]!r} is named for two different purposes.")
    wanted = layout.Wanted([column.name for column in columns], measure, year)
    parts = [_part(name, header, measure, year) for name, header in _headers(paths, wanted, conventions)]
    if year:
        columns.append(Column(year, Kind.DATE))
    _interpret(parts, columns, conventions)
    warnings = []
    for name, kind, _ in columns:
        if kind in (Kind.ID, Kind.LABEL):
            spellings = Spellings(name, (known or {}).get(name, ()))
            warnings += spellings.reconcile([(part.values[name], part.notes) for part in parts], kind is Kind.LABEL)
    tables, origins = zip(*(_table(part, columns, index) for index, part in enumerate(parts)), strict=True)
    for part in parts:
        if (lost := len(part.problems)) > max(_FEW_ROWS, len(part.rows) / 10):
            warnings.append(f"{part.name} has {lost:,} rows with an empty or unreadable cell. See the audit table.")
    filled = [(part.name, table) for part, table in zip(parts, tables, strict=True) if len(table)]
    for name, table in filled:
        if table.schema != filled[0][1].schema:
            raise ValueError(f"Of {filled[0][0]} and {name}, one has dates and the other years. Write both one way.")
    return Records(
        pa.concat_tables([table for _, table in filled] or tables[:1]),
        {part.name: len(part.rows) for part in parts},
        np.concatenate(origins),
        [problem for part in parts for problem in sorted(part.problems)],
        [f"{part.name}: {note}." for part in parts for note in dict.fromkeys(part.notes)],
        warnings,
    )


def _headers(paths: Sequence[Path], wanted: layout.Wanted, given: Conventions) -> Iterator[tuple[str, layout.Header]]:
    for index, path in enumerate(paths):
        if any(path.samefile(earlier) for earlier in paths[:index]):
            raise ValueError(f"{path} is given twice.")
        folder = f"{path.parent}/" if sum(other.name == path.name for other in paths) > 1 else ""
        for header in layout.headers(grids.grids(path, given.encoding), wanted, given.sheets):
            yield folder + header.grid.name, header


def _part(name: str, header: layout.Header, measure: str | None, year: str | None) -> _Part:
    rows, columns, skipped = layout.body(header, measure)
    part = _Part(name, header, rows, {}, [Problem(name, row, DROPPED, f"the row {why}") for row, why in skipped])
    if header.grid.encoding not in (None, "utf-8", "utf-16le", "utf-16be"):
        part.notes.append(f"the text is read as {header.grid.encoding}; if names look wrong, give --encoding")
    _show_as_formatted(part, columns)
    part.cells = {column: columns[position] for column, position in header.positions.items()}
    if year and measure and header.years:
        found = [(k, when, columns[at][k]) for k in range(len(rows)) for when, at in header.years.items()]
        found = [entry for entry in found if cells.text(entry[2])]
        part.rows = [rows[k] for k, _, _ in found]
        part.problems += [Problem(name, row, DROPPED, "the row has no reading") for row in {*rows} - {*part.rows}]
        part.cells = {column: [own[k] for k, _, _ in found] for column, own in part.cells.items()}
        part.cells |= {year: [when for _, when, _ in found], measure: [cell for _, _, cell in found]}
        part.notes.append(f"{measure} has one column a year, from {min(header.years)} to {max(header.years)}")
    elif year and year not in part.cells:
        when = layout.year_in(header.grid.sheet or "") or layout.year_in(header.grid.path.stem)
        if when is None:
            raise ValueError(f"Name the column of dates or years with --date: there is no year in the name {name!r}.")
        part.cells[year] = [when] * len(rows)
        part.notes.append(f"every row is taken as of {when}, the year in its name")
    return part


def _show_as_formatted(part: _Part, columns: dict[int, Sequence[Any]]) -> None:
    """Make a workbook's cells what its CSV export would hold."""
    if part.header.grid.sheet is None or not part.rows:
        return
    # A few rows down, past any row of units.
    formats = grids.shown_formats(part.header.grid, part.rows[min(3, len(part.rows) - 1)])
    for position, shown in enumerate(formats):
        own = columns.get(position, ())
        if own and re.fullmatch("00+", shown):
            columns[position] = [cells.text(x).zfill(len(shown)) if isinstance(x, int | float) else x for x in own]
        elif own and re.fullmatch(r"[0#.,]+ ?%", shown):
            columns[position] = [round(100 * x, 10) if isinstance(x, int | float) else x for x in own]
            part.notes.append(f"{cells.text(part.header.cells[position])} is read as it is shown, in percent")


def _interpret(parts: list[_Part], columns: list[Column], given: Conventions) -> None:
    """Give each distinct cell its value. What one column or file cannot tell, the others may."""
    distinct = [{name: dict.fromkeys(own) for name, own in part.cells.items()} for part in parts]
    dates = [{name: Dates(own[name]) for name, kind, _ in columns if kind is Kind.DATE} for own in distinct]
    orders = {order for own in dates for found in own.values() if len(found.orders) == 1 for order in found.orders}
    for part, own, own_dates in zip(parts, distinct, dates, strict=True):
        numbers = {name: Numbers(own[name]) for name, kind, _ in columns if kind is Kind.NUMBER}
        numbers |= {name: found.numbers for name, found in own_dates.items()}
        marks = {mark for found in numbers.values() for mark in found.marks}
        has_commas = any("," in spelling for found in numbers.values() for spelling in found.doubtful.values())
        if not marks and not has_commas and part.header.grid.separator == ",":
            marks = {POINT}
        if COMMA in marks:
            part.notes.append("numbers have decimal commas")
        for name, kind, _ in columns:

            def where(cell: Any, part: _Part = part, name: str = name) -> str:
                return part.where(name, cell)

            if name not in numbers:
                part.values[name] = {cell: said for cell in own[name] if (said := cells.text(cell))}
                continue
            values: dict[Any, Any] = numbers[name].read(given.decimal, marks, where)
            if kind is Kind.NUMBER and not values:
                values = {cell: _FLAGS[cells.folded(cell)] for cell in own[name] if cells.folded(cell) in _FLAGS}
            if kind is Kind.DATE:
                values, remarks = own_dates[name].read(given.order, orders, values, where)
                part.notes += remarks
            else:
                values = {cell: None if value in given.missing else value for cell, value in values.items()}
            part.values[name] = values


def _table(part: _Part, columns: list[Column], index: int) -> tuple[pa.Table, np.ndarray]:
    keep, arrays = np.ones(len(part.rows), bool), {}
    for name, kind, needed in sorted(columns, key=lambda column: not column.needed):
        own, values = part.cells[name], part.values[name]
        is_dated = any(isinstance(value, date) for value in values.values())
        dtype = pa.string() if kind in (Kind.ID, Kind.LABEL) else pa.date32() if is_dated else pa.float64()
        arrays[name] = pa.array(list(map(values.get, own)), dtype)
        gaps, strays = np.flatnonzero(np.asarray(arrays[name].is_null()) & keep).tolist(), []
        for k in gaps:
            if is_stray := own[k] not in values and not cells.is_empty(own[k]):
                strays.append(own[k])
            if needed or is_stray:
                reason = f"{name} is not {kind.value}" if is_stray else f"{name} is empty"
                action = DROPPED if needed else IGNORED
                part.problems.append(Problem(part.name, part.rows[k], action, reason, name, cells.text(own[k])))
        # A few words are strays. Where most cells are, this is the wrong column or a form that is not understood.
        readable = keep.sum() - len(gaps)
        if len(strays) > readable and (not readable or len(set(strays)) > 3):
            raise ValueError(f"{part.where(name, strays[0])} is not {kind.value}, nor are most cells of that column.")
        keep[gaps] &= not needed
    origins = np.column_stack([np.full(len(keep), index), np.array(part.rows, int)])
    return pa.table({column.name: arrays[column.name] for column in columns}).filter(keep), origins[keep]
