"""A column of dates, or of numbers in years."""

import re
from calendar import month_name
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

from jbayes.files.cells import folded
from jbayes.files.numbers import Numbers

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"

_YEARS = range(1901, 2200)  # 1900 is what a spreadsheet makes of an empty date, and 9999 what a database does
_SERIAL_ZERO, _SERIALS = date(1899, 12, 30), (10_000, 80_000)
_PROOFS_A_SLIP = 30
_TIME = re.compile(r"(?<=\d)[ t,:]+\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?(z|utc|gmt|[+-]\d\d(:?\d\d)?)?$")
_THREE_PARTS = re.compile(r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_YEAR_AND_MONTH = re.compile(r"(?P<year>\d{4})-(?P<month>\d\d)|(?P<early>\d\d?)[/-](?P<late>\d{4})")
_NAMED = re.compile(
    r"(?:(\d{1,4})(?:st|nd|rd|th)?[ ./-]*)?([a-z]{3,9})[ .,/-]*(?:(\d\d?)(?:st|nd|rd|th)?[ ,/-]+)?(\d{1,4})"
)


def _date(year: str | int, month: str | int, day: str | int) -> date | None:
    full = int(year)
    if len(str(year)) == 2:  # a survey is never far in the future
        full += 2000 if 2000 + full <= date.today().year + 1 else 1900
    with suppress(ValueError):
        return date(full, int(month), int(day)) if full in _YEARS else None
    return None


def _named(spelling: str) -> date | None:
    """14 Mar 2019, 14-MAR-19, 14MAR2019, March 14, 2019, 2019-Mar-14 or Mar 2019."""
    match = _NAMED.fullmatch(spelling)
    months = [k for k, name in enumerate(month_name) if match and name.lower().startswith(match[2])]
    if not match or not months:
        return None
    before, _, between, last = match.groups()
    if before and len(before) == 4:
        return _date(before, months[0], last)
    if before or between:
        return _date(last, months[0], before or between)
    return _date(last, months[0], 15) if len(last) == 4 else None  # Mar-19 may be a day or a year


def _readings(spelling: str) -> dict[str | None, date | None]:
    """The date under each order in which it could be read, or under None where the order is plain."""
    if match := _THREE_PARTS.fullmatch(spelling):
        first, separator, middle, last = match.groups()
        if len(first) == 4:
            return {None: _date(first, middle, last)}
        found: dict[str | None, date | None] = {
            DAY_FIRST: _date(last, middle, first),
            MONTH_FIRST: _date(last, first, middle),
        }
        # Only with dashes is a short year often put first. With other marks the user has to say so.
        return found | {YEAR_FIRST if separator == "-" else f"{YEAR_FIRST}?": _date(first, middle, last)}
    if match := _YEAR_AND_MONTH.fullmatch(spelling):
        return {None: _date(match["year"] or match["late"], match["month"] or match["early"], 15)}
    return {None: _named(spelling)}


class Dates:
    """The distinct cells of one column, and what they show of the order of day and month."""

    def __init__(self, cells: Iterable[Any]) -> None:
        self.known: dict[Any, date] = {}
        self.ordered: dict[Any, dict[str | None, date]] = {}
        self.typed: list[date] = []
        others = []
        for cell in cells:
            if isinstance(cell, date):
                if cell.year in _YEARS:
                    self.known[cell] = cell.date() if isinstance(cell, datetime) else cell
                    self.typed.append(self.known[cell])
                continue
            readings = _readings(_TIME.sub("", folded(cell))) if isinstance(cell, str) else {}
            found = {order: day for order, day in readings.items() if day}
            if None in found:
                self.known[cell] = found[None]
            elif found:
                self.ordered[cell] = found
            else:
                others.append(cell)
        self.numbers = Numbers(others)
        # A few slips among many dates that prove one order are unreadable cells, and no reason to stop.
        misfits = ([cell for cell, found in self.ordered.items() if x not in found] for x in (DAY_FIRST, MONTH_FIRST))
        fewer, more = sorted(misfits, key=len)
        for cell in fewer if _PROOFS_A_SLIP * len(fewer) <= len(more) else ():
            del self.ordered[cell]
        self.orders = {DAY_FIRST, MONTH_FIRST, YEAR_FIRST}.intersection(*self.ordered.values())

    def read(
        self, stated: str | None, elsewhere: Collection[str], years: dict[Any, float], where: Callable[[Any], str]
    ) -> tuple[dict[Any, Any], list[str]]:
        """Each readable cell as a date, or else each as years, and remarks on how. `years` has the plain numbers."""
        dates, remarks = dict(self.known), []
        if self.ordered:
            order = self._order(stated, elsewhere, where)
            for cell, found in self.ordered.items():
                dates[cell] = found.get(order) or found[f"{order}?"]
            if len(self.orders) == 1 or stated or len(elsewhere) == 1:
                first = next(iter(self.ordered))
                remarks.append(f"dates are {order}, so {first} is {dates[first].day} {dates[first]:%B %Y}")
        # Among years, 20199 is a slip of the finger, and not a day in 1955.
        among_years = not dates and 2 * sum(number < _YEARS.stop for number in years.values()) >= len(years)
        for cell, number in years.items():
            if _SERIALS[0] <= number < _SERIALS[1] and not among_years:
                dates[cell] = _SERIAL_ZERO + timedelta(int(number))
                remarks.append("numbers such as 43538 are taken as a spreadsheet's count of days")
            elif 1e7 < number < 1e8 and (day := _date(*re.findall(r"^....|..", str(int(number))))):
                dates[cell] = day
        calendar = {cell: number for cell, number in years.items() if int(number) in _YEARS}
        if dates:
            for cell, number in calendar.items():
                dates[cell] = date(int(number), 1, 1) + timedelta(int(365 * (number % 1 or 0.5)))
                remarks.append("a bare year among dates is taken as the middle of that year")
            return dates, list(dict.fromkeys(remarks))
        return _years_or_ages(years, calendar, where), remarks

    def _order(self, stated: str | None, elsewhere: Collection[str], where: Callable[[Any], str]) -> str:
        def against(order: str) -> Any:
            return next((cell for cell, found in self.ordered.items() if not {order, f"{order}?"} & found.keys()), None)

        # A spreadsheet of the other order turns 03/04 into a date, wrongly, and leaves 25/04 as text.
        late_days = not any({DAY_FIRST, MONTH_FIRST} <= found.keys() for found in self.ordered.values())
        if self.typed and late_days and max(day.day for day in self.typed) <= 12:
            raise ValueError(
                f"{where(next(iter(self.ordered)))} is text among real dates, none of them after the 12th. "
                "The spreadsheet has probably swapped their days and months: use the file that it was made from."
            )
        if stated:
            if (cell := against(stated)) is not None:
                raise ValueError(f"{where(cell)} cannot be read {stated}.")
            return stated
        if not self.orders:
            if against(YEAR_FIRST) is None:
                raise ValueError(f"{where(against(DAY_FIRST))} seems to start with its year. If so, add --year-first.")
            raise ValueError(
                f"{where(against(MONTH_FIRST))} cannot be month first, and {where(against(DAY_FIRST))} cannot be day "
                "first. Write all the dates one way."
            )
        orders = sorted(self.orders & set(elsewhere) or self.orders)
        for cell, found in self.ordered.items():
            if len(days := sorted({found[order] for order in orders})) > 1:
                raise ValueError(
                    f"{where(cell)} may be {' or '.join(f'{day.day} {day:%B %Y}' for day in days)}, and no date tells "
                    f"day from month. Add {' or '.join('--' + order.replace(' ', '-') for order in orders)}."
                )
        return orders[0]


def _years_or_ages(
    years: dict[Any, float], calendar: dict[Any, float], where: Callable[[Any], str]
) -> dict[Any, float]:
    ages = {cell: number for cell, number in years.items() if 0 <= number < 200}
    if 5 * len(calendar) >= len(ages):  # a survey has few distinct years, and "unknown" has several codes
        return calendar
    late = [cell for cell, age in ages.items() if 80 <= age < 100]
    if late and min(ages.values()) < 40 and not any(45 <= age < 70 or age % 1 for age in ages.values()):
        raise ValueError(f"{where(late[0])} seems to be a year of two digits, and not an age. Write all four.")
    return ages
