"""The recorded treatments that restore the measure, and where each falls among its section's visits."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jbayes.pavement.data import positions
from jbayes.pavement.data.flaws import Flaw
from jbayes.pavement.data.positions import changes
from jbayes.pavement.data.reasons import Reason
from jbayes.pavement.data.records import InputRows
from jbayes.pavement.data.segments import ENOUGH_COVER, Overlaps


class Works(NamedTuple):
    """In order of section and time."""

    section: Int[np.ndarray, " works"]
    time: Float[np.ndarray, " works"]
    row: Int[np.ndarray, " works"]
    kind: Int[np.ndarray, " works"]  # a place among the restoring types: the first of those that were done that day
    visit: Int[np.ndarray, " works"]  # the next, or one past the section's last
    reasons: Int[np.ndarray, " rows"]  # a `Reason` for every row of the table
    flaws: Int[np.ndarray, " rows"]  # and a `Flaw`, which says more where it is not NONE

    @classmethod
    def choose(cls, rows: InputRows, kinds: np.ndarray, pieces: Overlaps) -> "Works":
        """Without their visits, which `place` finds."""
        time = rows.numbers("time")
        faults = {
            Reason.NO_SECTION: ~positions.named(rows.keys),
            Reason.NOT_SURVEYED: pieces.main_sections(len(time)) < 0,
            Reason.NO_DATE: np.isnan(time),
            Reason.NOT_RESTORING: kinds < 0,
        }
        reasons = Reason.first(faults)
        pieces = pieces.take(reasons[pieces.row] == Reason.USED)
        pieces = pieces.take(np.lexsort((-pieces.cover, time[pieces.row], pieces.section)))
        opens = changes(pieces.section) | changes(time[pieces.row])
        work = np.cumsum(opens) - 1
        enough = (np.bincount(work, pieces.cover) >= ENOUGH_COVER)[work]
        used, flaws = pieces.take(opens & enough), np.zeros(len(time), np.int8)
        reasons[pieces.row], flaws[pieces.row] = Reason.NOT_SURVEYED, Flaw.NO_OVERLAP
        reasons[pieces.row[enough]], flaws[pieces.row[enough]] = Reason.SAME_DAY, Flaw.NONE
        reasons[used.row] = Reason.USED
        kind = np.minimum.reduceat(kinds[pieces.row], np.flatnonzero(opens))[enough[opens]]
        return cls(used.section, time[used.row], used.row, kind, 0 * used.row, reasons, flaws)

    def place(self, section: np.ndarray, time: np.ndarray, value: np.ndarray, step: float) -> "Works":
        """Where the dates cannot say whether a visit came before a treatment, the improvement does.

        That is a visit of the same day, or of the same year if either table holds whole years.
        """
        when = self.time if np.any(time % 1) else np.floor(self.time)
        visit = positions.search(section, time, self.section, when, right=False)
        here = np.minimum(visit, len(section) - 1)
        lag = time[here] - when
        unclear = (section[here] == self.section) & (lag >= 0) & (lag < (1e-9 if np.any(when % 1) else 1))
        gain = np.where(changes(section), np.nan, np.roll(value, 1) - value)
        shown_later = np.roll(gain, -1)[here]
        before = unclear & np.where(np.isnan(shown_later), gain[here] < step, shown_later > np.fmax(gain[here], step))
        return self._replace(time=np.where(before, time[here], when), visit=visit + before)
