"""Which numbers are years and which are ages, and which dates only stand for an unknown one."""

from datetime import date

import numpy as np

LAST_YEAR = 2500  # a database's 2999 and 9999 are after it
_FIRST_YEAR = {False: 1901, True: 1000}  # by whether a date may be early
_SPREADSHEETS_ZERO = 1900
_DATABASES_ZEROS = (date(1899, 12, 30), date(1899, 12, 31), date(1753, 1, 1), date(1601, 1, 1))
# Numbers that may stand for "unknown".
_NEGATIVE_CODES = (-1, -9, -99)
_CODES = (*_NEGATIVE_CODES, 0, 99)
_OLDEST = 999  # ages are below this, which is a code itself


def is_year(years: np.ndarray, early: bool) -> np.ndarray:
    """`early` is for dates of construction and repair, which may be older than any survey."""
    return (years >= _FIRST_YEAR[early]) & (years < LAST_YEAR) & (np.floor(years) != _SPREADSHEETS_ZERO)


def is_day(day: date, early: bool) -> bool:
    return _FIRST_YEAR[early] <= day.year < LAST_YEAR and day.year != _SPREADSHEETS_ZERO and day not in _DATABASES_ZEROS


def are_days(days: np.ndarray, early: bool) -> np.ndarray:
    distinct, places = np.unique(days, return_inverse=True)
    return np.array([isinstance(day, date) and is_day(day, early) for day in distinct.tolist()], bool)[places]


def classify(numbers: np.ndarray, early: bool, rows: np.ndarray | int = 1) -> tuple[str, np.ndarray]:
    """The kind that most rows have, which is "years", "ages" or "" for neither, and which numbers are of it."""
    years, ages = is_year(numbers, early), np.abs(numbers) < _OLDEST
    if years.any() and np.sum(rows * years) >= np.sum(rows * (ages & ~np.isin(numbers, _CODES))):
        return "years", years
    if np.isin(numbers[ages & (numbers < 0)], _NEGATIVE_CODES).all():
        ages &= numbers >= 0
    return "ages" if ages.any() else "", ages


def like_short_years(ages: np.ndarray) -> np.ndarray:
    """Which ages look like years of two digits from the last century: the 98 and 99 among 98, 99, 00 and 01."""
    is_split = np.any(ages < 40) and not np.any(((ages >= 45) & (ages < 70)) | (ages % 1 > 0) | (ages >= 100))
    return (ages >= 80) & is_split
