"""Find and choose rows among sections and times."""

import numpy as np
import pyarrow as pa

from jbayes.tables import keys
from jbayes.tables.frames import Frame, Table
from jbayes.tables.id_order import id_order


def named(table: pa.Table) -> np.ndarray:
    """Whether each row of keys says which section it is for."""
    return np.all([column.is_valid().to_numpy() for column in table.columns], axis=0)


def number(table: pa.Table) -> tuple[Frame, np.ndarray]:
    """The distinct keys in order, and the position of each row's among them, or -1 if it is empty."""
    rows = np.flatnonzero(named(table))
    groups = keys.group(Table(table.take(rows), "the table"), table.column_names)
    # Samples of a large network follow this order, so ids must sort alike whether they were read as text or numbers.
    order, codes = id_order(groups.keys.to_native()), np.full(len(table), -1)
    codes[rows] = np.argsort(order)[groups.of_rows()]
    return groups.keys[order], codes


def locate(known: Frame, wanted: pa.Table, where: str) -> np.ndarray:
    """The position among the known sections of each row's, or -1."""
    distinct, codes = number(wanted)
    return np.append(keys.match(known, distinct, where), -1)[codes]


def search(
    section: np.ndarray, time: np.ndarray, at_section: np.ndarray, at_time: np.ndarray, right: bool
) -> np.ndarray:
    """`searchsorted` among rows in order of section and time: complex numbers sort in just that way."""
    return np.searchsorted(section + 1j * time, at_section + 1j * at_time, "right" if right else "left")


def changes(values: np.ndarray) -> np.ndarray:
    """Whether each value is the first of a run."""
    return np.diff(values, prepend=np.nan) != 0


def spaced(numbers: np.ndarray) -> np.ndarray:
    """A fraction for each whole number, evenly spread however the numbers are chosen: a sample with no seed."""
    return numbers * (np.sqrt(5) - 1) / 2 % 1
