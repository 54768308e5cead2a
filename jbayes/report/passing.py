"""When each section passes the limit, by one calendar for all, and the orders in which the page lists them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Int

from jbayes.report.figures import numbers, one_year


class Passing(NamedTuple):
    """A row a section, but for the orders, which hold the sections' positions."""

    chances: Float[np.ndarray, "sections years"]  # of being past the limit, in each year of the outlook
    year: Float[np.ndarray, " sections"]  # by which its median life, or else the horizon, is over; NaN with ages
    past: Bool[np.ndarray, " sections"]  # whether it is expected to be past the limit when the outlook begins
    worst_first: Int[np.ndarray, " sections"]
    soonest_first: Int[np.ndarray, " sections"]

    @classmethod
    def of(cls, life: pa.Table, chances: np.ndarray, present: float, sign: int) -> "Passing":
        """`present` is the outlook's first date in the units of `numbers`, or NaN with ages, which share no date."""
        already, capped = life["already_past"].to_numpy(), life["capped"].to_numpy()
        start = np.zeros(len(life)) if np.isnan(present) else numbers(life["start_date"])
        has_no_limit = np.isnan(numbers(life["q50"]))
        end = start + np.nan_to_num(numbers(life["q50"])) * one_year(life["start_date"])
        # A survey may be so old that the horizon ends before the outlook begins.
        past = ~has_no_limit & (already | np.where(capped, chances[:, 0] > 0.5, end < present))
        severity, unread = sign * numbers(life["condition"]), np.isnan(numbers(life["last_value"]))
        urgency = np.select([already, capped], [-severity, -chances[:, -1]], end)
        year = np.full(len(life), np.nan) if np.isnan(present) else _years(end, life["last_date"])
        return cls(
            chances,
            year,
            past,
            worst_first=np.lexsort((-severity, unread)),
            soonest_first=np.lexsort((urgency, capped, ~already, ~past, unread, has_no_limit)),
        )


def _years(end: np.ndarray, surveyed: pa.ChunkedArray) -> np.ndarray:
    """The calendar year. Where surveys have a year and no day, it is that of the first survey that would show it."""
    if pa.types.is_temporal(surveyed.type):
        return 1970 + np.floor(end).astype("M8[D]").astype("M8[Y]").astype(float)
    return np.floor(end) if np.any(numbers(surveyed) % 1 > 0) else np.ceil(end)
