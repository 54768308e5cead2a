"""Where in a file the table stands: its sheet or separator, its header, and the rows below that."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jbayes.files.cells import Cell, folded, text
from jbayes.files.grids import HEAD_ROWS, CellGrid
from jbayes.files.headers import Header, Wanted, as_header, year_in
from jbayes.tables.naming import missing_column

_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|totale|totaal|average|avg|mean|count)\b.{0,20}")
_FOOTER_ROWS = 6  # at the end of a table, among which totals and remarks are sought


class Lacking(ValueError):
    """A file does not have these columns."""

    def __init__(self, message: str, path: Path, names: Sequence[str]) -> None:
        super().__init__(message)
        self.path, self.names = path, names


class TableBody(NamedTuple):
    rows: list[int]
    columns: dict[int, Sequence[Cell]]  # by position
    skipped: list[tuple[int, str]]  # a row and the reason


def headers(grids: Sequence[CellGrid], wanted: Wanted, sheets: Sequence[str]) -> list[Header]:
    """The header of each table to be read from one file."""
    name, is_workbook = grids[0].path.name, grids[0].sheet is not None
    if is_workbook and sheets:
        chosen = [grid for grid in grids if folded(grid.sheet or "") in map(folded, sheets)]
        if len(chosen) < len(set(map(folded, sheets))):
            raise ValueError(f"{name} has the sheets {[grid.sheet for grid in grids]}, and not all of {list(sheets)}.")
        return [_complete([_best_header(grid, wanted)], wanted, name) for grid in chosen]
    found = [_best_header(grid, wanted) for grid in grids if not grid.hidden]
    whole = [header for header in found if header and not header.missing]
    if not is_workbook or len(whole) < 2:
        return [_complete(found, wanted, name)]
    if not all(year_in(header.grid.sheet or "") for header in whole):
        names = ", ".join(repr(header.grid.sheet) for header in whole)
        raise ValueError(
            f"In {name}, the sheets {names} all have the columns {list(wanted.columns)}. "
            "Name each one to read with --sheet, or for treatments with --treatment-sheet."
        )
    return whole


def _complete(found: Sequence[Header | None], wanted: Wanted, name: str) -> Header:
    """The best of the headers, which must have every wanted column, and each only once."""
    best = max(filter(None, found), key=_header_score, default=None)
    if best is None:
        raise ValueError(f"{name} is empty.")
    names = [text(cell) for cell in best.cells if text(cell)]
    if best.missing:
        error = missing_column(best.missing[0], best.grid.name, names)
        advice = f"If it has another name in this file, give --rename OTHER={best.missing[0]}."
        if wanted.measure and not wanted.year and (year_in(best.grid.name) or sum(map(bool, map(year_in, names))) > 1):
            advice = "If the year is in the name of each column, sheet or file, leave out --date."
        raise Lacking(f"{error} {advice}", best.grid.path, best.missing)
    spellings = [folded(cell) for cell in best.cells]
    for position in [*best.positions.values(), *(x for own in best.years.values() for x in own.values())]:
        name = text(best.cells[position])
        exact = name in wanted.columns and names.count(name) == 1
        if spellings.count(spellings[position]) > 1 and not exact:
            raise ValueError(f"{best.grid.name} has more than one column named {name!r}. Rename all but one.")
    return best


def _header_score(header: Header) -> tuple[bool, int, int]:
    """A header has the wanted names, and failing that it is the row with most words."""
    words = sum(any(map(str.isalpha, text(cell))) for cell in header.cells)
    years = max(map(len, header.years.values()), default=0)  # a single 2017 is as likely a cell of data
    return not header.missing, len(header.positions), words + years * (years > 1)


def _best_header(grid: CellGrid, wanted: Wanted) -> Header | None:
    best = None
    for row, cells in islice(grid.rows(()), HEAD_ROWS):
        if any(map(text, cells)):
            header = as_header(grid, row, cells, wanted)
            if not header.missing:
                return header
            best = max(best or header, header, key=_header_score)
    return best


def body(header: Header, measure: str | None) -> TableBody:
    """The cells of the wanted columns, from every row that holds data."""
    positions = header.columns
    names, width = [folded(header.cells[position]) for position in positions], len(header.cells)
    heading = {cell for cell in header.cells if isinstance(cell, str) and cell.strip()}
    columns: list[list[Cell]] = [[] for _ in positions]
    targets = list(zip((column.append for column in columns), positions, strict=True))
    rows, widths, openings, skipped = [], [], [], []
    named_width = 1 + max(position for position, cell in enumerate(header.cells) if text(cell))
    for row, cells in header.grid.rows(positions):
        opening = next((cell for cell in cells if not isinstance(cell, str) or cell.strip()), None)
        if row <= header.row or opening is None:
            continue
        if opening in heading and set(names) <= set(again := [folded(cell) for cell in cells]):
            # Exports pasted one below another may each have their own order of columns.
            targets = [(column.append, again.index(name)) for column, name in zip(columns, names, strict=True)]
            width = named_width = len(cells)
            skipped.append((row, "repeats the header"))
            continue
        spills = header.grid.separator and len(cells) > width and any(map(text, cells[named_width:]))
        rows.append(row)
        openings.append(opening)
        widths.append(-1 if spills else max(len(cells) - width, 0))
        for append, position in targets:
            append(cells[position] if position < len(cells) else "")
    reasons = _misfits(header, rows, widths) | _totals(openings)
    if measure in header.positions:
        reasons |= _remarks(rows, columns[positions.index(header.positions[measure])])
    kept = [k for k in range(len(rows)) if k not in reasons]
    return TableBody(
        [rows[k] for k in kept],
        {p: [column[k] for k in kept] if reasons else column for p, column in zip(positions, columns, strict=True)},
        sorted(skipped + [(rows[k], reason) for k, reason in reasons.items()]),
    )


def _misfits(header: Header, rows: list[int], extra_cells: list[int]) -> dict[int, str]:
    """Rows that an unquoted separator, as in 1,25 or Main St, North, has shifted.

    `extra_cells` counts each row's empty cells past the header's last, and is -1 where one of them is filled.
    """
    usual = Counter(extra_cells).most_common(1)[0][0] if rows else 0
    if usual < 0:
        raise ValueError(
            f"{header.grid.name}, row {rows[extra_cells.index(-1)]} has more cells than the header, as most rows have. "
            f"A cell that contains {header.grid.separator!r} needs quotation marks round it."
        )
    return {k: "has more cells than the header" for k, extra in enumerate(extra_cells) if extra < 0 or extra > usual}


def _totals(openings: list[Cell]) -> dict[int, str]:
    """A last row that starts with a word such as Total, unless that is also the name of a section above."""
    last = range(max(len(openings) - _FOOTER_ROWS, 0), len(openings))
    return {
        k: "is a row of totals"
        for k in last
        if _TOTAL.fullmatch(folded(openings[k])) and openings.count(openings[k]) == 1
    }


def _remarks(rows: list[int], readings: list[Cell]) -> dict[int, str]:
    """Last rows that stand apart and have no reading. "Exported on, 2024-05-01" would pass for a section's visit."""
    last = range(max(len(rows) - _FOOTER_ROWS, 1), len(rows))
    first = next((k for k in last if rows[k] > rows[k - 1] + 1 and not any(map(text, readings[k:]))), len(rows))
    return dict.fromkeys(range(first, len(rows)), "is a remark below the table")
