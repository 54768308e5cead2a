"""Dates as numbers of years, and back."""

import re
from collections import Counter
from datetime import date, datetime
from typing import NamedTuple

import narwhals as nw
import numpy as np

from jbayes.tables.date_columns import Advice, DateColumn, StatedFormat, years_or_ages
from jbayes.tables.date_spellings import DAY_FIRST, MONTH_FIRST, YEAR_FIRST
from jbayes.tables.frames import Table
from jbayes.tables.years import are_days, classify

ORDERS = {True: DAY_FIRST, False: MONTH_FIRST, None: None}  # by `day_first`

_LARGEST_YEAR = 9999
_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_ADVICE = Advice(
    {DAY_FIRST: "day_first=True", MONTH_FIRST: "day_first=False", YEAR_FIRST: "a date_format such as '%y/%m/%d'"},
    "give date_format='{}'",
)


Moment = date | np.datetime64 | float | str  # a date or a number of years, or the text of either


class Times(NamedTuple):
    years: np.ndarray  # NaN where empty
    kind: str  # "dates", "years" or "ages"; "" if all are empty
    day_first: bool | None = None  # where text showed it


def read(table: Table, name: str, stated: StatedFormat, usual: bool | None = None) -> Times:
    """A column of dates, of text that holds dates, or of numbers in years. The time of day is dropped.

    The order of day and month is the stated one, or else what the column shows, or else the usual one.
    """
    column = table.column(name)
    if column.dtype == nw.Duration:
        raise TypeError(f"Column {name!r} of {table.name} holds durations. Turn them into numbers of years.")
    if column.dtype.is_temporal():
        local = column.dt.replace_time_zone(None) if getattr(column.dtype, "time_zone", None) else column
        days = np.asarray(local.to_numpy()).astype("M8[D]")
        return _days(np.where(are_days(days, stated.early), days, np.datetime64("NaT", "D")))
    if not column.dtype.is_numeric():
        cells = ["" if empty else str(x).strip() for x, empty in zip(column, column.is_null(), strict=True)]
        return _spelled(cells, f"{name!r} of {table.name}", stated, usual)
    numbers = table.numbers(name)
    if _are_large(numbers) or any("%" in form for form in stated.formats):
        cells = [f"{x:.15g}" if np.isfinite(x) else "" for x in numbers.tolist()]
        return _spelled(cells, f"{name!r} of {table.name}", stated, usual)

    def where(row: int) -> str:
        return f"{numbers[row]:g} in column {name!r} of {table.name}, row {row},"

    kind, valid = years_or_ages(numbers, stated, where, _ADVICE)
    return Times(np.where(valid, numbers, np.nan), kind)


def _are_large(numbers: np.ndarray) -> bool:
    return bool(2 * np.sum(numbers > _LARGEST_YEAR) > np.sum(np.isfinite(numbers)))


def _spelled(cells: list[str], name: str, stated: StatedFormat, usual: bool | None) -> Times:
    def where(cell: str) -> str:
        return f"{cell!r} in column {name}, row {cells.index(cell)},"

    counts = Counter(filter(None, cells))
    column = DateColumn(counts, str.casefold, stated)
    numbers = {cell: float(cell) for cell in column.others if _NUMBER.fullmatch(cell)}
    values = column.read(numbers, [order] if (order := ORDERS[usual]) else [], where, _ADVICE)
    unread = [cell for cell in counts if cell not in values and cell not in column.impossible]
    for cell in unread:
        if cell not in numbers:
            raise ValueError(f"Column {name} must hold dates or years, but row {cells.index(cell)} is {cell!r}.")
    if 2 * sum(counts[cell] for cell in unread if numbers[cell] > _LARGEST_YEAR) > counts.total():
        raise ValueError(f"Column {name} holds numbers such as {unread[0]}, which are not years. Turn them into dates.")
    places = {cell: k for k, cell in enumerate(values)}
    codes = np.array([places.get(cell, -1) for cell in cells], int)
    if not any(isinstance(value, date) for value in values.values()):
        found = np.array([*values.values(), np.nan], float)[codes]
        return Times(found, classify(found, stated.early)[0])
    shown = {stated.order} if stated.order else column.orders - {YEAR_FIRST}
    day_first = DAY_FIRST in shown if len(shown) == 1 else usual
    return _days(np.array([*values.values(), None], "M8[D]")[codes])._replace(day_first=day_first)


def one(value: Moment, kind: str, name: str) -> float:
    """An argument that is a date or a number of years."""
    try:
        if isinstance(value, str):
            value = float(value) if _NUMBER.fullmatch(value) else datetime.fromisoformat(value)
        if isinstance(value, date | np.datetime64):
            times = _days(np.array([value.date() if isinstance(value, datetime) else value], "M8[D]"))
        else:
            number = np.array([float(value)])
            times = Times(number, classify(number, early=True)[0])
    except (TypeError, ValueError):
        times = Times(np.zeros(0), "")
    if not times.kind:
        raise ValueError(f"{name} must be a number of years or a date such as '2030-06-30', not {value!r}.")
    check_alike(times.kind, kind, name)
    return float(times.years[0])


def check_alike(kind: str, surveyed: str, where: str) -> None:
    if kind and surveyed and (kind == "ages") != (surveyed == "ages"):
        raise ValueError(f"{where} holds {kind}, but the surveys hold {surveyed}.")


def write(years: np.ndarray, kind: str) -> np.ndarray:
    """Years in the form that the surveys had."""
    if kind != "dates":
        return years
    known = np.isfinite(years)
    whole, part = np.divmod(np.where(known, years, 1970), 1)
    year = (whole - 1970).astype("M8[Y]")
    days = year.astype("M8[D]") + np.round(part * _length(year)).astype("m8[D]")
    return np.where(known, days, np.datetime64("NaT", "D")).astype("M8[us]")


def anniversaries(years: np.ndarray, later: np.ndarray, kind: str) -> np.ndarray:
    """Whole years later: for dates, the same day of the same month."""
    if kind != "dates":
        return years + later
    days = write(years, kind).astype("M8[D]")
    month = days.astype("M8[M]")
    return _days((month + (12 * later).astype("m8[M]")).astype("M8[D]") + (days - month)).years


def _length(year: np.ndarray) -> np.ndarray:
    return ((year + np.timedelta64(1, "Y")).astype("M8[D]") - year.astype("M8[D]")).astype(float)


def _days(days: np.ndarray) -> Times:
    year = days.astype("M8[Y]")
    years = np.where(np.isnat(days), np.nan, 1970 + year.astype(float) + (days - year).astype(float) / _length(year))
    return Times(years, "" if np.isnat(days).all() else "dates")
