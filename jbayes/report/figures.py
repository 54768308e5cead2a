"""A table's numbers as the page shows them: rounded once, with halves away from zero as in a spreadsheet."""

import numpy as np
import pyarrow as pa

YEAR_IN_DAYS = 365.2425
_NOISE = 9  # decimals past which a float's error lies: the mean of 1.12 and 1.13 is a half, though stored under it
_MOST_EXTRA_DIGITS = 3


def numbers(column: pa.ChunkedArray) -> np.ndarray:
    """Floats, with NaN where empty. A date is its days since 1970."""
    days = column.cast(pa.date32()).cast(pa.int32()) if pa.types.is_temporal(column.type) else column
    return days.cast(pa.float64()).to_numpy()


def one_year(column: pa.ChunkedArray) -> float:
    """In the units of its `numbers`."""
    return YEAR_IN_DAYS if pa.types.is_temporal(column.type) else 1


def cut(values: np.ndarray | float, digits: int) -> np.ndarray:
    """Whole units of this decimal place, with the rest cut off.

    Rounding these to fewer digits gives what rounding the values would. Were they rounded here, 58.484 would be 58.5
    and then 59.
    """
    return np.trunc(np.round(np.multiply(values, 10.0**digits), _NOISE))


def rounded(values: np.ndarray | float, digits: int) -> np.ndarray:
    """Whole units of this decimal place."""
    tenths = cut(values, digits + 1)
    return np.trunc((tenths + 5 * np.sign(tenths)) / 10)


def fixed(value: float, digits: int = 0) -> str:
    return f"{rounded(value, digits) / 10**digits:z,.{digits}f}"


def percent(value: float) -> str:
    """A share that is not quite none or all is not called so."""
    return "under 1%" if 0.05 < value < 0.5 else "over 99%" if 99.5 <= value < 99.95 else f"{fixed(value)}%"


def stated(limit: float, digits: int) -> str:
    """A limit with all the digits that it was given. One that was converted from another unit has no last digit."""
    exact = (more for more in range(digits, digits + _MOST_EXTRA_DIGITS + 1) if round(limit, more) == limit)
    return fixed(limit, next(exact, digits))
