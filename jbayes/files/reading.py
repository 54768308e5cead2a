"""Typed columns from one or more files, with an account of every row that is not among them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa

from jbayes.files import cells, values
from jbayes.files.carried import carried_forward
from jbayes.files.headers import Wanted
from jbayes.files.parts import Part, parts
from jbayes.files.records import DROPPED, IGNORED, Column, Conventions, FileRecords, Kind, RowProblem
from jbayes.files.spellings import Spellings

_UNSTATED = Conventions()
# A warning is given where more rows than this have a problem, and also over a tenth of the file.
_FEW_ROWS = 10
_FEW_WORDS = 3  # distinct unreadable cells, which may fill most of a column that has some readable ones


def read(
    paths: Sequence[Path],
    columns: Sequence[Column],
    conventions: Conventions = _UNSTATED,
    *,
    measure: str | None = None,
    year: str | None = None,
    known: Mapping[str, Iterable[str | None]] | None = None,
    earlier: pa.Table | None = None,
) -> FileRecords:
    """The named columns of all the files, one below another.

    Args:
        measure: the column that may stand as one column a year.
        year: a column of years. Where a file lacks it, they come from the names of its columns, its sheet or itself.
        known: by column, the ids and labels of earlier files, whose spelling is to be followed.
        earlier: the readings of those files by year, which these may only repeat.
    """
    columns = list(dict.fromkeys(columns))
    names = [column.name for column in columns] + ([year] if year else [])
    if repeated := [name for name, count in Counter(map(cells.folded, names)).items() if count > 1]:
        raise ValueError(f"The column {repeated[0]!r} is named for two different purposes.")
    dated = next((column.name for column in columns if column.kind is Kind.DATE and column.needed), None)
    several = len(paths) > 1 or known is not None
    wanted = Wanted([column.name for column in columns], measure, dated, year, conventions.renames, several)
    found = list(parts(paths, wanted, conventions))
    if year:
        columns.append(Column(year, Kind.DATE))
    orders, warnings = values.interpret(found, columns, conventions), []
    for name, kind, *_ in columns:
        if kind in (Kind.ID, Kind.LABEL):
            warnings += Spellings(name, kind is Kind.LABEL, (known or {}).get(name, ())).reconcile(found)
    tables, kept = zip(*(_table(part, columns) for part in found), strict=True)
    for part in found:
        if (lost := len(part.problems)) > max(_FEW_ROWS, len(part.rows) / 10):
            warnings.append(f"{part.name} has {lost:,} rows with an empty or unreadable cell. See the audit table.")
    origins = [np.column_stack([np.full(len(part.rows), k), np.array(part.rows, int)]) for k, part in enumerate(found)]
    records = FileRecords(
        _joined(tables),
        {part.name: len(part.rows) for part in found},
        np.concatenate(origins)[np.concatenate(kept)],
        [problem for part in found for problem in sorted(part.problems)],
        [f"{part.name}: {note}." for part in found for note in dict.fromkeys(part.notes)],
        warnings,
        orders,
    )
    keys = [column.name for column in columns if column.kind in (Kind.ID, Kind.DISTANCE)]
    if measure and keys and (time := year or dated):
        _drop_carried(records, found, np.concatenate(kept), keys, time, measure, earlier)
    return records


def _table(part: Part, columns: list[Column]) -> tuple[pa.Table, np.ndarray]:
    """The usable rows, and which they are."""
    keep, arrays = np.ones(len(part.rows), bool), {}
    for name, kind, needed, _ in sorted(columns, key=lambda column: not column.needed):
        own, known = part.cells[name], part.values[name]
        is_dated = any(isinstance(value, date) for value in known.values())
        dtype = pa.string() if kind in (Kind.ID, Kind.LABEL) else pa.date32() if is_dated else pa.float64()
        arrays[name] = pa.array(list(map(known.get, own)), dtype)
        gaps, strays = np.flatnonzero(np.asarray(arrays[name].is_null()) & keep).tolist(), []
        for k in gaps:
            if is_stray := own[k] not in known and not cells.is_empty(own[k]):
                strays.append(own[k])
            if needed or is_stray:
                what = cells.fault(own[k]) or (f"not {kind.value}" if is_stray else "empty")
                action = DROPPED if needed else IGNORED
                problem = RowProblem(part.name, part.rows[k], action, f"{name} is {what}", name, cells.text(own[k]))
                part.problems.append(problem)
        _check_most_are_read(part, name, kind, strays, int(keep.sum()) - len(gaps))
        keep[gaps] &= not needed
    return pa.table({column.name: arrays[column.name] for column in columns}).filter(keep), keep


def _check_most_are_read(part: Part, name: str, kind: Kind, strays: list[cells.Cell], readable: int) -> None:
    """Refuse a column of which most cells are unreadable: it is the wrong one, or in a form that is not understood."""
    if strays.count(cells.NO_RESULT) > readable:
        raise ValueError(
            f"In {part.name}, {name} has formulas whose results were never stored. "
            "Open the workbook in a spreadsheet, calculate it, and save it."
        )
    if len(strays) > readable and (not readable or len(set(strays)) > _FEW_WORDS):
        advice = " If they are dates, state their --date-format." * (kind is Kind.DATE)
        raise ValueError(
            f"{part.where(name, strays[0])} is not {kind.value}, nor are most cells of that column.{advice}"
        )


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    """A column with no value in one file takes its type from the others."""
    filled = [table for table in tables if len(table)] or tables[:1]
    untyped = [
        pa.table([pa.nulls(len(x)) if x.null_count == len(x) else x for x in table.columns], table.column_names)
        for table in filled
    ]
    joined = pa.concat_tables(untyped, promote_options="default")
    return joined.cast(pa.schema(filled[0].field(x.name) if pa.types.is_null(x.type) else x for x in joined.schema))


def _drop_carried(
    records: FileRecords,
    found: Sequence[Part],
    kept: np.ndarray,
    keys: list[str],
    time: str,
    measure: str,
    earlier: pa.Table | None,
) -> None:
    """Where rows go by the year of their table, another column may show that a reading is an old one."""
    carried = np.zeros(len(records.table), bool)
    for column in dict.fromkeys(name for part in found for name in part.other_dates):
        own = [cell for part in found for cell in part.other_dates.get(column, [""] * len(part.rows))]
        carried |= (repeats := carried_forward(records.table, keys, time, measure, list(compress(own, kept)), earlier))
        if repeats.any():
            header = next(part.header for part in found if column in part.other_dates)
            name = cells.text(header.cells[next(iter(header.other_dates[column].values()))])
            records.warnings.append(
                f"{repeats.sum():,} readings only repeat an earlier one with its old {name}, and count once. "
                "To date every reading by that column, name it with --date."
            )
    if carried.any():
        records.drop(carried, "the reading is carried forward from an earlier survey")
