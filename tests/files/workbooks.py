"""Writes the same rows in each kind of workbook, as the programs that make them do."""

from datetime import date
from struct import pack
from typing import NamedTuple
from xml.sax.saxutils import escape
from zipfile import ZipFile

import openpyxl
import xlwt

ERROR_CODES = {"#DIV/0!": 0x07, "#REF!": 0x17, "#N/A": 0x2A}


class Formatted(NamedTuple):
    value: float
    number_format: str


def as_formatted(cell):
    if isinstance(cell, date):
        return Formatted((cell - date(1899, 12, 30)).days, "yyyy-mm-dd")
    return cell if isinstance(cell, Formatted) else Formatted(cell, "General")


def filled(rows):
    """`rows` is a dict by row, counted from 0, of lists in which None is an empty cell."""
    return [(row, k, as_formatted(cell)) for row in rows for k, cell in enumerate(rows[row]) if cell is not None]


def xlsx(path, rows, merged=None):
    """`merged` is the first and the last row of a merged cell in the first column."""
    book = openpyxl.Workbook()
    for row, column, cell in filled(rows):
        book.active.cell(row + 1, column + 1, cell.value).number_format = cell.number_format
    if merged:
        book.active.merge_cells(f"A{merged[0] + 1}:A{merged[1] + 1}")
    book.save(path)


def xls(path, rows, merged=None):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet")
    for row, column, cell in filled(rows):
        if cell.value in ERROR_CODES:
            sheet.row(row).set_cell_error(column, ERROR_CODES[cell.value])
        else:
            sheet.write(row, column, cell.value, xlwt.easyxf(num_format_str=cell.number_format))
    if merged:
        sheet.merge(*merged, 0, 0)
    book.save(path)


def ods(path, rows, merged=None):
    def cell(value, span):
        kind, shown = 'office:value-type="string"', escape(str(value))
        if value is None:
            return "<table:table-cell/>"
        if isinstance(value, date):
            kind, shown = f'office:value-type="date" office:date-value="{value}"', f"{value:%d.%m.%y}"
        elif isinstance(value, Formatted) and value.number_format.endswith("%"):
            kind, shown = f'office:value-type="percentage" office:value="{value.value}"', f"{value.value:.0%}"
        elif not isinstance(value, str):
            number, number_format = as_formatted(value)
            kind = f'office:value-type="float" office:value="{number}"'
            shown = str(number).zfill(len(number_format) * number_format.isdigit())
        elif value in ERROR_CODES:
            kind += ' table:formula="of:=1/0" office:string-value="" calcext:value-type="error"'
        elif value.startswith("="):
            return f'<table:table-cell table:formula="of:{value}"/>'
        comment = "<office:annotation><text:p>checked</text:p></office:annotation>"
        content = f"{comment}<text:p>{shown}</text:p>"
        return f'<table:table-cell {kind} table:number-rows-spanned="{span}">{content}</table:table-cell>'

    edge, lines, last = '<table:table-cell table:number-columns-repeated="16000"/>', [], -1
    for row, own in rows.items():
        if row > last + 1:
            lines.append(f'<table:table-row table:number-rows-repeated="{row - last - 1}">{edge}</table:table-row>')
        span, last = merged[1] - row + 1 if merged and merged[0] == row else 1, row
        cells = "".join(cell(value, 1 if k else span) for k, value in enumerate(own))
        lines.append(f"<table:table-row>{cells}{edge}</table:table-row>")
    names = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text", "calcext"))
    with ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        table = f'<table:table table:name="Sheet">{"".join(lines)}</table:table>'
        archive.writestr("content.xml", f"<office:document-content {names}>{table}</office:document-content>")


def xlsb(path, rows, merged=None):
    def varying(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varying(number >> 7)

    def record(kind, data=b""):
        return varying(kind) + varying(len(data)) + data

    def text(words):
        return pack("<I", len(words)) + words.encode("utf-16-le")

    formats = list(dict.fromkeys(cell.number_format for _, _, cell in filled(rows)))
    styles = record(615, pack("<I", len(formats)))
    styles += b"".join(record(44, pack("<H", 164 + k) + text(x)) for k, x in enumerate(formats)) + record(616)
    styles += record(626, pack("<I", 1)) + record(47, pack("<HH12x", 65535, 9)) + record(627)
    styles += record(617, pack("<I", len(formats)))
    styles += b"".join(record(47, pack("<HH12x", 0, 164 + k)) for k in range(len(formats))) + record(618)
    sheet = record(129) + record(148, pack("<4I", 0, 0, 0, 0)) + record(145)
    for row, column, (value, number_format) in filled(rows):
        place = pack("<II", column, formats.index(number_format))
        sheet += record(0, pack("<I13x", row))
        if value in ERROR_CODES:
            sheet += record(3, place + bytes([ERROR_CODES[value]]))
        else:
            sheet += record(6, place + text(value)) if isinstance(value, str) else record(5, place + pack("<d", value))
    sheet += record(146) + (record(176, pack("<4I", *merged, 0, 0)) if merged else b"") + record(130)
    entry = record(156, pack("<II", 0, 1) + text("rId1") + text("Sheet"))
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/{}"
    link = '<Relationships><Relationship Id="rId1" Type="' + kind + '" Target="{}"/></Relationships>'
    with ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", link.format("officeDocument", "xl/workbook.bin"))
        archive.writestr("xl/workbook.bin", record(131) + record(143) + entry + record(144) + record(157) + record(132))
        archive.writestr("xl/_rels/workbook.bin.rels", link.format("worksheet", "worksheets/sheet1.bin"))
        archive.writestr("xl/styles.bin", styles)
        archive.writestr("xl/worksheets/sheet1.bin", sheet)


WRITERS = {"xlsx": xlsx, "xlsm": xlsx, "xlsb": xlsb, "xls": xls, "ods": ods}
