"""From rows to visits, and from visits to histories: the stretches of a section's life between repairs."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from jbayes.pavement.data import misreadings, positions, repairs, segments, treatment_types, visiting
from jbayes.pavement.data.flaws import Flaw
from jbayes.pavement.data.measure import Measure
from jbayes.pavement.data.positions import changes
from jbayes.pavement.data.reasons import Reason
from jbayes.pavement.data.records import InputRows, Records
from jbayes.pavement.data.segments import Overlaps
from jbayes.pavement.data.works import Works
from jbayes.pavement.settings import Settings
from jbayes.tables.frames import Frame

UNKNOWN_FAMILY, ONE_FAMILY = "unknown", "all"
ANY_TREATMENT, FOUND_REPAIR = "treatment", "found repair"
_MOST_VISITS = 2**15


class Visits(NamedTuple):
    """The visits, in order of section and time. A visit is one survey's reading of a section."""

    section: Int[np.ndarray, " visits"]
    time: Float[np.ndarray, " visits"]
    value: Float[np.ndarray, " visits"]  # rises as the road worsens
    runs: Int[np.ndarray, " visits"]  # the number of rows that it averages
    row: Int[np.ndarray, " visits"]  # the first of its rows in the surveys
    family: Int[np.ndarray, " visits"]
    covariates: Float[np.ndarray, "visits covariates"]
    first: Bool[np.ndarray, " visits"]  # whether it is the first of its history
    start: Float[np.ndarray, " visits"]  # when its history began; NaN if that is unknown
    treatment: Int[np.ndarray, " visits"]  # that began it, as a place in `Histories.treatments`, or -1

    @property
    def history(self) -> np.ndarray:
        return np.cumsum(self.first) - 1

    @property
    def head(self) -> np.ndarray:
        """The first visit of each visit's history."""
        return np.flatnonzero(self.first)[self.history]

    @property
    def age(self) -> np.ndarray:
        """Years since the history began, or since its first visit where that is unknown."""
        return self.time - np.where(np.isnan(self.start), self.time[self.head], self.start)

    def in_order_of_readings(self) -> np.ndarray:
        """The histories, in an order that their names have no part in. Samples follow it."""
        heads = np.flatnonzero(self.first)
        tails = np.append(heads[1:], len(self.first)) - 1
        traits = *self.covariates[heads].T, self.treatment[heads], self.start[heads]
        readings = (
            np.add.reduceat(self.value * self.time, heads),
            self.value[tails],
            self.time[heads],
            self.value[heads],
        )
        return np.lexsort((*traits, *readings, tails - heads))

    def take(self, chosen: np.ndarray) -> "Visits":
        return Visits(*(column[chosen] for column in self))


class Histories(NamedTuple):
    keys: Frame  # of the sections, in Arrow
    families: list[str]
    treatments: list[str]  # the restoring types, and then repairs that were found
    family: Int[np.ndarray, " sections"]  # each section's latest
    length: Float[np.ndarray, " sections"]
    covariates: Float[np.ndarray, "sections covariates"]
    visits: Visits
    works: Works
    found: Bool[np.ndarray, " visits"]  # whether each visit is the first after a repair that was not recorded
    measure: Measure
    reasons: Int[np.ndarray, " rows"]  # a `Reason` for every row of the surveys
    flaws: Int[np.ndarray, " rows"]  # and a `Flaw`, which says more where it is not NONE
    extras: dict[str, pa.ChunkedArray]  # each section's latest value of each of `Settings.extras`

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.visits.section, minlength=len(self.keys))

    @property
    def last(self) -> np.ndarray:
        """Each section's last visit, or -1."""
        return np.where(self.counts > 0, np.cumsum(self.counts) - 1, -1)


class Verdicts(NamedTuple):
    """What was judged from the rows. A saved network keeps them, so that it opens the same under other rules."""

    found: Bool[np.ndarray, " visits"]
    flaws: Int[np.ndarray, " rows"]


