"""All that a fitted network holds, and how its numbers become the user's kind of table."""

from collections.abc import Callable, Mapping
from datetime import date
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa

from jbayes.pavement.data import dates
from jbayes.pavement.data.dates import Moment
from jbayes.pavement.data.histories import Histories
from jbayes.pavement.data.positions import changes
from jbayes.pavement.data.records import Records
from jbayes.pavement.model.forecaster import Forecaster
from jbayes.pavement.model.learning import Account
from jbayes.pavement.settings import Settings
from jbayes.tables.frames import check_free

_STRAY_SHARE, _STRAY_YEARS = 0.01, 5


class Verdict(NamedTuple):
    """How the forecast did in the network's own backtest."""

    has_failed: bool
    text: str


class Tested(NamedTuple):
    """Forecasts of the visits that a backtest held back."""

    cutoff: date | float
    later: np.ndarray  # those visits
    years: np.ndarray  # since the last one before the cutoff
    methods: dict[str, np.ndarray]  # each one's quantiles, a row a level
    is_fair: bool
    forecaster: Forecaster  # as it was at the cutoff
    origin: np.ndarray  # in that


_UNTESTED = Verdict(False, "There was no backtest: it was turned off.")


class NetworkState(NamedTuple):
    settings: Settings
    records: Records
    histories: Histories
    forecaster: Forecaster
    account: Account
    coefficients: dict[str, np.ndarray]  # of a named curve, and its `Status`, with a row for each section that was read
    verdict: Verdict = _UNTESTED
    tested: Tested | None = None  # the default backtest, which is not saved

    def table(self, sections: np.ndarray | None, columns: Mapping[str, Any]) -> Any:
        """The keys of these sections, then the columns. One may be (labels, the index of each row's)."""
        keys = {} if sections is None else self.keys(sections)
        check_free(list(keys), list(columns), "the surveys")
        kept = {} if sections is None else {k: x.take(sections) for k, x in self.kept().items() if k not in columns}
        return self.native(keys | kept | dict(columns))

    def kept(self) -> dict[str, pa.ChunkedArray]:
        """The columns that are carried through, with a row a section."""
        return {name: self.histories.extras[f"kept{k}"] for k, name in enumerate(self.settings.keep)}

    def keys(self, sections: np.ndarray) -> dict[str, Any]:
        taken = self.histories.keys.to_native().take(sections)
        return dict(zip(taken.column_names, taken.columns, strict=True))

    def native(self, columns: Mapping[str, Any]) -> Any:
        arrays = {
            name: pa.array(list(x[0]), pa.string()).take(x[1]) if isinstance(x, tuple) else x
            for name, x in columns.items()
        }
        frame = nw.from_native(pa.table(arrays), eager_only=True)
        convert: Callable[[], Any] = {"pyarrow": frame.to_native, "polars": frame.to_polars}.get(
            self.records.backend, frame.to_pandas
        )
        return convert()

    def dates(self, years: np.ndarray) -> np.ndarray:
        return dates.write(years, self.records.kind)

    def values(self, rising: np.ndarray) -> np.ndarray:
        return self.settings.sign * rising + 0.0  # not −0.0

    def quantiles(self, origin: np.ndarray, time: np.ndarray, levels: Mapping[str, float]) -> dict[str, np.ndarray]:
        rising = np.array([level if self.settings.sign > 0 else 1 - level for level in levels.values()])
        found = self.forecaster.quantiles(origin, time, rising)
        return dict(zip(levels, self.values(found), strict=True))

    def scores_within(self, origin: np.ndarray, time: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The normal score of the chance that a reading is no worse than its section's threshold, or NaN with none."""
        edges = self.histories.measure.edge(self.settings.sign * thresholds, inclusive=False)
        return self.forecaster.scores(origin, time, edges[self.forecaster.origins.section[origin]][None])[0]

    @property
    def is_planned(self) -> np.ndarray:
        """Whether each origin is a work that is dated after the latest survey. Ages have no such date."""
        origins, last = self.forecaster.origins, self.histories.last
        last_visit = np.append(self.histories.visits.time, -np.inf)[last][origins.section]
        is_later = origins.time > np.maximum(self.present(), last_visit)
        return is_later & ~changes(origins.section) & (self.records.kind != "ages")

    @property
    def last_origins(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.forecaster.origins.section, append=-1))

    @property
    def current(self) -> np.ndarray:
        """Each section's last origin that is not planned."""
        return self.last_origins - np.bincount(self.forecaster.origins.section, self.is_planned).astype(int)

    def with_works_by(self, origin: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Each origin, or else the last work that is planned for its section by that time."""
        if not (is_planned := self.is_planned).any():
            return np.broadcast_to(origin, time.shape)
        later = self.forecaster.origin(self.forecaster.origins.section[origin], time)
        return np.where(is_planned[later], later, origin)

    def year_zero(self, start: Moment | None, present: float | None = None) -> float:
        """The outlook's first date, or NaN if it is each section's own age."""
        if start is not None:
            return dates.one(start, self.records.kind, "start")
        return np.nan if self.records.kind == "ages" else self.present() if present is None else present

    def start(self, start: Moment | None) -> np.ndarray:
        """For each section, the stated date or else that of its last visit or treatment that is not planned."""
        own = self.forecaster.origins.time[self.current]
        return own if start is None else np.full(len(own), dates.one(start, self.records.kind, "start"))

    def present(self) -> float:
        """The date of the latest survey, which a mistyped year does not move."""
        times = self.histories.visits.time
        return times[times <= np.quantile(times, 1 - _STRAY_SHARE, method="lower") + _STRAY_YEARS].max()

    def together(self, start: Moment | None, present: float, years: int) -> tuple[np.ndarray, np.ndarray]:
        """As `yearly`, from one date for all, and with only planned works after it. Ages have no date in common."""
        first = self.start(start)
        origin = self.forecaster.origin(np.arange(len(first)), first)[:, None]
        if start is None and self.records.kind != "ages":
            first = np.full(len(first), present)
        time = np.maximum(self.yearly(first, np.arange(years + 1))[1], self.forecaster.origins.time[origin])
        return self.with_works_by(origin, time), time

    def yearly(self, start: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The origin and the time, for each section and each of these years after its start."""
        time = dates.anniversaries(start[:, None], years, self.records.kind)
        return self.forecaster.origin(np.arange(len(start))[:, None], time), time

    @property
    def weights(self) -> np.ndarray:
        return weights(self.histories.length)


def weights(length: np.ndarray) -> np.ndarray:
    """An unknown length counts as the median, and without any all count as one."""
    return np.nan_to_num(length, nan=np.nanmedian(length)) if np.any(length > 0) else np.ones(len(length))
