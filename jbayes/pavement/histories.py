"""From rows to visits, and from visits to histories: the stretches of a section's life between repairs."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.batch import keys
from jbayes.batch.tables import Frame, Table
from jbayes.pavement import repairs
from jbayes.pavement.audit import Reason
from jbayes.pavement.measure import Measure
from jbayes.pavement.records import Records, Rows
from jbayes.pavement.settings import Settings

UNKNOWN_FAMILY, ONE_FAMILY = "unknown", "all"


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


class Works(NamedTuple):
    """The treatments that restore the measure, in order of section and time."""

    section: np.ndarray
    time: np.ndarray
    row: np.ndarray
    visit: np.ndarray  # the next, or one past the section's last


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
    survey_reasons: np.ndarray  # a `Reason` a row
    treatment_reasons: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.visits.section, minlength=len(self.keys))

    @property
    def last(self) -> np.ndarray:
        """Each section's last visit, or -1."""
        return np.where(self.counts > 0, np.cumsum(self.counts) - 1, -1)


def assemble(records: Records, settings: Settings, found: np.ndarray | None = None) -> Histories:
    """`found` takes the place of the search for repairs."""
    rows = records.surveys
    section_keys, section = _number_sections(rows)
    time, value = rows.numbers("time"), rows.numbers("value")
    reasons = _faults(section, time, value, settings)
    order = np.lexsort((value, time, section))
    used = order[reasons[order] == Reason.USED]
    if not len(used):
        cause = f": in row 0, {Reason(reasons[0]).text}" if len(reasons) else ""
        raise ValueError(f"The surveys hold no reading of {settings.value!r} that can be used{cause}.")
    heads = np.flatnonzero(_changes(section[used]) | _changes(time[used]))
    runs, row = np.diff(heads, append=len(used)), np.minimum.reduceat(used, heads)
    reasons[used[np.repeat(runs > 1, runs)]] = Reason.REPEAT
    lowest = value[used[heads]]  # so that equal runs average to exactly their value
    mean = settings.sign * (lowest + np.add.reduceat(value[used] - np.repeat(lowest, runs), heads) / runs)

    families, family = _number_families(rows, settings)
    traits = [family, rows.numbers("length"), rows.numbers("built")]
    traits += [rows.numbers(f"covariate{k}") for k in range(len(settings.covariates))]
    named = order[section[order] >= 0]
    filled = np.full((len(section), len(traits)), np.nan)
    filled[named] = np.column_stack([_carry(trait[named], section[named]) for trait in traits])
    if np.isnan(filled[named, 0]).any():
        families = list(dict.fromkeys([*families, UNKNOWN_FAMILY]))
        filled[np.isnan(filled[:, 0]), 0] = families.index(UNKNOWN_FAMILY)
    latest = filled[named[np.roll(_changes(section[named]), -1)]]
    own = filled[used[heads + runs - 1]]

    section, time = section[row], time[row]
    measure = Measure.of(mean, section, settings)
    works, treatment_reasons = _works(records.treatments, settings, section_keys, section, time, mean)
    first, start = _changes(section), np.where(own[:, 2] <= time, own[:, 2], 0.0 if records.kind == "ages" else np.nan)
    seen = (works.visit < len(section)) & (section[np.minimum(works.visit, len(section) - 1)] == works.section)
    first[works.visit[seen]] = True
    np.fmax.at(start, works.visit[seen], works.time[seen])
    if found is None:
        found = repairs.find(mean, ~first, measure) & settings.find_repairs
    start = np.where(found, (time + np.roll(time, 1)) / 2, start)
    visits = Visits(section, time, mean, runs, row, own[:, 0].astype(int), own[:, 3:], first | found, start)
    visits = visits._replace(start=start[visits.head])
    attributes = latest[:, 0].astype(int), latest[:, 1], latest[:, 3:]
    return Histories(section_keys, families, *attributes, visits, works, found, measure, reasons, treatment_reasons)


def locate(known: Frame, wanted: pa.Table, where: str) -> np.ndarray:
    """The position among the known sections of each row's, or -1."""
    distinct, codes = _number_sections(Rows(wanted, wanted))
    return np.append(keys.match(known, distinct, where), -1)[codes]


def search(section: np.ndarray, time: np.ndarray, at_section: np.ndarray, at_time: np.ndarray, side: str) -> np.ndarray:
    """`searchsorted` among rows in order of section and time: complex numbers sort in just that way."""
    return np.searchsorted(section + 1j * time, at_section + 1j * at_time, "left" if side == "left" else "right")


def _changes(values: np.ndarray) -> np.ndarray:
    return np.diff(values, prepend=np.nan) != 0


def _number_sections(rows: Rows) -> tuple[Frame, np.ndarray]:
    named = np.flatnonzero(rows.named())
    groups = keys.group(Table(rows.keys.take(named), "the table"), rows.keys.column_names)
    by_position = np.argsort(groups.starts)
    codes = np.full(len(rows.keys), -1)
    codes[named if groups.order is None else named[groups.order]] = np.repeat(by_position, groups.counts[by_position])
    return groups.keys, codes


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
    return np.select(list(faults.values()), list(faults), Reason.USED)


def _carry(values: np.ndarray, section: np.ndarray) -> np.ndarray:
    """Fill each gap with the section's previous value, or else its next."""
    values = np.where(np.isfinite(values), values, np.nan)
    for _ in range(2):
        source = np.maximum.accumulate(np.where(~np.isnan(values) | _changes(section), np.arange(len(values)), 0))
        values, section = values[source][::-1], section[::-1]
    return values


def _works(
    rows: Rows, settings: Settings, known: Frame, section: np.ndarray, time: np.ndarray, value: np.ndarray
) -> tuple[Works, np.ndarray]:
    treated, when = locate(known, rows.keys, "the treatments"), rows.numbers("time")
    restores = np.ones(len(when), bool)
    if settings.restoring is not None:
        restores = pc.is_in(rows.cells["type"], pa.array(settings.restoring, pa.string())).to_numpy()
    faults = {
        Reason.NO_SECTION: ~rows.named(),
        Reason.NOT_SURVEYED: treated < 0,
        Reason.NO_DATE: np.isnan(when),
        Reason.NOT_RESTORING: ~restores,
    }
    reasons = np.select(list(faults.values()), list(faults), Reason.USED)
    order = np.lexsort((when, treated))
    used = order[reasons[order] == Reason.USED]
    distinct = _changes(treated[used]) | _changes(when[used])
    reasons[used[~distinct]] = Reason.SAME_DAY
    treated, when, row = treated[used[distinct]], when[used[distinct]], used[distinct]
    visit = search(section, time, treated, when, "left")
    # A survey of the treatment's own day or year came before it if the improvement shows only in the next one.
    here = np.minimum(visit, len(section) - 1)
    gain = np.where(_changes(section), np.nan, np.roll(value, 1) - value)
    gain_next = np.roll(gain, -1)[here]
    before = np.where(np.isnan(gain_next), gain[here] < 0, gain_next > np.fmax(gain[here], 0))
    return Works(treated, when, row, visit + (before & (section[here] == treated) & (time[here] == when))), reasons