def assemble(
    records: Records, settings: Settings, keys: Frame | None = None, saved: Verdicts | None = None
) -> Histories:
    """Group the usable rows into visits, and cut those into histories at the recorded and the found repairs.

    A saved network gives its own sections, in their order, as `keys`.
    """
    rows = records.surveys
    time, value = rows.numbers("time"), rows.numbers("value")
    reasons = _faults(positions.named(rows.keys), time, value, settings)
    keys, pieces = _place(rows, settings, keys, np.where(reasons == Reason.USED, time, np.nan))
    order = np.lexsort((value[pieces.row], time[pieces.row], pieces.section))
    usable = order[reasons[pieces.row[order]] == Reason.USED]
    flaws = saved.flaws.copy() if saved else _misreadings(pieces.take(usable), time, value, settings)
    usable = usable[np.isin(flaws[pieces.row[usable]], (Flaw.NONE, Flaw.NO_OVERLAP))]
    if not len(usable):
        cause = f": in row 0, {Reason(reasons[0]).text if reasons[0] else Flaw.NO_OVERLAP.text}" if len(time) else ""
        raise ValueError(f"The surveys hold no reading of {settings.value!r} that can be used{cause}.")
    grouped = visiting.group(pieces, usable, time, value)
    unused = reasons == Reason.USED
    unused[grouped.used] = False
    flaws[unused & (flaws == Flaw.NONE)] = Flaw.NO_OVERLAP
    reasons[unused], reasons[grouped.repeated] = Reason.NO_VALUE, Reason.REPEAT

    # Rows with no date sort last, but must not pass for a section's latest.
    by_age = np.lexsort((value[pieces.row], pieces.cover, np.nan_to_num(time, nan=-np.inf)[pieces.row], pieces.section))
    families, traits = _traits(rows, settings, pieces, by_age)
    own, latest = traits.take(grouped.piece), traits.take(by_age[np.roll(changes(pieces.section[by_age]), -1)])
    length = latest.length * segments.lengths(keys.to_native()) if settings.chainage else latest.length
    extras = {name: _latest(rows.cells[name], pieces.take(by_age), len(keys)) for name in settings.extras}
    if settings.lanes:  # an unknown count is the median
        lanes = extras["lanes0"].to_numpy()
        lanes = np.nan_to_num(lanes, nan=np.nanmedian(lanes) if np.any(lanes > 0) else 1)
        length = lanes * (length if settings.length or settings.chainage else 1)

    row, runs, mean = grouped.row, grouped.runs, settings.sign * grouped.mean
    section, time = pieces.section[grouped.piece], time[row]
    measure = Measure.of(mean, section, settings)
    treated = records.treatments
    kinds = treatment_types.kinds(treated.cells["type"], settings.restoring)
    works = Works.choose(treated, kinds, _pieces(keys, treated, settings, "the treatments"))
    works = works.place(section, time, mean, measure.step)
    first, start = changes(section), np.where(own.built <= time, own.built, 0.0 if records.kind == "ages" else np.nan)
    seen = np.append(section, -1)[works.visit] == works.section
    first[works.visit[seen]] = True
    np.fmax.at(start, works.visit[seen], works.time[seen])
    found = saved.found if saved else repairs.find(mean, ~first, measure) & settings.find_repairs
    start = np.where(found, (time + np.roll(time, 1)) / 2, start)
    types = [*([ANY_TREATMENT] if settings.restoring is None else settings.restoring), FOUND_REPAIR]
    treatment = np.where(found, len(types) - 1, -1)
    is_last = seen & np.roll(changes(np.where(seen, works.visit, -1)), -1)  # of those between two visits
    treatment[works.visit[is_last]] = works.kind[is_last]
    visits = Visits(section, time, mean, runs, row, own.family, own.covariates, first | found, start, treatment)
    if np.bincount(visits.history).max() > _MOST_VISITS:
        raise ValueError(f"A history may have {_MOST_VISITS:,} visits. Does {settings.section} name the sections?")
    visits = visits._replace(start=start[visits.head], treatment=treatment[visits.head])
    return Histories(
        keys,
        families,
        types,
        latest.family,
        length,
        latest.covariates,
        visits,
        works,
        found,
        measure,
        reasons,
        flaws,
        extras,
    )


