"""The recorded treatments that restore the measure, and where each falls among its section's visits."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.pavement import positions
from jbayes.pavement.positions import changes
from jbayes.pavement.reasons import Reason
from jbayes.pavement.records import Rows
from jbayes.tables.frames import Frame


class Works(NamedTuple):
    """In order of section and time."""

    section: np.ndarray
    time: np.ndarray
    row: np.ndarray
    visit: np.ndarray  # the next, or one past the section's last
    reasons: np.ndarray  # a `Reason` for every row of the table

    @classmethod
    def choose(cls, rows: Rows, restoring: list[str] | None, known: Frame) -> "Works":
        """Without their visits, which `place` finds."""
        section, time = positions.locate(known, rows.keys, "the treatments"), rows.numbers("time")
        restores = np.ones(len(time), bool)
        if restoring is not None:
            wanted = pc.utf8_lower(pa.array(restoring, pa.string()))
            restores = pc.is_in(pc.utf8_lower(rows.cells["type"]), wanted).to_numpy()
        faults = {
            Reason.NO_SECTION: ~positions.named(rows.keys),
            Reason.NOT_SURVEYED: section < 0,
            Reason.NO_DATE: np.isnan(time),
            Reason.NOT_RESTORING: ~restores,
        }
        reasons, order = Reason.first(faults), np.lexsort((time, section))
        used = order[reasons[order] == Reason.USED]
        distinct = changes(section[used]) | changes(time[used])
        reasons[used[~distinct]], row = Reason.SAME_DAY, used[distinct]
        return cls(section[row], time[row], row, 0 * row, reasons)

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
