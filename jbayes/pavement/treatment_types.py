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


def restores(types: pa.ChunkedArray, restoring: Sequence[str] | None) -> np.ndarray:
    if restoring is None:
        return np.ones(len(types), bool)
    cells, wanted = types.unique().drop_null().to_pylist(), set(map(comparable, restoring))
    chosen = [cell for cell, own in zip(cells, in_cells(cells, restoring), strict=True) if own & wanted]
    return np.asarray(pc.is_in(types, pa.array(chosen, pa.string())), bool)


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
