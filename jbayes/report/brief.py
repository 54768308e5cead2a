"""What the report must be told, beyond the network and its tables."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from jbayes.pavement import Bands


class Brief(NamedTuple):
    bands: Bands | None
    limit: float | Mapping[str, float | None] | None  # where a section's life ends, which may go by its family
    unit: str | None
    horizon: int
    start: str | None
    ending: str  # of the tables' files
    cutoff: date | float | None  # of the backtest
    untested: str  # why there is no backtest
    by_family: Bands | Mapping[str, Bands | None] | None  # the bands, where they go by the type of pavement
    files: Mapping[str, int]  # the rows read from each
    notes: Sequence[str]
    warnings: Sequence[str]
