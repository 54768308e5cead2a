"""Wear: a scale on which a road worsens steadily, though its readings speed up or level off.

    d wear / d reading = ((reading + floor) / unit)^(bend − 1) + stall · unit / (distance from the worst + margin)

The first term is Box and Cox's. The second is there only if the measure has a worst value that roads come near.
Outside the range of the readings, wear is linear in them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import ModuleType
from typing import Generic, TypeVar

import numpy as np
from jax import Array

from jbayes.pavement.data.measure import Measure

Numbers = TypeVar("Numbers", np.ndarray, Array)

_MARGIN = 0.02  # of the range
_TABLE = 512  # points, between which the inverse is linear


@dataclass(frozen=True)
class Range(Generic[Numbers]):
    """In units of the usual change, from the best value."""

    floor: Numbers
    span: Numbers
    unit: Numbers  # the average reading, plus the floor
    has_end: Numbers  # 1 if roads near the worst value

    @classmethod
    def of(cls, measure: Measure, floor: float) -> "Range[np.ndarray]":
        span, middle = ((x - measure.best) / measure.step for x in (measure.worst, measure.middle))
        has_end = measure.high - measure.worst < 0.1 * (measure.worst - measure.best)
        span = (measure.high - measure.best) / measure.step if has_end else span
        return Range(*map(np.float64, (floor, max(span, 1), middle + floor, has_end)))  # type: ignore[arg-type]

    @classmethod
    def in_rows(cls, rows: Mapping[str, Numbers]) -> "Range[Numbers]":
        return cls(*(rows[field.name] for field in fields(cls)))

    def severity(self, xp: ModuleType, reading: Numbers) -> Numbers:
        """Zero for the average road, and about ±1 for the others."""
        return xp.log((xp.clip(reading, 0, self.span) + self.floor) / self.unit)

    def wear(self, xp: ModuleType, reading: Numbers, bend: Numbers, stall: Numbers) -> tuple[Numbers, Numbers]:
        """The wear at a reading, which is zero at the best value, and its derivative by the reading."""
        inside, stall = xp.clip(reading, 0, self.span), self.has_end * xp.exp(stall) * self.unit
        risen, end = xp.log1p(inside / self.floor), self.span * (1 + _MARGIN)
        first_slope = (self.floor / self.unit) ** (bend - 1)
        slope = first_slope * xp.exp((bend - 1) * risen) + stall / (end - inside)
        wear = first_slope * self.floor * xp.expm1(bend * risen) / bend - stall * xp.log1p(-inside / end)
        return wear + slope * (reading - inside), slope


def reading_of(wear: np.ndarray, extent: Range[np.ndarray], bend: np.ndarray, stall: np.ndarray) -> np.ndarray:
    """The inverse of `Range.wear`."""
    readings = extent.span * (1 - np.cos(np.linspace(0, np.pi, _TABLE))) / 2
    wears, slopes = extent.wear(np, readings, bend, stall)
    even, step = np.linspace(0, wears[-1], _TABLE, retstep=True)
    table = np.interp(even, wears, readings)
    table = np.r_[-step / slopes[0], table, table[-1] + step / slopes[-1]]
    place = wear / step + 1
    below = np.clip(place, 0, _TABLE).astype(np.intp)
    return table[below] + (place - below) * np.diff(table)[below]
