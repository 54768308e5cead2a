"""What the cells of a column of dates mean, when taken together. Files and data frames are read by these same rules."""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from jbayes.tables import years
from jbayes.tables.date_spellings import (
    AGE,
    DAY_FIRST,
    MONTH_AND_YEAR,
    MONTH_FIRST,
    RARELY_YEAR_FIRST,
    TWO_YEARS,
    YEAR_FIRST,
    as_formatted,
    readings,
)

Cell = TypeVar("Cell", bound=Hashable)

# Where a spreadsheet's counts of days and Unix times start, and the ranges of numbers that are taken for them.
_SERIAL_ZERO, _SERIALS = date(1899, 12, 30), (10_000, 80_000)
_EPOCH, _SECONDS, _MILLISECONDS = date(1970, 1, 1), (1e8, 4e9), (1e11, 4e12)
_JSON_DATE = re.compile(r"\\?/date\((\d{12,13})([+-]\d{4})?\)\\?/")
_MONTH_POINT_YEAR = re.compile(r"(0?[1-9]|1[0-2])\.((?:19|20)\d\d)")
_MONTH_AND_SHORT_DAY = re.compile(r"(\d\d?|[a-z]{3,9})[/ -]\d")
_PROOFS_A_SLIP = 30  # distinct dates that must prove an order, for each that is dropped as a slip against it
_LONGEST_RECORD = 40  # years. A way to read the cells that spreads them over more is in doubt.


class StatedFormat(NamedTuple):
    """What the user said of a column."""

    order: str | None = None
    formats: Sequence[str] = ()
    early: bool = False  # whether it may hold dates before 1901
    serials: bool = False  # whether it may hold a spreadsheet's counts of days
    year: int | None = None  # of its file


class Advice(NamedTuple):
    """How to state what a column does not show, in the words of the caller's own options."""

    orders: Mapping[str, str]
    format: str  # with {} for the format


def middle(year: float) -> date:
    """The day that stands for a number of years among dates. For a whole year, that is its middle."""
    return date(int(year), 1, 1) + timedelta(int(365 * (year % 1 or 0.5)))


def serial_day(number: float) -> date:
    """A spreadsheet's count of days."""
    return _SERIAL_ZERO + timedelta(int(number))


