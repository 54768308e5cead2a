"""OpenDocument spreadsheets. Calamine would not give their percents, errors or merged cells."""

import re
from collections.abc import Iterator, Mapping
from datetime import date
from functools import partial
from pathlib import Path
from xml.parsers import expat
from zipfile import ZipFile

from jbayes.files.cells import NO_RESULT, Cell
from jbayes.files.workbooks.sheets import Merge, Sheet, SheetContents, percent

_CELLS = ("table:table-cell", "table:covered-table-cell")
_MOST_ROWS, _MOST_COLUMNS = 2**24, 2**14  # LibreOffice's own


def sheets(path: Path) -> Iterator[Sheet]:
    reader, parser = _OdsReader(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.CharacterDataHandler = reader.characters
    with ZipFile(path) as archive, archive.open("content.xml") as file:
        parser.ParseFile(file)
    for name, hidden, rows, merges in reader.tables:
        yield Sheet(name, hidden, partial(SheetContents, rows, merges))


class _OdsReader:
    """Empty cells and rows come in runs that reach the edge of the sheet, so they are only counted."""

    def __init__(self) -> None:
        self.tables: list[tuple[str, bool, dict[int, list[Cell]], list[Merge]]] = []
        self.hidden_styles: set[str] = set()
        self.style = ""
        self.row = self.column = self.row_repeats = 0
        self.cells: list[Cell] = []
        self.cell: Mapping[str, str] = {}
        self.words: list[str] = []
        self.in_comment = self.in_paragraph = False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag in _CELLS:
            self.cell, self.words = attributes, []
        elif tag == "text:p" and not self.in_comment:
            self.in_paragraph = True
            self.words.append("\n")
        elif tag in ("text:s", "text:tab", "text:line-break"):
            self.characters(" " * min(int(attributes.get("text:c", 1)), _MOST_COLUMNS))
        elif tag == "table:table-row":
            self.cells, self.column, self.row_repeats = [], 0, int(attributes.get("table:number-rows-repeated", 1))
        elif tag == "office:annotation":
            self.in_comment = True
        elif tag == "table:table":
            hidden = attributes.get("table:style-name") in self.hidden_styles
            self.tables.append((attributes.get("table:name", ""), hidden, {}, []))
            self.row = 0
        elif tag == "style:style":
            self.style = attributes.get("style:name", "")
        elif tag == "style:table-properties" and attributes.get("table:display") == "false":
            self.hidden_styles.add(self.style)

    def characters(self, words: str) -> None:
        if self.in_paragraph:
            self.words.append(words)

    def end(self, tag: str) -> None:
        if tag in _CELLS:
            self._end_cell()
        elif tag == "text:p":
            self.in_paragraph = False
        elif tag == "office:annotation":
            self.in_comment = False
        elif tag == "table:table-row":
            for row in range(self.row, min(self.row + self.row_repeats, _MOST_ROWS)) if self.cells else ():
                self.tables[-1][2][row] = list(self.cells)
            self.row += self.row_repeats

    def _end_cell(self) -> None:
        repeats = int(self.cell.get("table:number-columns-repeated", 1))
        value = _value(self.cell, "".join(self.words).strip()) if self.words or not _is_bare(self.cell) else NO_RESULT
        if value != "" and self.column < _MOST_COLUMNS:
            self.cells += [""] * (self.column - len(self.cells)) + [value] * min(repeats, _MOST_COLUMNS)
        if (height := int(self.cell.get("table:number-rows-spanned", 1))) > 1:
            self.tables[-1][3].append(Merge(self.row, self.column, self.row + height - 1, self.column))
        self.column += repeats


def _is_bare(cell: Mapping[str, str]) -> bool:
    """A formula and no value. One that gives "" has no value either, but it has a paragraph."""
    return "table:formula" in cell and not any(name.endswith("value") for name in cell)


def _value(cell: Mapping[str, str], words: str) -> Cell:
    kind = cell.get("office:value-type")
    if cell.get("calcext:value-type") == "error":
        return words or "#N/A"
    if kind == "percentage" and "office:value" in cell:
        return percent(float(cell["office:value"]))
    if kind in ("float", "currency") and "office:value" in cell:
        number = float(cell["office:value"])
        return words if re.fullmatch("0[0-9]+", words) and int(words) == number else number
    if kind == "date" and re.match(r"(?!0000)\d{4}-", cell.get("office:date-value", "")):
        return date.fromisoformat(cell["office:date-value"][:10])
    if kind == "boolean":
        return cell.get("office:boolean-value") == "true"
    return words or cell.get("office:string-value", "")
