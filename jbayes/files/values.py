"""Give each distinct cell its value. What one column or file cannot tell, the others may."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from functools import partial

from jbayes.files.cells import Cell, fault, folded, text
from jbayes.files.numbers import COMMA, POINT, Numbers
from jbayes.files.parts import Part, Value
from jbayes.files.records import Column, Conventions, Kind, stated_for
from jbayes.tables.date_columns import Advice, DateColumn, StatedFormat, middle
from jbayes.tables.date_spellings import DAY_FIRST, MONTH_FIRST, YEAR_FIRST
from jbayes.tables.years import LAST_YEAR

_FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_STATION = re.compile(r"([0-9]+) ?\+ ?([0-9]{2,3}([.,][0-9]+)?)")  # 12+345 is 12,345 m, and 12+34.5 is 1,234.5 ft
_ROUNDED = re.compile(r"[1-9][.,][0-9]+E\+[1-9][0-9]")
_SHOWN_DIGITS, _EXACT_INTEGERS = 15, 2**53
_ADVICE = Advice({x: "--" + x.replace(" ", "-") for x in (DAY_FIRST, MONTH_FIRST, YEAR_FIRST)}, "add --date-format {}")


def interpret(parts: Sequence[Part], columns: Sequence[Column], given: Conventions) -> set[str]:
    """Fill in each part's `values`, and return the orders of day and month that the dates showed."""
    dates = [{x.name: _dates(part, x, given) for x in columns if x.kind is Kind.DATE} for part in parts]
    orders = {order for own in dates for found in own.values() if len(found.orders) == 1 for order in found.orders}
    for part, own_dates in zip(parts, dates, strict=True):
        numeric = [name for name, kind, *_ in columns if kind in (Kind.NUMBER, Kind.DISTANCE)]
        numbers = {name: Numbers(dict.fromkeys(part.cells[name])) for name in numeric}
        numbers |= {name: Numbers(found.others) for name, found in own_dates.items()}
        marks = _decimal_marks(part, numbers.values())
        for name, kind, *_ in columns:
            if name not in numbers:
                part.values[name] = _names(part, name, kind)
                continue
            where = partial(part.where, name)
            found = numbers[name].read(given.decimal, marks, where)
            if kind is Kind.DATE:
                part.values[name] = {**own_dates[name].read(found, orders or given.usual_orders, where, _ADVICE)}
                part.notes += own_dates[name].remarks
            else:
                found |= _other_numbers(part.cells[name], kind, found)
                part.values[name] = {cell: None if x in given.missing else x for cell, x in found.items()}
    for name in dates[0]:
        _years_as_dates(parts, name)
    return orders


def _dates(part: Part, column: Column, given: Conventions) -> DateColumn[Cell]:
    formats = stated_for(part.header.grid.path, given.date_formats)
    year = None if column.early else part.year
    return DateColumn(
        Counter(part.cells[column.name]), folded, StatedFormat(given.order, formats, column.early, True, year)
    )


def _decimal_marks(part: Part, columns: Collection[Numbers]) -> set[str]:
    marks = {mark for found in columns for mark in found.marks}
    has_commas = any("," in spelling for found in columns for spelling in found.doubtful.values())
    if COMMA in marks:
        part.notes.append("numbers have decimal commas")
    return {POINT} if not marks and not has_commas and part.header.grid.separator == "," else marks


def _other_numbers(cells: Sequence[Cell], kind: Kind, found: Mapping[Cell, float]) -> dict[Cell, float]:
    """Stations among distances, and yes and no in a column with no number."""
    if kind is Kind.DISTANCE:
        stations = {cell: _STATION.fullmatch(text(cell)) for cell in set(cells) - found.keys()}
        return {cell: float(x[1] + x[2].replace(",", ".")) for cell, x in stations.items() if x}
    return {} if found else {cell: _FLAGS[folded(cell)] for cell in set(cells) if folded(cell) in _FLAGS}


def _names(part: Part, column: str, kind: Kind) -> dict[Cell, Value]:
    distinct = dict.fromkeys(part.cells[column])
    if kind is Kind.ID and (rounded := _rounded(distinct)):
        raise ValueError(
            f"{part.where(column, rounded[0])} is a long number that has been rounded, so different sections may now "
            "have the same id. Export the file again with that column as text."
        )
    return {cell: said for cell in distinct if (said := text(cell)) and not fault(cell)}


def _rounded(ids: Collection[Cell]) -> list[Cell]:
    """Excel keeps 15 digits of a number, and writes a long one to CSV as 1.23457E+17."""
    long = [x for x in ids if isinstance(x, float) and 10**_SHOWN_DIGITS <= abs(x) < float("inf")]
    if any(abs(x) > _EXACT_INTEGERS for x in long) or (long and not any(x % 10 for x in long)):
        return [*long]
    return [x for x in ids if isinstance(x, str) and _ROUNDED.fullmatch(x)]


def _years_as_dates(parts: Sequence[Part], column: str) -> None:
    """Where some files have dates, the years of the others become dates too."""
    dated = [part for part in parts if any(isinstance(value, date) for value in part.values[column].values())]
    for part in parts if dated else ():
        if years := {cell: x for cell, x in part.values[column].items() if isinstance(x, float)}:
            if not all(1000 <= year < LAST_YEAR for year in years.values()):
                raise ValueError(f"{column} holds dates in {dated[0].name}, but ages in {part.name}.")
            part.values[column] = {cell: middle(year) for cell, year in years.items()}
            part.notes.append("a bare year among dates is taken as the middle of that year")