class DateColumn(Generic[Cell]):
    """One column of dates, years or ages, given as the count of rows that hold each distinct cell.

    It sorts the cells into `known` dates, `impossible` ones, those that depend on the order of day and month, and
    `others`. The caller turns `others` into numbers and passes those to `read`.
    """

    def __init__(self, cells: Mapping[Cell, int], spell: Callable[[Cell], str], stated: StatedFormat) -> None:
        self.counts, self.stated = cells, stated
        self.known: dict[Cell, date] = {}
        self.impossible: set[Cell] = set()  # such as 1900-01-01
        self.others: list[Cell] = []
        self.remarks: list[str] = []
        self._spellings = {cell: spell(cell) for cell in cells if not isinstance(cell, date)}
        self._typed: list[date] = []
        self._years: dict[Cell, float] = {}
        self._doubtful: dict[Cell, dict[str | None, date]] = {}
        for cell in cells:
            if isinstance(cell, date) and (day := self._keep(cell, cell)):
                self._typed.append(day)
        formatted = self._read_formats()
        for cell, spelling in self._spellings.items():
            if cell not in formatted:
                self._add(cell, spelling, only_plain=bool(formatted))
        self._read_two_years()
        self._read_month_point_year()
        self._months_and_years = {cell: x[MONTH_AND_YEAR] for cell, x in self._doubtful.items() if MONTH_AND_YEAR in x}
        self._needing_order = {
            cell: found for cell, found in self._doubtful.items() if cell not in self._months_and_years
        }
        self._drop_slips()
        self.orders = self._possible_orders()

    def _keep(self, cell: Cell, day: date) -> date | None:
        day = day.date() if isinstance(day, datetime) else day
        if not years.is_day(day, self.stated.early):
            self.impossible.add(cell)
            return None
        self.known[cell] = day
        return day

    def _read_formats(self) -> set[Cell]:
        done = set()
        for form in self.stated.formats:
            for cell, spelling in self._spellings.items() if form != AGE else ():
                if cell not in done and (found := as_formatted(spelling, form)) is not None:
                    done.add(cell)
                    if isinstance(found, date):
                        self._keep(cell, found)
                    else:
                        self._years[cell] = found
        return done

    def _add(self, cell: Cell, spelling: str, only_plain: bool) -> None:
        """Beside dates in a stated format, 02/13/2020 is a slip, and not a date in another order."""
        found = readings(spelling)
        real = {order: day for order, day in found.items() if years.is_day(day, self.stated.early)}
        if match := _JSON_DATE.fullmatch(spelling):
            self._keep(cell, _EPOCH + timedelta(milliseconds=int(match[1])))
        elif real.keys() == {None}:
            self.known[cell] = real[None]
        elif real and not only_plain:
            self._doubtful[cell] = real
        elif found and not real:
            self.impossible.add(cell)
        else:
            self.others.append(cell)

    def _read_two_years(self) -> None:
        """2011-12 is December, unless the column also has such a cell as 2012-13."""
        spans = {cell: self._doubtful.pop(cell) for cell, found in list(self._doubtful.items()) if TWO_YEARS in found}
        are_years = any(None not in found for found in spans.values()) and len(spans) > len(self.known)
        for cell, found in spans.items():
            self.known[cell] = found[TWO_YEARS] if are_years else found.get(None, found[TWO_YEARS])
            if self.known[cell] == found[TWO_YEARS]:
                self.remarks.append("a year such as 2019/20 is taken as 1 January of the second")

    def _read_month_point_year(self) -> None:
        """4.2014 is April, unless it is one among many ages with four decimals."""
        found = {cell: x for cell in self.others if (x := _MONTH_POINT_YEAR.fullmatch(self._spellings[cell]))}
        numeric = sum(self._spellings[cell][:1].isdigit() for cell in self.others)
        if 2 * len(found) > numeric and AGE not in self.stated.formats:
            self.known |= {cell: date(int(match[2]), int(match[1]), 15) for cell, match in found.items()}
            self.others = [cell for cell in self.others if cell not in found]

    def _drop_slips(self) -> None:
        """A few slips among many dates that prove one order are unreadable cells, and no reason to stop."""
        misfits = (
            [cell for cell, found in self._needing_order.items() if x not in found] for x in (DAY_FIRST, MONTH_FIRST)
        )
        fewer, more = sorted(misfits, key=len)
        for cell in fewer if _PROOFS_A_SLIP * len(fewer) <= len(more) else ():
            del self._needing_order[cell]
        if len(self._months_and_years) < len(self.known) + len(
            self._needing_order
        ):  # among whole dates, 4/14 has lost a part
            self._months_and_years = {}

    def _possible_orders(self) -> set[str]:
        orders = {DAY_FIRST, MONTH_FIRST, YEAR_FIRST}.intersection(*self._needing_order.values())
        if orders and self._needing_order and self._first_misfit(YEAR_FIRST) is None:
            # 14/03/19 is seldom in 2014. But days that are taken for years scatter more widely than the true years.
            def span(order: str) -> int:
                found = [_day_in_order(order, each).year for each in self._needing_order.values()]
                return max(found) - min(found)

            usual = min(map(span, orders))
            if 0 < span(YEAR_FIRST) <= usual or span(YEAR_FIRST) <= _LONGEST_RECORD < usual:
                orders.add(YEAR_FIRST)
        return orders

    def _first_misfit(self, order: str) -> Cell | None:
        """The first cell that cannot be read in this order."""
        fitting = {YEAR_FIRST, RARELY_YEAR_FIRST} if order == YEAR_FIRST else {order}
        return next((cell for cell, found in self._needing_order.items() if not fitting & found.keys()), None)

    def read(
        self, numbers: Mapping[Cell, float], elsewhere: Collection[str], where: Callable[[Cell], str], advice: Advice
    ) -> dict[Cell, date] | dict[Cell, float]:
        """Each readable cell as a date, or else each as a number of years.

        Args:
            elsewhere: the orders that other columns and files have shown.
        """
        dates = self.known | self._months(where, advice)
        if self._needing_order:
            order = self._order(elsewhere, where, advice)
            dates |= {cell: _day_in_order(order, found) for cell, found in self._needing_order.items()}
            if len(self.orders) == 1 or self.stated.order or len(elsewhere) == 1:
                first = next(iter(self._needing_order))
                self.remarks.append(f"dates are {order}, so {first} is {_in_words(dates[first])}")
        numbers = {**numbers, **self._years}
        cells, values = list(numbers), np.array(list(numbers.values()), float)
        rows = np.array([self.counts[cell] for cell in cells], int)
        # Among years, 20199 is a slip of the finger, and not a day in 1955. Nor is 201903144 a day among dates.
        if self.stated.serials and (dates or 2 * np.sum(values < years.LAST_YEAR) < len(values)):
            for k in np.flatnonzero((values >= _SERIALS[0]) & (values < _SERIALS[1])):
                dates[cells[k]] = serial_day(values[k])
                self.remarks.append("numbers such as 43538 are taken as a spreadsheet's count of days")
        if np.sum(rows[values > _SERIALS[1]]) > sum(self.counts[cell] for cell in dates) + np.sum(rows) / 2:
            dates |= {cell: day for cell, number in numbers.items() if (day := self._from_large_number(number))}
        if dates:
            for k in np.flatnonzero(years.is_year(values, self.stated.early)):
                dates[cells[k]] = middle(values[k])
                self.remarks.append("a bare year among dates is taken as the middle of that year")
            return dates
        _, valid = years_or_ages(values, self.stated, lambda k: where(cells[k]), advice, rows)
        return {cells[k]: numbers[cells[k]] for k in np.flatnonzero(valid)}

    def _from_large_number(self, number: float) -> date | None:
        """A date that is written as one large number."""
        for (low, high), unit, a_second in ((_SECONDS, "seconds", 1), (_MILLISECONDS, "milliseconds", 1000)):
            if low <= number < high:
                self.remarks.append(f"large numbers are taken as {unit} since 1970")
                return _EPOCH + timedelta(seconds=number / a_second)
        day = readings(f"{number:.0f}15").get(None) if 1e5 < number < 1e6 else None  # 201904
        return day if day and years.is_day(day, self.stated.early) else None

    def _months(self, where: Callable[[Cell], str], advice: Advice) -> dict[Cell, date]:
        """4/14 is April 2014, unless something suggests 14 April, or the two years 2013/14."""
        if not self._months_and_years:
            return {}
        first, found = next(iter(self._months_and_years)), {day.year for day in self._months_and_years.values()}
        has_days = any(_MONTH_AND_SHORT_DAY.fullmatch(self._spellings[cell]) for cell in self.others)
        are_spans = all(day.month + 1 == day.year % 100 for day in self._months_and_years.values())
        is_scattered = bool(np.any(np.diff(sorted(found)) > _LONGEST_RECORD))
        is_of_another_year = self.stated.year is not None and not 0 <= self.stated.year - max(found) <= 1
        if has_days or are_spans or is_scattered or is_of_another_year:
            form = re.sub(r"^\d+", "%m", re.sub(r"^[a-z]+", "%b", self._spellings[first][:-2])) + "%y"
            raise ValueError(
                f"{where(first)} may be a month and a year, or not. If it is, {advice.format.format(form)}. "
                "Otherwise write the whole date."
            )
        self.remarks.append(f"dates are a month and a year, so {first} is {self._months_and_years[first]:%B %Y}")
        return self._months_and_years

    def _order(self, elsewhere: Collection[str], where: Callable[[Cell], str], advice: Advice) -> str:
        # A spreadsheet of the other order turns 03/04 into a date, wrongly, and leaves 25/04 as text.
        late_days = not any({DAY_FIRST, MONTH_FIRST} <= found.keys() for found in self._needing_order.values())
        if self._typed and late_days and max(day.day for day in self._typed) <= 12:
            raise ValueError(
                f"{where(next(iter(self._needing_order)))} is text among real dates, none of them after the 12th. "
                "The spreadsheet has probably swapped their days and months: use the file that it was made from."
            )
        if self.stated.order:
            if (cell := self._first_misfit(self.stated.order)) is not None:
                raise ValueError(f"{where(cell)} cannot be read {self.stated.order}.")
            return self.stated.order
        not_day_first, not_month_first = self._first_misfit(DAY_FIRST), self._first_misfit(MONTH_FIRST)
        if not self.orders and not_day_first is not None and not_month_first is not None:
            if self._first_misfit(YEAR_FIRST) is None:
                raise ValueError(
                    f"{where(not_day_first)} seems to start with its year. If so, give {advice.orders[YEAR_FIRST]}."
                )
            raise ValueError(
                f"{where(not_month_first)} cannot be month first, and {where(not_day_first)} cannot be day first. "
                "Write all the dates one way."
            )
        orders = sorted(self.orders & set(elsewhere) or self.orders)
        for cell, found in self._needing_order.items():
            if len(days := sorted({_day_in_order(order, found) for order in orders})) > 1:
                first = "the year" if YEAR_FIRST in orders else "day or month"
                raise ValueError(
                    f"{where(cell)} may be {' or '.join(map(_in_words, days))}, and no date shows whether {first} is "
                    f"first. Give {' or '.join(advice.orders[order] for order in orders)}."
                )
        return orders[0]


def years_or_ages(
    numbers: np.ndarray, stated: StatedFormat, where: Callable[[int], str], advice: Advice, rows: np.ndarray | int = 1
) -> tuple[str, np.ndarray]:
    """As `years.classify`, but years of two digits do not pass for ages."""
    kind, valid = years.classify(numbers, stated.early, rows)
    if kind == "ages" and AGE not in stated.formats:
        for k in np.flatnonzero(valid)[years.like_short_years(numbers[valid])][:1]:
            raise ValueError(
                f"{where(k)} seems to be a year of two digits. If it is, {advice.format.format('%y')}; "
                f"if it is an age, {advice.format.format(AGE)}."
            )
    return kind, valid


def _day_in_order(order: str, found: Mapping[str | None, date]) -> date:
    return found.get(order) or found[RARELY_YEAR_FIRST]


def _in_words(day: date) -> str:
    return f"{day.day} {day:%B %Y}"
