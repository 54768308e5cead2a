"""What is asked of the reader, and what it gives back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

DROPPED, IGNORED = "dropped", "cell ignored"

Value = TypeVar("Value")


class Kind(Enum):
    ID = "an id"
    LABEL = "a label"
    NUMBER = "a number"
    DISTANCE = "a distance"
    DATE = "a date or a year"


class Column(NamedTuple):
    name: str
    kind: Kind
    needed: bool = True  # whether a row without it is dropped
    early: bool = False  # whether it may hold dates before 1901


class Conventions(NamedTuple):
    """What a user may state where a file does not show it."""

    order: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheets: Sequence[str] = ()
    missing: Sequence[float] = ()
    date_formats: Sequence[tuple[str, str]] = ()  # each after a pattern for the names of its files
    years: Sequence[tuple[str, int]] = ()  # likewise
    renames: Sequence[tuple[str, str]] = ()  # a column's name in some files, and the name by which it is asked for
    usual_orders: Collection[str] = ()  # of day and month, as files that were read earlier showed them


def is_for(pattern: str, path: Path) -> bool:
    """Whether what was stated for this name, or this pattern with wildcards, holds for the file."""
    return path.name == pattern or path == Path(pattern) or path.match(pattern)


def stated_for(path: Path, stated: Sequence[tuple[str, Value]]) -> list[Value]:
    """What was stated for this file, or failing that for all."""
    found = [(pattern, value) for pattern, value in stated if is_for(pattern, path)]
    return [value for pattern, value in found if pattern != "*"] or [value for _, value in found]


class RowProblem(NamedTuple):
    file: str
    row: int
    action: str
    reason: str
    column: str = ""
    cell: str = ""


@dataclass
class FileRecords:
    table: pa.Table
    files: dict[str, int]  # the rows found in each
    origins: np.ndarray  # for each row of the table, its file's index and its row in that
    problems: list[RowProblem]
    notes: list[str]  # how the files were understood
    warnings: list[str]
    orders: set[str]  # of day and month, where a column showed one

    def origin(self, index: int) -> tuple[str, int]:
        file, row = self.origins[index].tolist()
        return list(self.files)[file], row

    def drop(self, unwanted: np.ndarray, reason: str) -> None:
        self.problems += [RowProblem(*self.origin(k), DROPPED, reason) for k in np.flatnonzero(unwanted).tolist()]
        self._keep(~unwanted)

    def drop_rows_of(self, problems: Collection[RowProblem]) -> None:
        """Drop the whole row, where these only ignored a cell."""
        chosen, files = set(problems), list(self.files)
        self.problems = [x._replace(action=DROPPED) if x in chosen else x for x in self.problems]
        places = np.array([(files.index(x.file), x.row) for x in problems], int).reshape(-1, 2)
        self._keep(~np.isin(self.origins @ [1, len(files)], places @ [1, len(files)]))

    def _keep(self, chosen: np.ndarray) -> None:
        self.table, self.origins = self.table.filter(chosen), self.origins[chosen]

    def require(self, column: str) -> None:
        if self.table[column].null_count == len(self.table):
            first = next((f": in row {problem.row}, {problem.reason}" for problem in self.problems), "")
            raise ValueError(f"There is no row with a usable {column} in {', '.join(self.files)}{first}.")
