"""What changed between two fits of a network, and why."""

import narwhals as nw
import numpy as np

from jbayes.pavement.data import dates, records
from jbayes.pavement.data.segments import counterparts
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import NativeTable

_CAUSES = (  # a section is given the last that applies
    "the network's rates were learned again",
    "a new reading, within the forecast's 90% range",
    "a new reading, better than forecast",
    "a new reading, worse than forecast",
    "a repair was found in the readings",
    "a work was planned",
    "a treatment was recorded",
    "a new section",
)
_NOTABLE = 0.1  # of the earlier 90% range: a smaller move with no cause of the section's own is not listed


def table(state: NetworkState, earlier: NetworkState, years: int) -> NativeTable:
    """Both forecasts are for so many years after the latest survey. The largest moves for the worse come first."""
    dates.check_alike(earlier.records.kind, state.records.kind, "The earlier network")
    ours, theirs = state.histories, earlier.histories
    keys = records.keys_like(ours.keys.to_native(), theirs.keys.to_native())
    old = counterparts(nw.from_native(keys, eager_only=True), theirs.keys, bool(state.settings.chainage))  # or -1
    section = np.arange(len(ours.keys))
    time = state.together(None, state.present(), years)[1][:, -1]

    def forecast(of: NetworkState, sections: np.ndarray, when: np.ndarray) -> np.ndarray:
        return of.forecaster.quantiles(of.forecaster.origin(sections, when), when, np.array([0.05, 0.5, 0.95]))

    def grew(count: np.ndarray, before: np.ndarray) -> np.ndarray:
        return np.bincount(count, minlength=len(section)) > np.bincount(before, minlength=len(theirs.keys))[old]

    new, previous = forecast(state, section, time), np.where(old < 0, np.nan, forecast(earlier, old.clip(0), time))
    reading, read_then = ours.visits.value[ours.last], np.append(theirs.visits.time, -np.inf)[theirs.last[old]]
    is_read = np.append(ours.visits.time, -np.inf)[ours.last] > read_then
    low, _, high = forecast(earlier, old.clip(0), ours.visits.time[ours.last])
    causes = [
        np.abs(new[1] - previous[1]) > _NOTABLE * np.ptp(previous, axis=0),
        is_read,
        is_read & (reading < low),
        is_read & (reading > high),
        grew(ours.visits.section[ours.found], theirs.visits.section[theirs.found]),
        grew(*(each.forecaster.origins.section[each.is_planned] for each in (state, earlier))),
        grew(ours.works.section, theirs.works.section),
        old < 0,
    ]
    cause = np.max(np.arange(1, len(causes) + 1)[:, None] * causes, axis=0) - 1
    listed = np.flatnonzero(cause >= 0)
    listed = listed[np.argsort((previous[1] - new[1])[listed], kind="stable")]
    columns = {
        "cause": (_CAUSES, cause[listed]),
        state.settings.date: state.dates(time[listed]),
        "previous_q50": state.values(previous[1, listed]),
        "q50": state.values(new[1, listed]),
    }
    return state.table(listed, columns)
