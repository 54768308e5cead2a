"""Which cells of a row are the wanted columns, whose names may differ from one year's file to the next."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jbayes.files.cells import Cell, folded, text
from jbayes.files.grids import CellGrid

_YEAR = re.compile(r"(?<![0-9])(?:19|20)[0-9]{2}(?![0-9])")
_LIKE_A_DATE = re.compile(r"date|datum|fecha|(?<![a-z])(dt|yr)(?![a-z])|year|jahr|inspected|surveyed|rated")


class Wanted(NamedTuple):
    """The names to look for."""

    columns: Sequence[str]
    measure: str | None = None  # one of them, which may stand in a column a year
    date: str | None = None  # one of them, which may then do so too
    year: str | None = None  # a column that may be absent, if the year is stated or in the name of something
    renames: Sequence[tuple[str, str]] = ()
    any_year: bool = False  # whether IRI_2020 will do for IRI_2019, as it does among the files of several years

    def names(self, column: str) -> list[str]:
        return [column, *(other for other, own in self.renames if folded(own) == folded(column))]


class Header(NamedTuple):
    grid: CellGrid
    row: int
    cells: Sequence[Cell]
    positions: dict[str, int]
    years: dict[str, dict[int, int]]  # for the names that have a column a year, the position of each year's
    missing: list[str]
    other_dates: dict[str, dict[int | None, int]]  # columns that were not asked for, but may date the readings

    @property
    def columns(self) -> list[int]:
        yearly = [position for own in self.years.values() for position in own.values()]
        dates = [position for own in self.other_dates.values() for position in own.values()]
        return sorted({*self.positions.values(), *yearly, *dates})


def year_in(name: str) -> int | None:
    years = set(_YEAR.findall(name))
    return int(years.pop()) if len(years) == 1 else None


def as_header(grid: CellGrid, row: int, cells: Sequence[Cell], wanted: Wanted) -> Header:
    positions: dict[str, int] = {}
    sought = [*wanted.columns, *filter(None, [wanted.year])]
    for spell in (text, folded, _squeezed):
        _match(positions, cells, {name: wanted.names(name) for name in sought}, spell)
    years = _yearly(cells, wanted, positions)
    loose = [name for name in wanted.columns if name not in years and (wanted.any_year or not year_in(name))]
    _match(positions, cells, {name: wanted.names(name) for name in loose}, _yearless)
    missing = [name for name in wanted.columns if name not in positions and name not in years]
    header = Header(grid, row, cells, positions, years, missing, {})
    taken = header.columns
    for position, name in enumerate(map(folded, cells)) if wanted.measure and not missing else ():
        if position not in taken and _LIKE_A_DATE.search(name):
            header.other_dates.setdefault(_yearless(name), {})[year_in(name) if years else None] = position
    return header


def _squeezed(cell: Cell) -> str:
    """Section ID is SECTION_ID."""
    return re.sub(r"[\s_.()\[\]-]", "", folded(cell))


def _yearless(cell: Cell) -> str:
    return re.sub(r"[\W_]", "", _YEAR.sub("", folded(cell)))


def _match(
    positions: dict[str, int], cells: Sequence[Cell], sought: dict[str, list[str]], spell: Callable[[Cell], str]
) -> None:
    """Add the columns that are not yet found. A loose likeness counts only if one cell alone has it."""
    places = defaultdict(list)
    for position, cell in enumerate(cells) if sought.keys() - positions.keys() else ():
        places[spell(cell)].append(position)
    for column, names in sought.items():
        for name in filter(None, map(spell, names)):
            free = [position for position in places[name] if position not in positions.values()]
            if len(free) == 1 or (free and spell in (text, folded)):
                positions.setdefault(column, free[-1])


def _yearly(cells: Sequence[Cell], wanted: Wanted, positions: dict[str, int]) -> dict[str, dict[int, int]]:
    """Columns named as IRI_2019 or 2019 IRI are, or failing those, the columns named by a year alone."""

    def named(labels: Sequence[str]) -> dict[int, int]:
        dated = [(year, k) for k, cell in enumerate(cells) if (year := year_in(folded(cell)))]
        return {year: k for year, k in dated if _yearless(cells[k]) in map(_yearless, labels)}

    if not wanted.measure or {wanted.measure, wanted.date, wanted.year} & positions.keys():
        return {}
    readings = named(wanted.names(wanted.measure)) or named([""])
    if wanted.year:
        return {wanted.measure: readings} if readings else {}
    dates = named(wanted.names(wanted.date)) if wanted.date else {}
    is_dated = wanted.date is not None and len(readings) > 1 and readings.keys() <= dates.keys()
    return {wanted.measure: readings, str(wanted.date): dates} if is_dated else {}
