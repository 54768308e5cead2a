"""The days that a text may stand for."""

import re
from calendar import month_name
from contextlib import suppress
from datetime import UTC, date, datetime

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
RARELY_YEAR_FIRST = "year first?"  # only with dashes is a short year often put first
MONTH_AND_YEAR = "month and year"  # 4/14 and Apr-14, which may also be a month and a day
TWO_YEARS = "two years"  # 2011-12, which may also be a year and a month
AGE = "age"  # as a stated format

_CODES = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "m": "%m", "dd": "%d", "d": "%d"}
_TIME = re.compile(r"(?<=\d)[ t,:]+\d{1,2}:\d\d.*")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_TIME_BEFORE_YEAR = re.compile(r"(?<=^[a-z]{3}) +(\d\d?) \d\d:\d\d[:\d]* (?:\S+ )?(?=\d{4}$)")  # as Java and C write
_SHORT_MONTH = re.compile(r"(?:(\d\d?)[/-]|([a-z]{3,9})[ ./'-]+)(\d\d)")
_TWO_YEARS = re.compile(r"(?:fy ?)?(\d{4}) ?[/–-] ?(\d\d|\d{4})")
_THREE_PARTS = re.compile(r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_YEAR_AND_MONTH = re.compile(r"(?P<year>\d{4})[/-](?P<month>\d\d?)|(?P<early>\d\d?)[/-](?P<late>\d{4})")
_COMPACT = re.compile(r"(1[89]\d\d|2[01]\d\d|9999)(\d\d)(\d\d)(?:\.0*|t?(?:\d\d){1,3}z?)?")
_NAMED = re.compile(
    r"(?:(\d{1,4})(?:st|nd|rd|th)?[ ./-]*)?([a-z]{3,9})[ .,/-]*(?:(\d\d?)(?:st|nd|rd|th)?[ ,/-]+)?(\d{1,4})"
)


def readings(text: str) -> dict[str | None, date]:
    """The date under each order in which it can be read, or under None where the order is plain."""
    spelling = _TIME.sub("", _TIME_BEFORE_YEAR.sub(r" \1 ", _WEEKDAY.sub("", text.lower())))
    return {order: day for order, day in (_attempts(spelling) | _short_forms(spelling)).items() if day}


def strptime_format(form: str) -> str:
    """A stated format, checked. It may be written as in a spreadsheet, where DD/MM/YYYY is %d/%m/%Y."""
    if form.lower() == AGE:
        return AGE
    codes = form if "%" in form else re.sub("y+|m+|d+", lambda x: _CODES.get(x[0], x[0]), form.lower())
    with suppress(ValueError, re.error):
        if "%y" in codes.lower() and datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(codes), codes):
            return codes
    raise ValueError(f"{form!r} is not a date format with a year, such as 'DD/MM/YYYY' or '%m/%y', nor 'age'.")


def as_formatted(text: str, form: str) -> date | int | None:
    """By a format of `strptime`. With no day it is the middle of the month, and with no month a year."""
    if re.fullmatch("(%[Yymd])+", form):  # a spreadsheet drops the zero of 01022019, and 1022019 is not 10 February
        digits = len(date(2001, 2, 3).strftime(form))
        if len(text := _TIME.sub("", text)) not in (digits - 1, digits):
            return None
        text = text.zfill(digits)
    try:
        found = datetime.strptime(text if re.search("%[HI]", form) else _TIME.sub("", text), form)
    except ValueError:
        return None
    year = _full_year(f"{found:%y}") if "%y" in form else found.year
    if not re.search("%[mbBj]", form):
        return year
    return _date(f"{year:04}", found.month, found.day if re.search("%[dj]", form) else 15)


def _full_year(digits: str) -> int:
    """A survey is never far in the future."""
    year = int(digits)
    return year if len(digits) != 2 else year + (2000 if 2000 + year <= date.today().year + 1 else 1900)


def _date(year: str, month: str | int, day: str | int) -> date | None:
    with suppress(ValueError):
        return date(_full_year(year), int(month), int(day)) if len(year) in (2, 4) else None
    return None


def _month(word: str) -> int:
    """Zero for a word that is no month."""
    return next((k for k, name in enumerate(month_name) if name.lower().startswith(word)), 0)


def _short_forms(spelling: str) -> dict[str | None, date | None]:
    if match := _SHORT_MONTH.fullmatch(spelling):
        return {MONTH_AND_YEAR: _date(match[3], match[1] or _month(match[2]), 15)}
    if (match := _TWO_YEARS.fullmatch(spelling)) and (second := str(int(match[1]) + 1)).endswith(match[2]):
        return {TWO_YEARS: _date(second, 1, 1)}
    return {}


def _named(spelling: str) -> date | None:
    """14 Mar 2019, 14-MAR-19, 14MAR2019, March 14, 2019, 2019-Mar-14 or Mar 2019."""
    match = _NAMED.fullmatch(spelling)
    if not match or not (month := _month(match[2])):
        return None
    before, _, between, last = match.groups()
    if before and len(before) == 4:
        return _date(before, month, last)
    if before or between:
        return _date(last, month, before or between)
    return _date(last, month, 15) if len(last) == 4 else None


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
