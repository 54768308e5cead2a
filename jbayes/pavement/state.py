"""All that a fitted network holds, and how its numbers become the user's kind of table.

A time is a number of years. An origin is a position in `Forecaster.origins`: the visit or treatment from which a
forecast starts. A rising value is a reading times the measure's sign, so that it rises as the road worsens.
"""

from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Int

from jbayes.pavement.data import dates
from jbayes.pavement.data.dates import Moment
from jbayes.pavement.data.histories import Histories
from jbayes.pavement.data.positions import changes
from jbayes.pavement.data.records import Records
from jbayes.pavement.model.forecaster import Forecaster
from jbayes.pavement.model.learning import Account
from jbayes.pavement.settings import Settings
from jbayes.tables.frames import NativeTable, check_free

# A visit that is over so many years later than all but this share of the visits is taken for a mistyped year.
_STRAY_SHARE, _STRAY_YEARS = 0.01, 5


class Verdict(NamedTuple):
    """How the forecast did in the network's own backtest."""

    has_failed: bool
    text: str


class Tested(NamedTuple):
    """Forecasts of the visits that a backtest held back."""

    cutoff: date | float
    later: Int[np.ndarray, " visits"]  # their positions among the network's visits
    years: Float[np.ndarray, " visits"]  # since the last one before the cutoff
    methods: dict[str, Float[np.ndarray, "levels visits"]]  # each one's quantiles
    is_fair: bool  # whether some history had two visits by the cutoff
    forecaster: Forecaster  # as it was at the cutoff
    origin: Int[np.ndarray, " visits"]  # among that forecaster's origins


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

    def table(self, sections: np.ndarray | None, columns: Mapping[str, object]) -> NativeTable:
        """The keys and kept columns of these sections, if any, and then the columns, as `native` takes them."""
        keys = {} if sections is None else self.keys(sections)
        check_free(list(keys), list(columns), "the surveys")
        kept = {} if sections is None else {k: x.take(sections) for k, x in self.kept().items() if k not in columns}
        return self.native(keys | kept | dict(columns))

    def kept(self) -> dict[str, pa.ChunkedArray]:
        """The columns that are carried through, with a row a section."""
        return {name: self.histories.extras[f"kept{k}"] for k, name in enumerate(self.settings.keep)}

    def keys(self, sections: np.ndarray) -> dict[str, pa.ChunkedArray]:
        taken = self.histories.keys.to_native().take(sections)
        return dict(zip(taken.column_names, taken.columns, strict=True))

    def native(self, columns: Mapping[str, object]) -> NativeTable:
        """The user's kind of table. A column is what Arrow takes, or a pair of labels and each row's index in them."""
        arrays = {
            name: pa.array(list(x[0]), pa.string()).take(x[1]) if isinstance(x, tuple) else x
            for name, x in columns.items()
        }
        frame = nw.from_native(pa.table(arrays), eager_only=True)
        if self.records.backend == "pyarrow":
            return frame.to_native()
        return frame.to_polars() if self.records.backend == "polars" else frame.to_pandas()

    def dates(self, years: np.ndarray) -> np.ndarray:
        return dates.write(years, self.records.kind)

    def values(self, rising: np.ndarray) -> np.ndarray:
        """Rising values as readings of the measure."""
        return self.settings.sign * rising + 0.0  # not −0.0

    def quantiles(self, origin: np.ndarray, time: np.ndarray, levels: Mapping[str, float]) -> dict[str, np.ndarray]:
        rising = np.array([level if self.settings.sign > 0 else 1 - level for level in levels.values()])
        found = self.forecaster.quantiles(origin, time, rising)
        return dict(zip(levels, self.values(found), strict=True))

    def scores_within(
        self, origin: np.ndarray, time: np.ndarray, thresholds: Float[np.ndarray, " sections"]
    ) -> np.ndarray:
        """The normal score of the chance that a reading is no worse than its section's threshold, or NaN with none."""
        edges = self.histories.measure.edge(self.settings.sign * thresholds, inclusive=False)
        return self.forecaster.scores(origin, time, edges[self.forecaster.origins.section[origin]][None])[0]

    @property
    def is_planned(self) -> Bool[np.ndarray, " origins"]:
        """Whether each origin is a work that is dated after the latest survey. Ages have no such date."""
        origins, last = self.forecaster.origins, self.histories.last
        last_visit = np.append(self.histories.visits.time, -np.inf)[last][origins.section]
        is_later = origins.time > np.maximum(self.present(), last_visit)
        return is_later & ~changes(origins.section) & (self.records.kind != "ages")

    @property
    def last_origins(self) -> Int[np.ndarray, " sections"]:
        """Each section's last origin, planned or not."""
        return np.flatnonzero(np.diff(self.forecaster.origins.section, append=-1))

    @property
    def current(self) -> Int[np.ndarray, " sections"]:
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

    def together(
        self, start: Moment | None, present: float, years: int
    ) -> tuple[Int[np.ndarray, "sections years"], Float[np.ndarray, "sections years"]]:
        """The origins and times of the outlook: as `yearly`, but from year 0 and from one date for all sections.

        Only planned works change an origin after that date. Ages have no date in common, so each keeps its own.
        """
        first = self.start(start)
        origin = self.forecaster.origin(np.arange(len(first)), first)[:, None]
        if start is None and self.records.kind != "ages":
            first = np.full(len(first), present)
        time = np.maximum(self.yearly(first, np.arange(years + 1))[1], self.forecaster.origins.time[origin])
        return self.with_works_by(origin, time), time

    def yearly(
        self, start: np.ndarray, years: np.ndarray
    ) -> tuple[Int[np.ndarray, "sections years"], Float[np.ndarray, "sections years"]]:
        """The origin and the time, for each section and each of these years after its start."""
        time = dates.anniversaries(start[:, None], years, self.records.kind)
        return self.forecaster.origin(np.arange(len(start))[:, None], time), time

    @property
    def weights(self) -> np.ndarray:
        return weights(self.histories.length)


def weights(length: np.ndarray) -> np.ndarray:
    """An unknown length counts as the median, and without any all count as one."""
    return np.nan_to_num(length, nan=np.nanmedian(length)) if np.any(length > 0) else np.ones(len(length))
