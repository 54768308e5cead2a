"""The xls files of Excel 97 to 2003. Calamine would not give their number formats."""

import io
from contextlib import suppress
from functools import partial
from pathlib import Path

import xlrd

from jbayes.files.cells import Cell
from jbayes.files.workbooks.sheets import Merge, Sheet, SheetContents, shown


def sheets(path: Path) -> list[Sheet]:
    book = xlrd.open_workbook(
        file_contents=path.read_bytes(), formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )
    return [Sheet(sheet.name, bool(sheet.visibility), partial(_load, sheet)) for sheet in book.sheets()]


def _load(sheet: xlrd.sheet.Sheet) -> SheetContents:
    rows = {row: [_cell(cell, sheet.book) for cell in sheet.row(row)] for row in range(sheet.nrows)}
    return SheetContents(
        rows, [Merge(top, left, bottom - 1, right - 1) for top, bottom, left, right in sheet.merged_cells]
    )


def _cell(cell: xlrd.sheet.Cell, book: xlrd.Book) -> Cell:
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return str(xlrd.error_text_from_code.get(cell.value, "#N/A"))
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    if cell.ctype == xlrd.XL_CELL_DATE:
        with suppress(OverflowError):  # a number that is too large for its date format stays a number
            return xlrd.xldate_as_datetime(cell.value, book.datemode).date()
    if cell.ctype == xlrd.XL_CELL_NUMBER:
        number_format = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return shown(cell.value, (number_format and number_format.format_str) or "")
    return cell.value
