"""A file as rows of cells, before anything is known of its header or its columns."""

import csv
import io
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import repeat
from pathlib import Path
from zipfile import ZipFile

import pyarrow as pa
from bs4.dammit import UnicodeDammit

from jbayes.files.cells import Cell
from jbayes.files.workbooks import excel, html, ods
from jbayes.files.workbooks.sheets import Sheet, SheetContents

CellRows = Iterator[tuple[int, Sequence[Cell]]]  # the row's number as its user sees it, and its cells

HEAD_ROWS = 200  # in which a header is sought
_MOST_BYTES = 2 * 2**30
_ZIP, _COMPOUND = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # the first bytes of a zipped workbook, and of an xls file
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|head|meta|style|body|div|table)\b", re.IGNORECASE)
_SEPARATORS = ";,\t|"

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # what it would print, `decode` raises


@dataclass(frozen=True)
class CellGrid:
    """One way to see a file: a sheet of a workbook, or text split at one separator."""

    path: Path
    rows: Callable[[Collection[int]], CellRows]  # given the columns that matter, or none for just the first rows
    sheet: str | None = None
    hidden: bool = False
    separator: str | None = None
    encoding: str | None = None

    @property
    def name(self) -> str:
        return self.path.name if self.sheet is None else f"{self.path.name}, sheet {self.sheet}"


def grids(path: Path, encoding: str | None = None) -> list[CellGrid]:
    """A file's first bytes tell its kind. Its name often does not: many an xls file is CSV or a web page."""
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path.name} is over 2 GiB. Export only the columns that you need, or split it by year.")
    with path.open("rb") as file:
        opening = file.read(4)
    if opening == b"PAR1":
        return [CellGrid(path, partial(_parquet_rows, path))]
    if opening in (_ZIP, _COMPOUND):
        with _damage_named(path):
            return _of_sheets(path, list(_workbook(path, opening)))
    if opening.startswith((b"%PDF", b"\x1f\x8b")):
        raise ValueError(f"{path.name} is not text. Give CSV, TSV, Parquet or a workbook.")
    text, used = decode(path.read_bytes(), path.name, encoding)
    if _MARKUP.match(text):
        if "<Workbook" in text[:2000]:
            raise ValueError(f"{path.name} is in the XML format of Excel 2003. Open it, and save it as xlsx.")
        return _of_sheets(path, list(html.sheets(text)))
    data = text.encode()  # a StringIO would take four bytes a character
    return [
        CellGrid(path, partial(_text_rows, path, data, each), separator=each, encoding=used) for each in _SEPARATORS
    ]


def decode(data: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding: that of a byte-order mark, else the stated one, else UTF-8 or Windows-1252."""
    expected = [encoding] if encoding else ["utf-8", "windows-1252"]
    decoded = UnicodeDammit(data or b" ", user_encodings=expected)
    used = decoded.original_encoding or ""
    if decoded.contains_replacement_characters or used not in (*expected, decoded.detector.sniffed_encoding):
        raise ValueError(f"{name} is not text in {' or '.join(expected)}. Save it as UTF-8, or give its --encoding.")
    return decoded.unicode_markup or "", used


def _text_rows(path: Path, data: bytes, separator: str, columns: Collection[int]) -> CellRows:
    csv.field_size_limit(2**31 - 1)  # a GIS export has each section's whole geometry in one cell
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    # Unless strict, a stray quote swallows the rows after it. The search for the header tries wrong separators too.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=bool(columns))
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f'{path.name}, row {line} has a quotation mark (") that is not closed at the end of its cell.'
        ) from None


def _workbook(path: Path, opening: bytes) -> Iterable[Sheet]:
    if opening == _COMPOUND:
        from jbayes.files.workbooks import xls  # xlrd is slow to import, and seldom needed

        return xls.sheets(path)
    with ZipFile(path) as archive:
        parts = archive.namelist()
    return ods.sheets(path) if "content.xml" in parts else excel.sheets(path, "xl/workbook.bin" in parts)


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, excel.MostlyEmpty):
        raise
    except Exception as error:  # the readers of workbooks meet damage with errors of every kind
        raise ValueError(
            f"{path.name} is damaged or locked by a password, or else is not text or a workbook ({error})."
        ) from error


def _of_sheets(path: Path, sheets: Sequence[Sheet]) -> list[CellGrid]:
    if not sheets:
        raise ValueError(f"{path.name} has no table.")
    return [CellGrid(path, partial(_sheet_rows, path, cache(each.load)), each.name, each.hidden) for each in sheets]


def _sheet_rows(path: Path, load: Callable[[], SheetContents], columns: Collection[int]) -> CellRows:
    with _damage_named(path):
        rows, merges = load()
    # An id merged down its section's rows is stored in the first of them only.
    for top, left, bottom, _ in merges:
        for row in range(top + 1, bottom + 1) if left in columns and left < len(rows.get(top, ())) else ():
            if cells := rows.get(row):
                cells += [""] * (left + 1 - len(cells))
                cells[left] = rows[top][left]
    return ((row + 1, cells) for row, cells in rows.items())


def _parquet_rows(path: Path, columns: Collection[int]) -> CellRows:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            names = file.schema_arrow.names
            yield 0, names
            if columns:
                table = file.read([names[k] for k in sorted(columns)])
                cells = [_cells(table[name]) if k in columns else repeat("") for k, name in enumerate(names)]
                yield from enumerate(zip(*cells, strict=False), 1)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path.name} is damaged, or not a Parquet table ({error}).") from None


def _cells(column: pa.ChunkedArray) -> list[Cell]:
    if pa.types.is_nested(column.type):
        raise pa.ArrowInvalid(f"a column holds {column.type}")
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.date32())
    elif pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # so that 1.1 does not become 1.10000002
    return ["" if cell is None or cell != cell else cell for cell in column.to_pylist()]