def _place(rows: InputRows, settings: Settings, keys: Frame | None, time: np.ndarray) -> tuple[Frame, Overlaps]:
    """The sections, each of which has a row, and the pieces of them that the rows cover."""
    if keys is None and not settings.chainage:
        keys, section = positions.number(rows.keys)
        return keys, Overlaps.whole(section)
    keys = segments.common(rows.keys, time) if keys is None else keys
    pieces = _pieces(keys, rows, settings, "the surveys")
    reached, section = np.unique(pieces.section, return_inverse=True)
    return keys[reached], pieces._replace(section=section)


def _pieces(keys: Frame, rows: InputRows, settings: Settings, where: str) -> Overlaps:
    if settings.chainage:
        return segments.overlaps(keys, rows.keys, where)
    return Overlaps.whole(positions.locate(keys, rows.keys, where))


def _misreadings(usable: Overlaps, time: np.ndarray, value: np.ndarray, settings: Settings) -> np.ndarray:
    """Each row is judged in its main section, before it is averaged with any other."""
    flaws = np.zeros(len(time), np.int8)
    if settings.find_errors:
        row, section, _ = usable.take(usable.section == usable.main_sections(len(time))[usable.row])
        flaws[row] = misreadings.find(value[row], section, time[row], settings)
    return flaws


class _Traits(NamedTuple):
    family: np.ndarray
    length: np.ndarray
    built: np.ndarray
    covariates: np.ndarray

    def take(self, rows: np.ndarray) -> "_Traits":
        return _Traits(*(column[rows] for column in self))


def _traits(rows: InputRows, settings: Settings, pieces: Overlaps, order: np.ndarray) -> tuple[list[str], _Traits]:
    """The families, and each piece's traits with their gaps filled from the section's others.

    With chainage, a length is that of a unit of distance, as two lanes make 2.
    """
    families, family = _number_families(rows, settings)
    length = rows.numbers("length")
    if settings.chainage:
        extent = segments.lengths(rows.keys)
        length = length / np.where(extent > 0, extent, np.nan) if settings.length else np.ones(len(extent))
    names = ["built", *(f"covariate{k}" for k in range(len(settings.covariates)))]
    columns, (row, section, _) = (family, length, *map(rows.numbers, names)), pieces.take(order)
    filled = np.zeros((len(order), len(columns)))
    filled[order] = np.column_stack([_carry(column[row], section) for column in columns])
    if np.isnan(filled[:, 0]).any():
        families = list(dict.fromkeys([*families, UNKNOWN_FAMILY]))
        filled[np.isnan(filled[:, 0]), 0] = families.index(UNKNOWN_FAMILY)
    return families, _Traits(filled[:, 0].astype(int), filled[:, 1], filled[:, 2], filled[:, 3:])


def _latest(column: pa.ChunkedArray, by_age: Overlaps, sections: int) -> pa.ChunkedArray:
    """Each section's last value that is not empty."""
    filled, last = by_age.take(column.is_valid().to_numpy()[by_age.row]), np.full(sections, -1)
    np.maximum.at(last, filled.section, np.arange(len(filled.row)))
    return column.take(pa.array(np.append(filled.row, 0)[last], mask=last < 0))


def _number_families(rows: InputRows, settings: Settings) -> tuple[list[str], np.ndarray]:
    if settings.family is None:
        return [ONE_FAMILY], np.zeros(len(rows.keys))
    labels = rows.cells["family"]
    distinct = pc.unique(labels).drop_null().sort()
    return distinct.to_pylist(), np.asarray(pc.index_in(labels, distinct).to_numpy(), float)


def _faults(named: np.ndarray, time: np.ndarray, value: np.ndarray, settings: Settings) -> np.ndarray:
    low, high = (np.nan if bound is None else bound for bound in settings.bounds)
    faults = {
        Reason.NO_SECTION: ~named,
        Reason.NO_DATE: np.isnan(time),
        Reason.NO_VALUE: ~np.isfinite(value),
        Reason.OUT_OF_BOUNDS: (value < low) | (value > high),
    }
    return Reason.first(faults)


def _carry(values: np.ndarray, section: np.ndarray) -> np.ndarray:
    """Fill each gap with the section's previous value, or else its next."""
    values = np.where(np.isfinite(values), values, np.nan)
    for _ in range(2):
        source = np.maximum.accumulate(np.where(~np.isnan(values) | changes(section), np.arange(len(values)), 0))
        values, section = values[source][::-1], section[::-1]
    return values
