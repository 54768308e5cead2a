"""Every section's readings, repairs and forecast, as the flat arrays from which the page draws any one of them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.pavement import Network
from jbayes.report.figures import cut, numbers, rounded
from jbayes.report.passing import Passing

QUANTILES = ("q05", "q25", "q50", "q75", "q95")
_LIFE_DIGITS, _TIME_DIGITS = 2, 3
_RATES = ("prior_rate", "data_rate", "rate")
_LARGEST = 2**52  # past this a browser's sums are inexact, and one runaway forecast would spoil those after it


def names(table: pa.Table, keys: list[str]) -> pa.ChunkedArray:
    """A link finds its section by name, so parts are quoted if that is what it takes to tell two apart."""
    parts = [table[key].cast(pa.string()) for key in keys]
    joined = pc.binary_join_element_wise(*parts, " / ")
    if len(joined.unique()) == len(joined):
        return joined
    return pc.binary_join_element_wise(*(pc.binary_join_element_wise("“", part, "”", "") for part in parts), " / ")


def _steps(units: np.ndarray, digits: int = 0) -> dict[str, object]:
    """Whole units of a decimal place, each as its change from the last, which is shorter to write."""
    exact = np.clip(units, -_LARGEST, _LARGEST).astype(np.int64)
    return {"digits": digits, "steps": np.diff(exact.ravel(), prepend=0).tolist()}


def _amounts(values: np.ndarray, digits: int) -> dict[str, object]:
    return _steps(cut(values, digits), digits)


def _labels(column: pa.ChunkedArray) -> dict[str, object]:
    """Each distinct text once, and every row's place among them."""
    distinct = column.unique().sort()
    return {"labels": distinct.to_pylist(), "codes": pc.index_in(column, distinct).to_pylist()}


def payload(
    network: Network,
    tables: Mapping[str, pa.Table],
    life: pa.Table,
    passing: Passing,
    limit: float | Mapping[str, float | None],
    digits: int,
) -> dict[str, object]:
    """Section s has the readings from `starts[s]` to `starts[s + 1]`, and likewise the repairs.

    Values have one digit more than is shown, so that charts are smooth.
    """
    roles, sections = network.settings, tables["sections"]
    readings, repairs = tables["readings"], tables["repairs"]
    # No section column has the name of the date.
    numbered = sections.select(roles.section).append_column(roles.date, pa.array(np.arange(len(sections))))
    owners = repairs.select(roles.section).join(numbered, roles.section)[roles.date].to_numpy()
    first = network.forecast(sections.select(roles.section).append_column(roles.date, life["start_date"]))
    time_digits = 0 if pa.types.is_temporal(readings[roles.date].type) else _TIME_DIGITS

    def times(values: np.ndarray) -> dict[str, object]:
        return _steps(rounded(values, time_digits), time_digits)

    def fan(name: str) -> np.ndarray:
        return np.column_stack([numbers(first[name]), numbers(tables["forecast"][name]).reshape(len(sections), -1)])

    families = sections["family"].unique().sort().to_pylist()  # in the order of their `_labels`
    return {
        "names": names(sections, roles.section).to_pylist(),
        "family": _labels(sections["family"]) if roles.family else None,
        "limits": [limit[family] if isinstance(limit, Mapping) else limit for family in families],
        "influence": {
            **{name: _amounts(np.nan_to_num(numbers(tables["influence"][name])), digits + 2) for name in _RATES},
            "weight": _steps(rounded(numbers(tables["influence"]["data_weight"]), 2)),
            "readings": _steps(numbers(tables["influence"]["readings"])),
        },
        "status": _labels(sections["status"]),
        "condition": _amounts(numbers(life["condition"]), digits + 1),
        "alreadyPast": life["already_past"].cast(pa.int8()).to_pylist(),
        "life": {name: _amounts(np.nan_to_num(numbers(life[name])), _LIFE_DIGITS) for name in ("q05", "q50", "q95")},
        "past": passing.past.astype(int).tolist(),
        "year": None if np.isnan(passing.year).any() else _steps(passing.year),
        "chances": _steps(rounded(np.nan_to_num(passing.chances), 2)),
        "orders": {"worst": passing.worst_first.tolist(), "life": passing.soonest_first.tolist()},
        "readings": {
            "starts": _steps(np.r_[0, np.cumsum(sections["visits"].to_numpy())]),
            "date": times(numbers(readings[roles.date])),
            "value": _amounts(numbers(readings[roles.value]), digits + 1),
        },
        "repairs": {
            "starts": _steps(np.r_[0, np.cumsum(np.bincount(owners, minlength=len(sections)))]),
            "date": times(numbers(repairs[roles.date])),
            "found": pc.equal(repairs["source"], "found").cast(pa.int8()).to_pylist(),
            "type": _labels(repairs["treatment"]),
        },
        "fan": {"date": times(fan(roles.date)), **{name: _amounts(fan(name), digits + 1) for name in QUANTILES}},
    }
