"""Condition bands, and those of the US federal rule 23 CFR 490.313."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike

from jbayes.pavement.data.records import label
from jbayes.pavement.settings import number
from jbayes.tables.frames import NativeTable, Table, check_free

FamilyLabel = TypeVar("FamilyLabel")

GOOD_FAIR_POOR = ("Good", "Fair", "Poor")
_INCHES = {"in": 1.0, "mm": 1 / 25.4}
_FEDERAL = {  # the limits, the last digit that is reported, and what one of each unit is in theirs
    "iri": ((95, 170), 1, {"in/mi": 1.0, "m/km": 63.36}),
    "rutting": ((0.20, 0.40), 0.01, _INCHES),
    "faulting": ((0.10, 0.15), 0.01, _INCHES),
    "cracking-asphalt": ((5, 20), 1, {"%": 1.0}),
    "cracking-jointed": ((5, 15), 1, {"%": 1.0}),
    "cracking-continuous": ((5, 10), 1, {"%": 1.0}),
    "psr": ((4.0, 2.0), 0.1, {"": 1.0}),
}
_PAVEMENTS = {  # the measures by which each type is rated
    "asphalt": {"iri": "iri", "cracking": "cracking-asphalt", "rutting": "rutting", "psr": "psr"},
    "jointed": {"iri": "iri", "cracking": "cracking-jointed", "faulting": "faulting", "psr": "psr"},
    "continuous": {"iri": "iri", "cracking": "cracking-continuous", "psr": "psr"},
}


@dataclass(frozen=True, init=False)
class Bands:
    """Limits between conditions, and the conditions' names.

    A reading on the first limit is in the second band, and one on any other limit is in the better band. So with two
    limits, Fair includes both.

    Args:
        limits: The limits from best to worst. They fall for a measure that worsens down.
        names: The bands' names from best to worst. By default one limit gives Good and Poor, two give Good, Fair and
            Poor, and more give numbers from 1.
        cuts: For readings that are rounded before they are rated, the unrounded values at which the band changes, one
            for each limit.

    Example:
        >>> jb.pavement.Bands([70, 55]).names  # for a PCI: Good is over 70, and Poor is under 55
        ('Good', 'Fair', 'Poor')
    """

    limits: tuple[float, ...]
    names: tuple[str, ...]
    cuts: tuple[float, ...] | None  # where readings that are rounded first change their band

    def __init__(
        self, limits: Sequence[float], names: Sequence[str] | None = None, *, cuts: Sequence[float] | None = None
    ) -> None:
        found = tuple(number(limit, "A band's limit") for limit in np.atleast_1d(np.array(limits, object)))
        steps = np.diff(found)
        if not found or not (np.all(steps > 0) or np.all(steps < 0)):
            raise ValueError(f"The limits of bands must all rise or all fall, not {list(found)}.")
        usual = {1: ("Good", "Poor"), 2: GOOD_FAIR_POOR}.get(len(found), range(1, len(found) + 2))
        labels = tuple(map(str, usual if names is None else names))
        if not len(set(labels)) == len(labels) == len(found) + 1:
            raise ValueError(f"{len(found)} limits need {len(found) + 1} different names, not {list(labels)}.")
        object.__setattr__(self, "limits", found)
        object.__setattr__(self, "names", labels)
        object.__setattr__(self, "cuts", None if cuts is None else tuple(map(float, cuts)))

    def boundaries(self, sign: int) -> tuple[np.ndarray, np.ndarray]:
        """On a scale that rises as the road worsens, and whether a reading just on each is in the worse band."""
        if self.cuts is None:
            return sign * np.array(self.limits), np.arange(len(self.limits)) == 0
        return sign * np.array(self.cuts), np.full(len(self.cuts), sign > 0)  # a half is rounded up

    @classmethod
    def of(cls, bands: "Bands | Sequence[float]") -> "Bands":
        return bands if isinstance(bands, Bands) else cls(bands)

    def classify(self, values: ArrayLike) -> np.ndarray:
        """Find the band of each reading. A single limit is taken to worsen up.

        Args:
            values: The readings.

        Returns:
            Each one's position in `names`, or -1 where it is NaN.

        Example:
            >>> jb.pavement.Bands([70, 55]).classify([80, 70, 55, 40, np.nan]).tolist()
            [0, 1, 1, 2, -1]
        """
        sign = -1 if self.limits[-1] < self.limits[0] else 1
        rising, (limits, is_worse) = sign * np.asarray(values, float), self.boundaries(sign)
        margin = 1e-7 * np.abs(limits) + 1e-300  # a unit's conversion or float32 must not move a reading off its limit
        found = np.searchsorted(limits + np.where(is_worse, -margin, margin), rising)
        return np.where(np.isnan(rising), -1, found)


# Bands or their limits, or either by family. None stands for a family that is not rated.
StatedBands = Bands | Sequence[float] | Mapping[Any, Bands | Sequence[float] | None]


def federal_bands(measure: str, unit: str = "") -> Bands:
    """Give the Good, Fair and Poor of 23 CFR 490.313, for which readings are first rounded as in 490.311.

    Args:
        measure: "iri", "rutting", "faulting", "cracking-asphalt", "cracking-jointed", "cracking-continuous" or "psr".
        unit: That of your readings: "in/mi" or "m/km" for IRI, "in" or "mm" for rutting and faulting, "%" for cracking,
            and "" for PSR.

    Returns:
        The `Bands`, in that unit.

    Example:
        >>> np.round(jb.pavement.federal_bands("iri", "m/km").limits, 2).tolist()
        [1.5, 2.68]
    """
    if measure not in _FEDERAL:
        raise ValueError(f"The federal rule has bands for {list(_FEDERAL)}, not {measure!r}.")
    (good, poor), digit, units = _FEDERAL[measure]
    if unit not in units:
        raise ValueError(f"The unit of {measure} must be one of {list(units)}, not {unit!r}.")
    limits = np.array([good, poor]) / units[unit]
    return Bands(limits.tolist(), cuts=limits + np.array([-0.5, 0.5]) * digit / units[unit])


def federal_bands_by_family(
    measure: str, unit: str, pavements: Mapping[FamilyLabel, str]
) -> dict[FamilyLabel, Bands | None]:
    """Give each family the federal bands of its type of pavement.

    Args:
        measure: "iri", "cracking", "rutting", "faulting" or "psr".
        unit: That of your readings, as in `federal_bands`.
        pavements: Each family's type: "asphalt", "jointed" or "continuous".

    Returns:
        A dict of each family's `Bands`, or of None where its type is not rated by the measure.

    Example:
        >>> each = jb.pavement.federal_bands_by_family("cracking", "%", {"BAB": "asphalt", "CD": "jointed"})
        >>> each["BAB"].limits, each["CD"].limits
        ((5.0, 20.0), (5.0, 15.0))
    """
    if unknown := set(pavements.values()) - set(_PAVEMENTS):
        raise ValueError(f"A type of pavement is one of {list(_PAVEMENTS)}, not {unknown.pop()!r}.")
    if not any(measure in own for own in _PAVEMENTS.values()):
        raise ValueError(
            f"By type of pavement, the measures are iri, cracking, rutting, faulting and psr, not {measure!r}."
        )
    names = {family: _PAVEMENTS[kind].get(measure) for family, kind in pavements.items()}
    return {family: federal_bands(name, unit) if name else None for family, name in names.items()}


def is_last_resort(bands: StatedBands) -> bool:
    """PSR stands for the other measures only on roads that have none of them."""
    return federal_bands("psr") in (bands.values() if isinstance(bands, Mapping) else [bands])


def rate(table: NativeTable, bands: Mapping[str, Bands | Sequence[float]]) -> NativeTable:
    """Rate a table of readings, by each measure and overall.

    A row is Good if every measure is Good, and Poor if two are Poor or its only one is. A row that lacks a measure has
    no overall condition.

    Args:
        table: A table with a column for each measure.
        bands: The three bands of each of those columns, by its name.

    Returns:
        The table with a `<column>_band` for each measure, and the `overall` condition.

    Example:
        >>> jb.pavement.rate(pd.DataFrame({"iri": [1.0, 2.0, 3.0]}), {"iri": bands})["overall"].tolist()
        ['Good', 'Fair', 'Poor']
    """
    rows = Table(table, "the table")
    if not isinstance(bands, Mapping) or not bands:
        raise TypeError("Give a dict with the bands of each column, such as {'iri': federal_bands('iri', 'm/km')}.")
    each = {name: Bands.of(limits) for name, limits in bands.items()}
    for limits in each.values():
        check_three(limits.names)
    found = np.array([limits.classify(rows.numbers(name)) for name, limits in each.items()])
    overall = np.where(np.sum(found == 2, axis=0) >= min(2, len(found)), 2, found.any(axis=0))
    columns = {f"{name}_band": (limits.names, band) for (name, limits), band in zip(each.items(), found, strict=True)}
    columns["overall"] = GOOD_FAIR_POOR, np.where(np.any(found < 0, axis=0), -1, overall)
    check_free(rows.frame.columns, list(columns), rows.name)
    backend = rows.frame.implementation
    return rows.frame.with_columns(
        nw.new_series(name, [*labels, None], nw.String, backend=backend)[band % (len(labels) + 1)]
        for name, (labels, band) in columns.items()
    ).to_native()


def check_three(names: Sequence[str]) -> tuple[str, ...]:
    """The names of the overall conditions, if a measure has as many."""
    if len(names) != len(GOOD_FAIR_POOR):
        raise ValueError(f"An overall condition needs three bands for each measure, not {list(names)}.")
    return GOOD_FAIR_POOR


def by_family(bands: StatedBands, families: Sequence[str], sign: int) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """The names, and for each family a row of `Bands.boundaries`, from Bands, limits, or a dict of either by family."""
    given = {label(k): v for k, v in bands.items()} if isinstance(bands, Mapping) else dict.fromkeys(families, bands)
    if missing := [family for family in families if family not in given]:
        raise ValueError(f"bands has nothing for the families {missing}.")
    each = {family: Bands.of(own) for family, own in given.items() if own is not None or bands is None}
    names = {limits.names for limits in each.values()}
    if len(names) != 1:
        raise ValueError("Every family's bands must have the same names, and some family must have bands.")
    none = np.full(len(*names) - 1, np.nan), np.zeros(len(*names) - 1, bool)
    rising, is_worse = map(
        np.array, zip(*(each[x].boundaries(sign) if x in each else none for x in families), strict=True)
    )
    if np.any(np.diff(rising) < 0):
        way, order = ("up", "rise") if sign > 0 else ("down", "fall")
        raise ValueError(f"The measure worsens {way}, so the limits of its bands must {order}, from best to worst.")
    return names.pop(), rising, is_worse
