"""A column of dates, or of numbers in years."""

from collections.abc import Callable, Collection, Iterable
from datetime import date, datetime, timedelta
from typing import Any

from jbayes.files.cells import folded
from jbayes.files.numbers import Numbers
from jbayes.tables.date_spellings import DAY_FIRST, MONTH_FIRST, RARELY_YEAR_FIRST, YEAR_FIRST, readings

_YEARS = range(1901, 2200)  # 1900 is what a spreadsheet makes of an empty date, and 9999 what a database does
_SERIAL_ZERO, _SERIALS = date(1899, 12, 30), (10_000, 80_000)
_PROOFS_A_SLIP = 30


def _plausible(spelling: str) -> dict[str | None, date]:
    return {order: day for order, day in readings(spelling).items() if day.year in _YEARS}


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
            found = _plausible(folded(cell)) if isinstance(cell, str) else {}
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
                dates[cell] = found.get(order) or found[RARELY_YEAR_FIRST]
            if len(self.orders) == 1 or stated or len(elsewhere) == 1:
                first = next(iter(self.ordered))
                remarks.append(f"dates are {order}, so {first} is {dates[first].day} {dates[first]:%B %Y}")
        # Among years, 20199 is a slip of the finger, and not a day in 1955.
        among_years = not dates and 2 * sum(number < _YEARS.stop for number in years.values()) >= len(years)
        for cell, number in years.items():
            if _SERIALS[0] <= number < _SERIALS[1] and not among_years:
                dates[cell] = _SERIAL_ZERO + timedelta(int(number))
                remarks.append("numbers such as 43538 are taken as a spreadsheet's count of days")
            elif 1e7 < number < 1e8 and (day := _plausible(str(int(number))).get(None)):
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
            fitting = {YEAR_FIRST, RARELY_YEAR_FIRST} if order == YEAR_FIRST else {order}
            return next((cell for cell, found in self.ordered.items() if not fitting & found.keys()), None)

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
