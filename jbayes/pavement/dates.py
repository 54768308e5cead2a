"""Dates as numbers of years, and back."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jbayes.tables.date_spellings import DAY_FIRST, MONTH_FIRST, RARELY_YEAR_FIRST, YEAR_FIRST, readings
from jbayes.tables.frames import Table

_LAST_AGE, _LAST_YEAR = 1000, 9999
_REAL_YEARS = 1901, 3000  # outside them are 0, −1, 1900 and 9999, which databases hold in place of an unknown date
_NUMBER = re.compile(r"-?\d+(\.\d*)?")


class Times(NamedTuple):
    years: np.ndarray  # NaN where empty
    kind: str  # "dates", "years" or "ages"; "" if all are empty
    day_first: bool | None = None  # where text showed it


def read(table: Table, name: str, day_first: bool | None, usual: bool | None = None) -> Times:
    """A column of dates, of text that holds dates, or of numbers in years. The time of day is dropped.

    The order of day and month is the stated one, or else what the column shows, or else the usual one.
    """
    times = _column(table, name, day_first, usual)
    real = (times.kind == "ages") | ((times.years >= _REAL_YEARS[0]) & (times.years < _REAL_YEARS[1]))
    return times._replace(years=np.where(real, times.years, np.nan))


def _column(table: Table, name: str, day_first: bool | None, usual: bool | None) -> Times:
    column, where = table.column(name), f"Column {name!r} of {table.name}"
    if column.dtype.is_numeric():
        return _numbers(table.numbers(name), where)
    if column.dtype == nw.Duration:
        raise TypeError(f"{where} holds durations. Turn them into numbers of years.")
    if column.dtype.is_temporal():
        local = column.dt.replace_time_zone(None) if getattr(column.dtype, "time_zone", None) else column
        return _days(np.asarray(local.to_numpy()).astype("M8[D]"))
    cells = ["" if empty else str(x).strip() for x, empty in zip(column, column.is_null(), strict=True)]
    distinct = {text: k for k, text in enumerate(dict.fromkeys(cells))}
    codes = np.array([distinct[text] for text in cells], int)
    spelled = {text: readings(text) for text in distinct if text}
    if not any(spelled.values()) and all(map(_NUMBER.fullmatch, spelled)):
        return _numbers(np.array([float(text or "nan") for text in distinct])[codes], where)
    if day_first is None:
        day_first = _shows_day_first(spelled, usual, where)
    days = {
        text: found.get(None, found.get(DAY_FIRST if day_first else MONTH_FIRST)) for text, found in spelled.items()
    }
    if stray := next((text for text, day in days.items() if day is None), None):
        raise ValueError(f"{where} must hold dates or years, but row {cells.index(stray)} is {stray!r}.")
    return _days(np.array([days.get(text) for text in distinct], "M8[D]")[codes])._replace(day_first=day_first)


def _shows_day_first(spelled: Mapping[str, Mapping[str | None, date]], usual: bool | None, where: str) -> bool | None:
    ordered = {text: found for text, found in spelled.items() if found and None not in found}
    if usual is None and ordered and all({YEAR_FIRST, RARELY_YEAR_FIRST} & found.keys() for found in ordered.values()):
        raise ValueError(
            f"{where} does not show whether the year is first in {next(iter(ordered))!r}. "
            "Write all four of its digits or, if it is last, set day_first in fit."
        )
    lead = sum((DAY_FIRST in found) - (MONTH_FIRST in found) for found in ordered.values())
    if lead:
        return lead > 0
    unclear = [text for text, found in ordered.items() if found.get(DAY_FIRST) != found.get(MONTH_FIRST)]
    if usual is None and unclear:
        raise ValueError(
            f"{where} does not show whether day or month is first in {unclear[0]!r}. Set day_first in fit."
        )
    return usual


def one(value: Any, kind: str, name: str) -> float:
    """An argument that is a date or a number of years."""
    try:
        if isinstance(value, str):
            value = float(value) if _NUMBER.fullmatch(value) else datetime.fromisoformat(value)
        if isinstance(value, date | np.datetime64):
            times = _days(np.array([value.date() if isinstance(value, datetime) else value], "M8[D]"))
        else:
            times = _numbers(np.array([float(value)]), name)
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


def _numbers(values: np.ndarray, where: str) -> Times:
    years = np.where(np.isfinite(values), values, np.nan)
    if np.isnan(years).all():
        return Times(years, "")
    middle = np.nanmedian(years)
    if middle > _LAST_YEAR:
        raise ValueError(f"{where} holds numbers such as {middle:.0f}, which are not years. Turn them into dates.")
    return Times(years, "ages" if middle < _LAST_AGE else "years")
