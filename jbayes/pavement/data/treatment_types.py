"""The types of work in a cell, which may hold several."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SEPARATOR = re.compile(r"[;|+&/\n]|,(?! )|\band\b")
_CODES = re.compile(r"[0-9]+( +[0-9]+)+")


def comparable(name: str) -> str:
    plain = " ".join(name.lower().split())
    return plain.lstrip("0") or "0" if plain.isdecimal() else plain


def in_cells(cells: Sequence[str], restoring: Collection[str]) -> list[set[str]]:
    """For each cell, its whole text and each type in it, in the form in which they are compared."""
    alone = set(map(comparable, [*cells, *restoring]))
    return [{comparable(cell), *map(comparable, _split(cell, alone))} - {""} for cell in cells]


def kinds(types: pa.ChunkedArray, restoring: Sequence[str] | None) -> np.ndarray:
    """For each cell, the place of the first of the restoring types that it holds, or −1."""
    if restoring is None:
        return np.zeros(len(types), int)
    cells, wanted = types.unique().drop_null(), list(map(comparable, restoring))
    found = [
        next((k for k, name in enumerate(wanted) if name in own), -1) for own in in_cells(cells.to_pylist(), restoring)
    ]
    return np.array([*found, -1])[pc.index_in(types, cells).fill_null(-1).to_numpy()]


def _split(cell: str, alone: Collection[str]) -> list[str]:
    """Of "Mill, Overlay" and "Patch, full depth", the first is two types and the second one."""
    found: list[str] = []
    for part in map(str.strip, _SEPARATOR.split(cell)):
        first, *others = part.split() if _CODES.fullmatch(part) else part.split(", ")
        found += [part, first]
        for other in others:
            if first[:1].isupper() and other[:1].islower() and comparable(other) not in alone:
                found[-1] += f", {other}"
            else:
                found.append(other)
    return found
