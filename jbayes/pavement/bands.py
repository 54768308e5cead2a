"""Condition bands, and those of the US federal rule 23 CFR 490.313."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from jbayes.pavement.records import label
from jbayes.pavement.settings import number
from jbayes.tables.frames import Table, check_free

GOOD_FAIR_POOR = ("Good", "Fair", "Poor")
_INCHES = {"in": 1.0, "mm": 1 / 25.4}
_FEDERAL = {  # the limits of Fair, and what one of each unit is in theirs
    "iri": ((95, 170), {"in/mi": 1.0, "m/km": 63.36}),
    "rutting": ((0.20, 0.40), _INCHES),
    "faulting": ((0.10, 0.15), _INCHES),
    "cracking-asphalt": ((5, 20), {"%": 1.0}),
    "cracking-jointed": ((5, 15), {"%": 1.0}),
    "cracking-continuous": ((5, 10), {"%": 1.0}),
}


@dataclass(frozen=True, init=False)
class Bands:
    """Limits between conditions, and the conditions' names from best to worst.

    A reading on the first limit is in the second band, and one on any other limit is in the better band. So with two
    limits, Fair includes both. The limits run from best to worst: they fall for a measure that worsens down.

    >>> Bands([70, 55])  # PCI: Good is over 70, and Poor is under 55
    """

    limits: tuple[float, ...]
    names: tuple[str, ...]

    def __init__(self, limits: Sequence[float], names: Sequence[str] | None = None) -> None:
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

    @classmethod
    def of(cls, bands: "Bands | Sequence[float]") -> "Bands":
        return bands if isinstance(bands, Bands) else cls(bands)

    def classify(self, values: Any) -> np.ndarray:
        """Each value's position in `names`, or -1 where it is NaN. A single limit is taken to worsen up."""
        sign = -1 if self.limits[-1] < self.limits[0] else 1
        rising, limits = sign * np.asarray(values, float), sign * np.array(self.limits)
        margin = 1e-7 * np.abs(limits)  # a unit's conversion or float32 must not move a reading off its limit
        found = np.searchsorted(limits + np.r_[-margin[0], margin[1:]], rising) + ((limits[0] == 0) & (rising == 0))
        return np.where(np.isnan(rising), -1, found)


def federal_bands(measure: str, unit: str) -> Bands:
    """The Good, Fair and Poor of 23 CFR 490.313, in the unit of your readings.

    Args:
        measure: "iri", "rutting", "faulting", "cracking-asphalt", "cracking-jointed" or "cracking-continuous".
        unit: "in/mi" or "m/km" for IRI, "in" or "mm" for rutting and faulting, and "%" for cracking.
    """
    if measure not in _FEDERAL:
        raise ValueError(f"The federal rule has bands for {list(_FEDERAL)}, not {measure!r}.")
    limits, units = _FEDERAL[measure]
    if unit not in units:
        raise ValueError(f"The unit of {measure} must be one of {list(units)}, not {unit!r}.")
    return Bands([limit / units[unit] for limit in limits])


def rate(table: Any, bands: Mapping[str, Any]) -> Any:
    """A table's rows with the band of each of these columns, as `<column>_band`, and the `overall` condition.

    Overall Good needs every measure Good, and Poor needs two Poor. A row that lacks a measure has no overall condition.
    """
    rows = Table(table, "the table")
    if not isinstance(bands, Mapping) or not bands:
        raise TypeError("Give a dict with the bands of each column, such as {'iri': federal_bands('iri', 'm/km')}.")
    bands = {name: Bands.of(limits) for name, limits in bands.items()}
    for limits in bands.values():
        check_three(limits.names)
    found = np.array([limits.classify(rows.numbers(name)) for name, limits in bands.items()])
    overall = np.where(np.sum(found == 2, axis=0) >= min(2, len(found)), 2, found.any(axis=0))
    columns = {f"{name}_band": (limits.names, band) for (name, limits), band in zip(bands.items(), found, strict=True)}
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


def by_family(bands: Any, families: Sequence[str], sign: int) -> tuple[tuple[str, ...], np.ndarray]:
    """The names, and a row of rising limits for each family, from Bands, limits, or a dict of either by family."""
    given = {label(k): v for k, v in bands.items()} if isinstance(bands, Mapping) else dict.fromkeys(families, bands)
    if missing := [family for family in families if family not in given]:
        raise ValueError(f"bands has nothing for the families {missing}.")
    each = [Bands.of(given[family]) for family in families]
    if len({limits.names for limits in each}) > 1:
        raise ValueError("Every family's bands must have the same names.")
    rising = sign * np.array([limits.limits for limits in each])
    if np.any(np.diff(rising) < 0):
        way, order = ("up", "rise") if sign > 0 else ("down", "fall")
        raise ValueError(f"The measure worsens {way}, so the limits of its bands must {order}, from best to worst.")
    return each[0].names, rising
