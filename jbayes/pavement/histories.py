"""From rows to visits, and from visits to histories: the stretches of a section's life between repairs."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from jbayes.pavement import positions, repairs
from jbayes.pavement.measure import Measure
from jbayes.pavement.positions import changes
from jbayes.pavement.reasons import Reason
from jbayes.pavement.records import Records, Rows
from jbayes.pavement.settings import Settings
from jbayes.pavement.works import Works
from jbayes.tables.frames import Frame

UNKNOWN_FAMILY, ONE_FAMILY = "unknown", "all"
_MOST_VISITS = 2**15


class Visits(NamedTuple):
    """In order of section and time."""

    section: np.ndarray
    time: np.ndarray
    value: np.ndarray  # rises as the road worsens
    runs: np.ndarray
    row: np.ndarray  # the first of its rows in the surveys
    family: np.ndarray
    covariates: np.ndarray  # a column each
    first: np.ndarray  # of its history
    start: np.ndarray  # when its history began; NaN if that is unknown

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

    def take(self, chosen: np.ndarray) -> "Visits":
        return Visits(*(column[chosen] for column in self))


class Histories(NamedTuple):
    keys: Frame  # of the sections, in Arrow
    families: list[str]
    family: np.ndarray  # each section's latest
    length: np.ndarray
    covariates: np.ndarray
    visits: Visits
    works: Works
    found: np.ndarray  # whether each visit is the first after a repair that was not recorded
    measure: Measure
    reasons: np.ndarray  # a `Reason` for every row of the surveys

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.visits.section, minlength=len(self.keys))

    @property
    def last(self) -> np.ndarray:
        """Each section's last visit, or -1."""
        return np.where(self.counts > 0, np.cumsum(self.counts) - 1, -1)


def assemble(
    records: Records, settings: Settings, keys: Frame | None = None, found: np.ndarray | None = None
) -> Histories:
    """A saved network gives its own order of the sections as `keys`, and the repairs that it `found`."""
    rows = records.surveys
    if keys is None:
        keys, section = positions.number(rows.keys)
    else:
        section = positions.locate(keys, rows.keys, "the surveys")
    time, value = rows.numbers("time"), rows.numbers("value")
    reasons, order = _faults(section, time, value, settings), np.lexsort((value, time, section))
    used = order[reasons[order] == Reason.USED]
    if not len(used):
        cause = f": in row 0, {Reason(reasons[0]).text}" if len(reasons) else ""
        raise ValueError(f"The surveys hold no reading of {settings.value!r} that can be used{cause}.")
    heads = np.flatnonzero(changes(section[used]) | changes(time[used]))
    runs, row = np.diff(heads, append=len(used)), np.minimum.reduceat(used, heads)
    reasons[used[np.repeat(runs > 1, runs)]] = Reason.REPEAT
    lowest = value[used[heads]]  # so that equal runs average to exactly their value
    mean = settings.sign * (lowest + np.add.reduceat(value[used] - np.repeat(lowest, runs), heads) / runs)

    # Rows with no date sort last, but must not pass for a section's latest.
    by_age = np.lexsort((value, np.nan_to_num(time, nan=-np.inf), section))[np.sum(section < 0) :]
    families, traits = _traits(rows, settings, section, by_age)
    own, latest = traits.take(used[heads + runs - 1]), traits.take(by_age[np.roll(changes(section[by_age]), -1)])

    section, time = section[row], time[row]
    measure = Measure.of(mean, section, settings)
    works = Works.choose(records.treatments, settings.restoring, keys).place(section, time, mean, measure.step)
    first, start = changes(section), np.where(own.built <= time, own.built, 0.0 if records.kind == "ages" else np.nan)
    seen = np.append(section, -1)[works.visit] == works.section
    first[works.visit[seen]] = True
    np.fmax.at(start, works.visit[seen], works.time[seen])
    if found is None:
        found = repairs.find(mean, ~first, measure) & settings.find_repairs
    start = np.where(found, (time + np.roll(time, 1)) / 2, start)
    visits = Visits(section, time, mean, runs, row, own.family, own.covariates, first | found, start)
    if np.bincount(visits.history).max() > _MOST_VISITS:
        raise ValueError(f"A history may have {_MOST_VISITS:,} visits. Does {settings.section} name the sections?")
    visits = visits._replace(start=start[visits.head])
    return Histories(
        keys, families, latest.family, latest.length, latest.covariates, visits, works, found, measure, reasons
    )


class _Traits(NamedTuple):
    family: np.ndarray
    length: np.ndarray
    built: np.ndarray
    covariates: np.ndarray

    def take(self, rows: np.ndarray) -> "_Traits":
        return _Traits(*(column[rows] for column in self))


def _traits(rows: Rows, settings: Settings, section: np.ndarray, order: np.ndarray) -> tuple[list[str], _Traits]:
    """The families, and each row's traits with their gaps filled from the section's other rows."""
    families, family = _number_families(rows, settings)
    names = ["length", "built", *(f"covariate{k}" for k in range(len(settings.covariates)))]
    filled = np.zeros((len(section), 1 + len(names)))
    filled[order] = np.column_stack([_carry(x[order], section[order]) for x in (family, *map(rows.numbers, names))])
    if np.isnan(filled[:, 0]).any():
        families = list(dict.fromkeys([*families, UNKNOWN_FAMILY]))
        filled[np.isnan(filled[:, 0]), 0] = families.index(UNKNOWN_FAMILY)
    return families, _Traits(filled[:, 0].astype(int), filled[:, 1], filled[:, 2], filled[:, 3:])


def _number_families(rows: Rows, settings: Settings) -> tuple[list[str], np.ndarray]:
    if settings.family is None:
        return [ONE_FAMILY], np.zeros(len(rows.keys))
    labels = rows.cells["family"]
    distinct = pc.unique(labels).drop_null().sort()
    return distinct.to_pylist(), np.asarray(pc.index_in(labels, distinct).to_numpy(), float)


def _faults(section: np.ndarray, time: np.ndarray, value: np.ndarray, settings: Settings) -> np.ndarray:
    low, high = (np.nan if bound is None else bound for bound in settings.bounds)
    faults = {
        Reason.NO_SECTION: section < 0,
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
