"""What every kind of workbook is read into, and what a number format does to a cell."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from jbayes.files.cells import Cell, Percent, text

_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]')  # a % in quotes is only a label, and multiplies nothing
BUILT_IN_FORMATS = {9: "0%", 10: "0.00%"}  # the others that Excel does not spell out change no value


class Merge(NamedTuple):
    """Inclusive, and counted from 0."""

    top: int
    left: int
    bottom: int
    right: int


class SheetContents(NamedTuple):
    rows: dict[int, list[Cell]]  # counted from 0, in order. An empty row may be absent, and any row short.
    merges: Sequence[Merge] = ()


class Sheet(NamedTuple):
    name: str
    hidden: bool
    load: Callable[[], SheetContents]


@cache
def effect(number_format: str) -> Callable[[float], Cell] | None:
    """What a format makes of a number, if it matters: 0.12 is shown as 12%, or 101 as 0101."""
    positive = _LITERAL.sub("", number_format).partition(";")[0].strip()
    if "%" in positive:
        return percent
    if re.fullmatch("00+", positive):
        return lambda number: text(number).zfill(len(positive)) if 0 <= number < 10 ** (len(positive) - 1) else number
    return None


def percent(fraction: float) -> Percent:
    return Percent(f"{100 * fraction:.15g}")  # 100 × 0.07 is 7.000000000000001


def shown(cell: Cell, number_format: str) -> Cell:
    show = effect(number_format)
    return show(cell) if show and isinstance(cell, int | float) and not isinstance(cell, bool) else cell
