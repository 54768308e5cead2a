"""xlsx, xlsm and xlsb files. Calamine reads the values, and the marks on the cells then correct them."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast
from zipfile import ZipFile

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from jbayes.files.cells import NO_RESULT, Cell
from jbayes.files.workbooks import xlsb, xlsx
from jbayes.files.workbooks.office_xml import Marks
from jbayes.files.workbooks.sheets import Sheet, SheetContents, shown

# Calamine holds the whole rectangle round the filled cells, at 40 bytes a cell.
_SMALL_RECTANGLE, _CELLS_A_FILLED_ONE = 5_000_000, 4
_LARGEST_RECTANGLE = 30_000_000


def sheets(path: Path, is_binary: bool) -> list[Sheet]:
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    return [
        Sheet(each.name, each.visible != SheetVisibleEnum.Visible, partial(_load, path, book, each.name, is_binary))
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet
    ]


def _load(path: Path, book: CalamineWorkbook, name: str, is_binary: bool) -> SheetContents:
    with ZipFile(path) as archive:
        marks = (xlsb if is_binary else xlsx).marks(archive, name)
    rectangle = marks.height * marks.width
    is_sparse = rectangle > max(_SMALL_RECTANGLE, _CELLS_A_FILLED_ONE * marks.filled)
    if is_sparse and is_binary and rectangle > _LARGEST_RECTANGLE:
        raise MostlyEmpty(
            f"{path.name}, sheet {name} is mostly empty, but has cells as far as row {marks.height:,} and column "
            f"{marks.width:,}. Delete the stray ones, or save it as xlsx."
        )
    rows = _filled_rows(path, name) if is_sparse and not is_binary else _rectangle(book, name)
    _correct(rows, marks)
    return SheetContents(dict(sorted(rows.items())), marks.merges)


class MostlyEmpty(ValueError):
    pass


def _rectangle(book: CalamineWorkbook, name: str) -> dict[int, list[Cell]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return dict(enumerate(cast(list[list[Cell]], sheet.to_python(skip_empty_area=False, preserve_errors=True))))


def _filled_rows(path: Path, name: str) -> dict[int, list[Cell]]:
    import openpyxl  # slow to import and to read, but its memory does not grow with the distance to a stray cell

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[name]
        sheet.reset_dimensions()
        return {k: ["" if cell is None else cell for cell in row] for k, row in enumerate(sheet.values) if row}


def _correct(rows: dict[int, list[Cell]], marks: Marks) -> None:
    def change(places: list[tuple[int, int]], correct: Callable[[Cell], Cell]) -> None:
        for row, column in places:
            cells = rows.setdefault(row, [])
            cells += [""] * (column + 1 - len(cells))
            cells[column] = correct(cells[column])

    change(marks.errors, lambda cell: cell.value if isinstance(cell, CellError) else cell)
    # A program that cannot calculate stores 0 for every result, and asks Excel to put that right on opening.
    results = (cell for row, column in marks.formulas for cell in rows.get(row, [])[column : column + 1])
    absent = ("", 0) if marks.is_to_be_calculated and not any(results) else ("",)
    change(marks.formulas, lambda cell: NO_RESULT if cell in absent else cell)
    for number_format, places in marks.formatted.items():
        change(places, partial(shown, number_format=number_format))
