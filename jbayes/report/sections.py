"""Every section's readings, repairs and forecast, as the flat arrays from which the page draws any one of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

QUANTILES = ("q05", "q25", "q50", "q75", "q95")


def numbers(column: pa.ChunkedArray) -> np.ndarray:
    """Floats, with NaN where empty. A date is its days since 1970."""
    days = column.cast(pa.date32()).cast(pa.int32()) if pa.types.is_temporal(column.type) else column
    return days.cast(pa.float64()).to_numpy()


def listed(values: np.ndarray, digits: int) -> list[Any]:
    """For JSON, which has no NaN. Whole numbers are written without their point."""
    rounded, known = np.round(values, digits), np.isfinite(values)
    found = rounded[known].astype(np.int64 if np.all(rounded[known] % 1 == 0) else float)
    cells = np.full(len(values), None)
    cells[known] = found
    return cells.tolist()


def names(table: pa.Table, keys: list[str]) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*(table[key].cast(pa.string()) for key in keys), " / ")


def payload(network: Any, tables: Mapping[str, pa.Table], life: pa.Table, digits: int) -> dict[str, Any]:
    """Section s has the readings from `starts[s]` to `starts[s + 1]`, and likewise the repairs."""
    roles, sections = network.settings, tables["sections"]
    readings, repairs = tables["readings"], tables["repairs"]
    # No section column has the name of the date.
    numbered = sections.select(roles.section).append_column(roles.date, pa.array(np.arange(len(sections))))
    owners = repairs.select(roles.section).join(numbered, roles.section)[roles.date].to_numpy()
    first = network.forecast(sections.select(roles.section).append_column(roles.date, life["start_date"]))

    def fan(name: str, digits: int) -> list[Any]:
        later = numbers(tables["forecast"][name]).reshape(len(sections), -1)
        return listed(np.column_stack([numbers(first[name]), later]).ravel(), digits)

    return {
        "names": names(sections, roles.section).to_pylist(),
        "family": sections["family"].to_pylist() if roles.family else None,
        "status": sections["status"].to_pylist(),
        "lastDate": listed(numbers(sections["last_date"]), 3),
        "lastValue": listed(numbers(sections["last_value"]), digits + 1),
        "condition": listed(numbers(life["condition"]), digits + 3),
        "past": life["already_past"].cast(pa.int8()).to_pylist(),
        "life": {name: listed(numbers(life[name]), 2) for name in ("q05", "q50", "q95")},
        "readings": {
            "starts": np.r_[0, np.cumsum(sections["visits"].to_numpy())].tolist(),
            "date": listed(numbers(readings[roles.date]), 3),
            "value": listed(numbers(readings[roles.value]), digits + 1),
        },
        "repairs": {
            "starts": np.r_[0, np.cumsum(np.bincount(owners, minlength=len(sections)))].tolist(),
            "date": listed(numbers(repairs[roles.date]), 3),
            "found": pc.equal(repairs["source"], "found").cast(pa.int8()).to_pylist(),
            "type": repairs["treatment"].to_pylist(),
        },
        "fan": {"date": fan(roles.date, 3), **{name: fan(name, digits + 1) for name in QUANTILES}},
    }
