"""What is asked of the reader, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

DROPPED, IGNORED = "dropped", "cell ignored"


class Kind(Enum):
    ID = "an id"
    LABEL = "a label"
    NUMBER = "a number"
    DATE = "a date or a year"


class Column(NamedTuple):
    name: str
    kind: Kind
    needed: bool = True  # whether a row without it is dropped


class Conventions(NamedTuple):
    """What a user may state where a file does not show it."""

    order: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheets: Sequence[str] = ()
    missing: Sequence[float] = ()


class Problem(NamedTuple):
    file: str
    row: int
    action: str
    reason: str
    column: str = ""
    cell: str = ""


@dataclass
class Records:
    table: pa.Table
    files: dict[str, int]  # the rows found in each
    origins: np.ndarray  # for each row of the table, its file's index and its row in that
    problems: list[Problem]
    notes: list[str]  # how the files were understood
    warnings: list[str]

    def origin(self, index: int) -> tuple[str, int]:
        file, row = self.origins[index].tolist()
        return list(self.files)[file], row

    def require(self, column: str) -> None:
        if self.table[column].null_count == len(self.table):
            first = next((f": in row {problem.row}, {problem.reason}" for problem in self.problems), "")
            raise ValueError(f"There is no row with a usable {column} in {', '.join(self.files)}{first}.")
