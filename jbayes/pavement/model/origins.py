"""Where forecasts start: a visit, or a road with no reading of its own, for which a reference road stands in."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jbayes.pavement.data.histories import Histories, Visits
from jbayes.pavement.data.measure import Measure

_LEVELS = 33


class Origins(NamedTuple):
    """The points from which forecasts start, with a row for each."""

    section: Int[np.ndarray, " origins"]
    time: Float[np.ndarray, " origins"]
    visit: Int[np.ndarray, " origins"]  # -1 where there is no reading
    row: Int[np.ndarray, " origins"]  # in what the processes know: the visit's own, or a reference road's
    reading: Float[np.ndarray, " origins"]  # or what is expected of one
    shift: Float[np.ndarray, " origins"]  # from the reference road's reading to that
    below: Float[np.ndarray, " origins"]  # the sds on each side of an expected reading
    above: Float[np.ndarray, " origins"]
    faster: Float[np.ndarray, " origins"]  # the log of its pace over that row's
    inherited: Float[np.ndarray, " origins"]  # the part of that which it has kept from before its treatment
    doubt: Float[np.ndarray, " origins"]  # the sd of that log, which it has in common with roads like it
    curve: Int[np.ndarray, " origins"]  # its row among the named curves, or -1

    def take(self, chosen: np.ndarray) -> "Origins":
        return Origins(*(column[chosen] for column in self))

    def merged(self, more: "Origins", following: np.ndarray) -> "Origins":
        """In order of section and time. On one day, each of `more` comes just before the visit `following` it."""
        both = Origins(*map(np.concatenate, zip(self, more, strict=True)))
        turn = np.r_[np.maximum.accumulate(self.visit), following - 0.5]
        return both.take(np.lexsort((turn, both.time, both.section)))


class References(NamedTuple):
    """Roads of no particular family with one reading each: at every level, after each treatment or of unknown age."""

    first_row: Int[np.ndarray, ""]
    levels: Float[np.ndarray, " readings"]
    treatments: Int[np.ndarray, ""]  # how many types there are

    @classmethod
    def of(cls, histories: Histories) -> "References":
        measure: Measure = histories.measure
        levels = measure.best + (measure.worst - measure.best) * np.linspace(0, 1, _LEVELS) ** 2
        return cls(np.array(len(histories.visits.time)), levels, np.array(len(histories.treatments)))

    def visits(self, covariates: int) -> Visits:
        treatment = np.repeat(np.arange(-1, int(self.treatments)), _LEVELS)
        none, value = np.zeros(len(treatment), int), np.resize(self.levels, len(treatment))
        start, unknown = np.where(treatment < 0, np.nan, 0), np.full((len(none), covariates), np.nan)
        return Visits(none, 0.0 * none, value, none, none, none - 1, unknown, none == 0, start, treatment)

    def is_treated(self, row: np.ndarray) -> np.ndarray:
        return row >= self.first_row + _LEVELS

    def nearest(self, reading: np.ndarray, treatment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row of the reference road that is most like each, and how much worse each reads."""
        level = np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, reading)
        return self.first_row + _LEVELS * (treatment + 1) + level, reading - self.levels[level]
