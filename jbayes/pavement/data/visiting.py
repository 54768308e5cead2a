"""Which rows make up one visit to a section, and their mean reading."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jbayes.pavement.data.positions import changes
from jbayes.pavement.data.segments import ENOUGH_COVER, Overlaps

_ONE_SURVEY = 0.25  # years, within which a van may come back for the rest of a segment
_WHOLE = 1.05  # a cover above this has some stretch twice


class Grouped(NamedTuple):
    """The visits, in order of section and time."""

    row: Int[np.ndarray, " visits"]  # the first of those that cover most
    piece: Int[np.ndarray, " visits"]  # the last of those
    runs: Int[np.ndarray, " visits"]
    mean: Float[np.ndarray, " visits"]
    used: np.ndarray  # the rows that are part of any visit
    repeated: np.ndarray  # those that share a stretch of it with others


def group(pieces: Overlaps, order: np.ndarray, time: np.ndarray, value: np.ndarray) -> Grouped:
    """`order` has the usable pieces by section, time and value. The times and values are by row."""
    own = pieces.take(order)
    days = np.flatnonzero(changes(own.section) | changes(time[own.row]))
    day_cover = np.add.reduceat(own.cover, days)
    is_soon = ~changes(own.section[days]) & (np.diff(time[own.row[days]], prepend=-np.inf) < _ONE_SURVEY)
    heads = days[~(is_soon & (day_cover + np.roll(day_cover, 1) <= _WHOLE))]
    runs, cover = np.diff(heads, append=len(order)), np.add.reduceat(own.cover, heads)
    first = value[own.row[heads]]  # so that equal runs average to exactly their value
    mean = first + np.add.reduceat(own.cover * (value[own.row] - np.repeat(first, runs)), heads) / cover
    is_main = own.cover == np.repeat(np.maximum.reduceat(own.cover, heads), runs)
    row = np.minimum.reduceat(np.where(is_main, own.row, len(time)), heads)
    piece = order[np.maximum.reduceat(np.where(is_main, np.arange(len(order)), 0), heads)]
    enough = cover >= ENOUGH_COVER
    used, repeated = (own.row[np.repeat(chosen, runs)] for chosen in (enough, cover > _WHOLE))
    return Grouped(row[enough], piece[enough], runs[enough], mean[enough], used, repeated)
