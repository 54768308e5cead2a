"""The wanted cells of each file or sheet, with a row a reading."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from jbayes.files import grids, layout
from jbayes.files.cells import Cell, Percent, folded, text
from jbayes.files.headers import Header, Wanted, year_in
from jbayes.files.records import DROPPED, Conventions, RowProblem, stated_for

Value = str | float | date | None


@dataclass
class Part:
    """One sheet or file."""

    name: str
    header: Header
    year: int | None  # as stated, or in its name
    rows: list[int]
    problems: list[RowProblem]
    cells: dict[str, Sequence[Cell]] = field(default_factory=dict)
    other_dates: dict[str, Sequence[Cell]] = field(default_factory=dict)  # as in `Header`
    notes: list[str] = field(default_factory=list)
    values: dict[str, dict[Cell, Value]] = field(default_factory=dict)  # of each distinct cell that has one

    def where(self, column: str, cell: Cell) -> str:
        return f"{column} {text(cell)!r} in {self.name}, row {self.rows[self.cells[column].index(cell)]}"


def parts(paths: Sequence[Path], wanted: Wanted, given: Conventions) -> Iterator[Part]:
    for index, path in enumerate(paths):
        if any(path.samefile(earlier) for earlier in paths[:index]):
            raise ValueError(f"{path} is given twice.")
        folder = f"{path.parent}/" if sum(other.name == path.name for other in paths) > 1 else ""
        stated, own = next(iter(stated_for(path, given.years)), None), wanted
        if stated and wanted.date:  # so this file need not have that column
            own = wanted._replace(columns=[x for x in wanted.columns if x != wanted.date], date=None, year=wanted.date)
        for header in layout.headers(grids.grids(path, given.encoding), own, given.sheets):
            yield _part(folder + header.grid.name, header, own, stated)


def _part(name: str, header: Header, wanted: Wanted, stated_year: int | None) -> Part:
    rows, columns, skipped = layout.body(header, wanted.measure)
    year = stated_year or year_in(header.grid.sheet or "") or year_in(header.grid.path.stem)
    part = Part(name, header, year, rows, [RowProblem(name, row, DROPPED, f"the row {why}") for row, why in skipped])
    if header.grid.encoding not in (None, "utf-8", "utf-16le", "utf-16be"):
        part.notes.append(f"the text is read as {header.grid.encoding}; if names look wrong, give --encoding")
    for column, position in header.positions.items():
        if folded(header.cells[position]) != folded(column):
            part.notes.append(f"the column {text(header.cells[position])!r} is read as {column}")
    part.cells = {column: columns[position] for column, position in header.positions.items()}
    if wanted.measure and header.years:
        _unfold(part, columns, wanted.measure, wanted.year)
    else:
        part.other_dates = {column: columns[own[None]] for column, own in header.other_dates.items()}
    if wanted.year and wanted.year not in part.cells:
        if year is None:
            raise ValueError(
                f"Name the column of dates or years with --date, or state the file's --year: there is no year in the "
                f"name {name!r}."
            )
        part.cells[wanted.year] = [year] * len(rows)
        part.notes.append(f"every row is taken as of {year}, {'as stated' if stated_year else 'the year in its name'}")
    for column, own in part.cells.items() if header.grid.sheet else ():
        if Percent in set(map(type, own)):
            part.notes.append(f"{column} is read as it is shown, in percent")
    return part


def _unfold(part: Part, columns: Mapping[int, Sequence[Cell]], measure: str, year: str | None) -> None:
    """From a column a year to a row a reading."""
    rows, yearly = part.rows, part.header.years
    found = [(k, when) for k in range(len(rows)) for when, at in yearly[measure].items() if text(columns[at][k])]

    def by_year(positions: Mapping[int, int] | Mapping[int | None, int]) -> list[Cell]:
        return [columns[positions[when]][k] if when in positions else "" for k, when in found]

    part.rows = [rows[k] for k, _ in found]
    part.problems += [RowProblem(part.name, row, DROPPED, "the row has no reading") for row in {*rows} - {*part.rows}]
    part.cells = {column: [own[k] for k, _ in found] for column, own in part.cells.items()}
    part.cells |= {column: by_year(positions) for column, positions in yearly.items()}
    part.other_dates = {column: by_year(positions) for column, positions in part.header.other_dates.items()}
    if year:
        part.cells[year] = [when for _, when in found]
    first, last = min(yearly[measure]), max(yearly[measure])
    span = f"one column a year, from {first} to {last}" if first < last else f"a column for {first}"
    part.notes.append(f"{measure} has {span}")
