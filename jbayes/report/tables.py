"""Small tables of results, as the cells of a page."""

import math
from datetime import date
from typing import NamedTuple

import pyarrow as pa

from jbayes.report import figures

_DIGITS = 3


class Cell(NamedTuple):
    text: str
    is_text: bool


class Shown(NamedTuple):
    titles: list[Cell]
    rows: list[list[Cell]]


def shown(table: pa.Table | None, titles: dict[str, str], percent: tuple[str, ...] = ()) -> Shown | None:
    """Those of the titled columns that it has, or None if it has no rows. A name such as "a b" is a range."""
    if table is None or not len(table):
        return None
    titles = {names: title for names, title in titles.items() if set(_parts(names, table)) <= set(table.column_names)}

    def cell(row: dict[str, object], names: str) -> Cell:
        values = [row[name] for name in _parts(names, table)]
        texts = [_text(100 * x if names in percent and isinstance(x, float) else x, names in percent) for x in values]
        return Cell(" to ".join(texts) if any(texts) else "", isinstance(values[0], str))

    rows = [[cell(row, names) for names in titles] for row in table.to_pylist()]
    return Shown([Cell(title, first.is_text) for title, first in zip(titles.values(), rows[0], strict=True)], rows)


def _parts(names: str, table: pa.Table) -> list[str]:
    return [names] if names in table.column_names else names.split()


def _text(value: object, is_percent: bool) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, float):
        digits = max(_DIGITS - 1 - math.floor(math.log10(abs(value) or 100)), 0)
        return f"{figures.fixed(value, 1)}%" if is_percent else figures.fixed(value, digits)
    return value.isoformat() if isinstance(value, date) else f"{value:,}" if isinstance(value, int) else str(value)
