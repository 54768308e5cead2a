"""What the report must be told, beyond the network and its tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Brief(NamedTuple):
    bands: Any
    limit: float | None  # where a section's life ends
    unit: str | None
    horizon: int
    start: str | None
    ending: str  # of the tables' files
    cutoff: Any  # of the backtest, or None
    untested: str  # why there is no backtest
    files: Mapping[str, int]  # the rows read from each
    notes: Sequence[str]
    warnings: Sequence[str]
