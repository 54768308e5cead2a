"""A table as CSV, xlsx or Parquet, in which text stays text."""

import io
import traceback
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import narwhals as nw
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.files.cells import FORMULA_START
from jbayes.files.folder import SCRATCH
from jbayes.tables.frames import NativeTable

if TYPE_CHECKING:
    from xlsxwriter import Workbook

    from jbayes.tables.frames import NativeTable

_SHEET_ROWS = 2**20 - 1  # the rows of an Excel sheet, less the header


def write(table: pa.Table, path: Path) -> None:
    """The format is that of the path's ending."""
    {".csv": _csv, ".xlsx": _xlsx, ".parquet": _parquet}[path.suffix](table, path)


def file_names(tables: Iterable[str], ending: str | None) -> list[str]:
    return [f"{name}.{ending or 'csv'}" for name in tables]


def plain(native: "NativeTable") -> pa.Table:
    """Any kind of table in Arrow, with dates that have no time of day."""
    table = nw.from_native(native, eager_only=True).to_arrow()
    columns = [column.cast(pa.date32()) if pa.types.is_timestamp(column.type) else column for column in table.columns]
    return pa.table(columns, table.column_names)


def _is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _without_nan(column: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column


def _guarded(text: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Negative numbers are left alone."""
    guarded = pc.replace_substring_regex(text, f"^({FORMULA_START})", r"'\1")
    return pc.if_else(pc.match_substring_regex(text, r"^-[0-9]+(\.[0-9]+)?$"), text, guarded)


def _csv(table: pa.Table, path: Path) -> None:
    from pyarrow import csv

    names = _guarded(pa.array(table.column_names, pa.string()))
    columns = [_guarded(column) if _is_text(column) else _without_nan(column) for column in table.columns]
    texts = [names, *filter(_is_text, columns)]

    def has(pattern: str) -> bool:
        return any(pc.any(pc.match_substring_regex(text, pattern)).as_py() for text in texts)

    # Arrow quotes all text or none. A semicolon or a tab would split a cell in a spreadsheet of another locale.
    quoting = "needed" if has('[",;\t\r\n]') else "none"
    with path.open("wb") as file:
        # Without the mark, Excel takes UTF-8 for the system's code page. Plain ASCII is spared it.
        file.write("\ufeff".encode() * has(r"[^\x00-\x7f]"))
        is_like_sylk = table.column_names[0].startswith("ID")  # Excel takes a file that starts so for another format
        options = csv.WriteOptions(quoting_style=quoting, quoting_header="needed" if is_like_sylk else quoting)
        csv.write_csv(pa.table(columns, names.to_pylist()), file, options)


def _xlsx(table: pa.Table, path: Path) -> None:
    import xlsxwriter

    # The zip is made in memory: on a full disk, XlsxWriter would leave it open, to fail again as Python exits.
    zipped = io.BytesIO()
    with TemporaryDirectory(prefix=SCRATCH, dir=path.parent, ignore_cleanup_errors=True) as scratch:
        book = xlsxwriter.Workbook(zipped, {"constant_memory": True, "tmpdir": scratch})
        _fill(book, table)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # closes the zip while its buffer is still open
            raise error.args[0] from None
    path.write_bytes(zipped.getbuffer())


def _fill(book: "Workbook", table: pa.Table) -> None:
    bold, day = book.add_format({"bold": True}), book.add_format({"num_format": "yyyy-mm-dd"})
    for start in range(0, len(table) or 1, _SHEET_ROWS):
        sheet, rows = book.add_worksheet(), table.slice(start, _SHEET_ROWS)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(rows), table.num_columns - 1)
        for position, name in enumerate(table.column_names):
            sheet.set_column(position, position, max(12, len(name) + 4))
            sheet.write_string(0, position, name, bold)
        columns = [_without_nan(column).to_pylist() for column in rows.columns]
        for row, cells in enumerate(zip(*columns, strict=True), 1):
            for position, cell in enumerate(cells):
                if isinstance(cell, bool):
                    sheet.write_boolean(row, position, cell)
                elif isinstance(cell, date):
                    sheet.write_datetime(row, position, cell, day)
                elif isinstance(cell, int | float) and cell - cell == 0:  # finite
                    sheet.write_number(row, position, cell)
                elif cell is not None:
                    sheet.write_string(row, position, str(cell))


def _parquet(table: pa.Table, path: Path) -> None:
    from pyarrow import parquet

    parquet.write_table(table, path)
