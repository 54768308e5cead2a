"""A file as rows of cells, before anything is known of its header or its columns."""

import csv
import io
import logging
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
from bs4.dammit import UnicodeDammit
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

Rows = Iterator[tuple[int, Any]]  # the row's number as its user sees it, and its cells

HEAD_ROWS = 200  # in which a header is sought
_MOST_BYTES = 2 * 2**30
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = ";,\t|"

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # what it would print, `decode` raises


@dataclass(frozen=True)
class Grid:
    """One way to see a file: a sheet of a workbook, or text split at one separator."""

    path: Path
    rows: Callable[[Collection[int]], Rows]  # given the columns that matter, or none for just the first rows
    sheet: str | None = None
    hidden: bool = False
    separator: str | None = None
    encoding: str | None = None

    @property
    def name(self) -> str:
        return self.path.name if self.sheet is None else f"{self.path.name}, sheet {self.sheet}"


def grids(path: Path, encoding: str | None = None) -> list[Grid]:
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path.name} is over 2 GiB. Export only the columns that you need, or split it by year.")
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        return _sheets(path, suffix)
    if suffix in (".parquet", ".pq"):
        return [Grid(path, partial(_parquet_rows, path))]
    return _splits(path, encoding)


def _splits(path: Path, encoding: str | None) -> list[Grid]:
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"%PDF", b"\x1f\x8b")):
        raise ValueError(f"{path.name} is not text. Give CSV, TSV, xlsx or Parquet, with that ending to its name.")
    text, used = decode(data, path.name, encoding)
    data = text.encode()  # a StringIO would take four bytes a character
    return [Grid(path, partial(_text_rows, path, data, each), separator=each, encoding=used) for each in _SEPARATORS]


def decode(data: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding: that of a byte-order mark, else the stated one, else UTF-8 or Windows-1252."""
    expected = [encoding] if encoding else ["utf-8", "windows-1252"]
    decoded = UnicodeDammit(data or b" ", user_encodings=expected)
    used = decoded.original_encoding or ""
    if decoded.contains_replacement_characters or used not in (*expected, decoded.detector.sniffed_encoding):
        raise ValueError(f"{name} is not text in {' or '.join(expected)}. Save it as UTF-8, or give its --encoding.")
    return decoded.unicode_markup or "", used


def _text_rows(path: Path, data: bytes, separator: str, columns: Collection[int]) -> Rows:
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


def _sheets(path: Path, suffix: str) -> list[Grid]:
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        return [
            Grid(
                path,
                partial(_sheet_rows, book.get_sheet_by_name(sheet.name, load_merged_cells=suffix != ".ods")),
                sheet.name,
                hidden=sheet.visible != SheetVisibleEnum.Visible,
            )
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        ]
    except CalamineError as error:
        raise ValueError(f"{path.name} is damaged, locked by a password, or not a workbook ({error}).") from None


def _sheet_rows(sheet: CalamineSheet, columns: Collection[int]) -> Rows:
    rows = sheet.to_python(skip_empty_area=False, nrows=None if columns else HEAD_ROWS)
    # An id merged down its section's rows is stored in the first of them only.
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges or []) if columns else []:
        for row in rows[top + 1 : bottom + 1] if left in columns else []:
            row[left] = rows[top][left]
    return enumerate(rows, 1)


def shown_formats(grid: Grid, row: int) -> list[str]:
    """Excel's number formats along one row, which tell that 101 is shown as 0101, and 0.12 as 12%."""
    if grid.path.suffix.lower() not in (".xlsx", ".xlsm"):
        return []
    import openpyxl  # slow to import, and ten times as slow as calamine to read all the rows

    # It rejects styles that Excel and calamine accept, with errors of every kind. Then the values stand as they are.
    with grid.path.open("rb") as file, warnings.catch_warnings(action="ignore"), suppress(Exception):
        sheet = openpyxl.load_workbook(file, read_only=True)[grid.sheet]
        sheet.reset_dimensions()
        return [cell.number_format or "" for cells in sheet.iter_rows(min_row=row, max_row=row) for cell in cells]
    return []


def _parquet_rows(path: Path, columns: Collection[int]) -> Rows:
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


def _cells(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_nested(column.type):
        raise pa.ArrowInvalid(f"a column holds {column.type}")
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.date32())
    elif pa.types.is_decimal(column.type) or pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # so that 1.1 does not become 1.10000002
    return ["" if cell is None or cell != cell else cell for cell in column.to_pylist()]
