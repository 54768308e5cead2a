"""The days that a text may stand for."""

import re
from calendar import month_name
from contextlib import suppress
from datetime import date

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
RARELY_YEAR_FIRST = "year first?"  # only with dashes is a short year often put first; else the user has to say so

_TIME = re.compile(r"(?<=\d)[ t,:]+\d{1,2}:\d\d.*")
_THREE_PARTS = re.compile(r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_YEAR_AND_MONTH = re.compile(r"(?P<year>\d{4})-(?P<month>\d\d?)|(?P<early>\d\d?)[/-](?P<late>\d{4})")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:\.0*)?")
_NAMED = re.compile(
    r"(?:(\d{1,4})(?:st|nd|rd|th)?[ ./-]*)?([a-z]{3,9})[ .,/-]*(?:(\d\d?)(?:st|nd|rd|th)?[ ,/-]+)?(\d{1,4})"
)


def readings(text: str) -> dict[str | None, date]:
    """The date under each order in which it can be read, or under None where the order is plain."""
    return {order: day for order, day in _attempts(_TIME.sub("", text.lower())).items() if day}


def _date(year: str, month: str | int, day: str | int) -> date | None:
    full = int(year)
    if len(year) == 2:  # a survey is never far in the future
        full += 2000 if 2000 + full <= date.today().year + 1 else 1900
    with suppress(ValueError):
        return date(full, int(month), int(day)) if len(year) in (2, 4) else None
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


def _attempts(spelling: str) -> dict[str | None, date | None]:
    if match := _THREE_PARTS.fullmatch(spelling):
        first, separator, middle, last = match.groups()
        if len(first) == 4:
            return {None: _date(first, middle, last)}
        return {
            DAY_FIRST: _date(last, middle, first),
            MONTH_FIRST: _date(last, first, middle),
            YEAR_FIRST if separator == "-" else RARELY_YEAR_FIRST: _date(first, middle, last),
        }
    if match := _COMPACT.fullmatch(spelling):
        return {None: _date(*match.groups())}
    if match := _YEAR_AND_MONTH.fullmatch(spelling):
        return {None: _date(match["year"] or match["late"], match["month"] or match["early"], 15)}
    return {None: _named(spelling)}
