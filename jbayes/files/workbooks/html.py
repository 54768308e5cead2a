"""The tables of a web page, which is what many systems export under the name of an xls file."""

from collections.abc import Iterator
from functools import partial

from bs4 import BeautifulSoup, Tag

from jbayes.files.cells import Cell
from jbayes.files.workbooks.sheets import Sheet, SheetContents

_WIDEST_SPAN = 1000  # as in a browser


def sheets(page: str) -> Iterator[Sheet]:
    tables = [table for table in BeautifulSoup(page, "html.parser").find_all("table") if not table.find("table")]
    for number, table in enumerate(tables, 1):
        yield Sheet(f"Table {number}", False, partial(_load, table))


def _load(table: Tag) -> SheetContents:
    rows: dict[int, list[Cell]] = {}
    spanning: dict[int, tuple[int, str]] = {}  # by column, the last row that a cell above reaches, and its text
    for row, line in enumerate(table.find_all("tr")):
        cells = rows[row] = []
        for cell in [*line.find_all(["td", "th"], recursive=False), None]:
            while (above := spanning.get(len(cells))) and above[0] >= row:
                cells.append(above[1])
            for words in [cell.get_text(" ", strip=True)] + [""] * (_span(cell, "colspan") - 1) if cell else []:
                spanning[len(cells)] = row + _span(cell, "rowspan") - 1, words
                cells.append(words)
    return SheetContents(rows)


def _span(cell: Tag | None, direction: str) -> int:
    stated = str(cell.get(direction, "") if cell else "")
    return min(int(stated), _WIDEST_SPAN) if stated.isdecimal() else 1
