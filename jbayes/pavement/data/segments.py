"""Sections by chainage: common segments of each route, and the pieces of them that each row covers.

A table of keys here has the route's columns, then the distances from and to.
"""

from typing import NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa

from jbayes.pavement.data import positions
from jbayes.pavement.data.positions import changes
from jbayes.tables.frames import Frame

ENOUGH_COVER = 0.5 - 1e-9  # of a segment, for a survey or a treatment to count there
_MOST_PIECES = 50_000_000


class Overlaps(NamedTuple):
    """Where rows and sections meet. Without chainage, a row is one piece and covers its whole section."""

    row: np.ndarray
    section: np.ndarray
    cover: np.ndarray  # the share of the section

    @classmethod
    def whole(cls, section: np.ndarray) -> "Overlaps":
        row = np.flatnonzero(section >= 0)
        return cls(row, section[row], np.ones(len(row)))

    def take(self, chosen: np.ndarray) -> "Overlaps":
        return Overlaps(*(column[chosen] for column in self))

    def main_sections(self, rows: int) -> np.ndarray:
        """For each row, the section that it covers most fully, or -1."""
        fullest, main = np.zeros(rows), np.full(rows, -1)
        np.maximum.at(fullest, self.row, self.cover)
        best = self.take(self.cover == fullest[self.row])
        np.maximum.at(main, best.row, best.section)
        return main


def limits(keys: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """A survey against the chainage has its larger distance first."""
    first, second = (np.asarray(column.to_numpy(), float) for column in keys.columns[-2:])
    return np.minimum(first, second), np.maximum(first, second)


def lengths(keys: pa.Table) -> np.ndarray:
    start, end = limits(keys)
    return np.round(end - start, 9)


def common(keys: pa.Table, time: np.ndarray) -> Frame:
    """The rows of each stretch's latest survey. What is left of an older row counts too, unless it is a sliver.

    Args:
        time: NaN for a row with no usable reading, which gives way to all others.
    """
    (start, end), (routes, route) = limits(keys), positions.number(_routes(keys))
    rows = np.flatnonzero((route >= 0) & (end > start))
    rows = rows[np.lexsort((-rows, (start - end)[rows], np.nan_to_num(time[rows], nan=-np.inf)))]  # the last prevails
    # Complex numbers sort by route and then by distance. Between neighbouring posts, one row prevails throughout.
    posts, places = np.unique(route[rows] + 1j * np.stack([start[rows], end[rows]]), return_inverse=True)
    rank, stretch = _spread(*places.reshape(2, -1))
    owner = np.full(len(posts), -1)
    np.maximum.at(owner, stretch, rank)
    heads = np.flatnonzero(changes(owner))
    first, last = heads[:-1], heads[1:]  # nothing starts at the very last post
    first, last = first[owner[first] >= 0], last[owner[first] >= 0]
    own = (end - start)[rows[owner[first]]]
    kept = posts.imag[last] - posts.imag[first] > np.minimum(own, np.median(own) if len(own) else 0) / 2 + 1e-9
    table = routes.to_native().take(posts.real[first[kept]].astype(int))
    for name, post in zip(keys.column_names[-2:], (first, last), strict=True):
        table = table.append_column(name, pa.array(posts.imag[post[kept]]))
    return nw.from_native(table, eager_only=True)


def overlaps(segments: Frame, keys: pa.Table, where: str) -> Overlaps:
    (low, high), (routes, route) = limits(segments.to_native()), positions.number(_routes(segments.to_native()))
    (start, end), own_route = limits(keys), positions.locate(routes, _routes(keys), where)
    rows = np.flatnonzero((own_route >= 0) & (end > start))
    first = positions.search(route, high, own_route[rows], start[rows], right=True)
    index, segment = _spread(first, positions.search(route, low, own_route[rows], end[rows], right=False))
    row = rows[index]
    shared = np.minimum(end[row], high[segment]) - np.maximum(start[row], low[segment])
    return Overlaps(row, segment, np.round(shared / (high - low)[segment], 9))


def counterparts(wanted: Frame, known: Frame, by_chainage: bool) -> np.ndarray:
    """For each wanted section, the known one that is the same or that covers most of it, or -1."""
    if not by_chainage:
        return positions.locate(known, wanted.to_native(), "the network")
    pieces, found = overlaps(wanted, known.to_native(), "the network"), np.full(len(wanted), -1)
    pieces = pieces.take(np.lexsort((pieces.cover, pieces.section)))
    fullest = pieces.take(np.roll(changes(pieces.section), -1))
    found[fullest.section] = fullest.row
    return np.where(np.bincount(pieces.section, pieces.cover, len(wanted)) >= ENOUGH_COVER, found, -1)


def _routes(keys: pa.Table) -> pa.Table:
    return keys.select(keys.column_names[:-2])


def _spread(first: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every member of every range, the index of the range and the member."""
    counts = stop - first
    if counts.sum() > _MOST_PIECES:
        raise ValueError(
            f"The rows overlap in over {_MOST_PIECES:,} pieces. Do the section columns name the route, and are the "
            "distances along it?"
        )
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) + (stop - np.cumsum(counts))[index]
