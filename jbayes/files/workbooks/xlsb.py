"""One pass over a sheet of an xlsb file, for its formats, errors and extent. The records are those of [MS-XLSB]."""

from collections.abc import Iterator
from struct import unpack_from
from zipfile import ZipFile

from jbayes.files.workbooks.office_xml import Marks, part, part_name, targets
from jbayes.files.workbooks.sheets import BUILT_IN_FORMATS, Merge, effect

_ROW, _FORMAT, _STYLE, _SHEET, _MERGE, _BEGIN_CELL_STYLES = 0, 44, 47, 156, 176, 617
_FILLED_CELLS, _ERROR_CELLS = range(2, 12), (3, 11)


def marks(archive: ZipFile, sheet: str) -> Marks:
    links = {}
    for kind, record in _records(part(archive, "xl/workbook.bin")):
        if kind == _SHEET:
            link, end = _text(record, 8)
            links[_text(record, end)[0]] = link
    found, formats, row = Marks(), _formats(archive), 0
    for kind, record in _records(archive.read(targets(archive, "workbook.bin")[links[sheet]])):
        if kind == _ROW:
            (row,) = unpack_from("<I", record)
        elif kind in _FILLED_CELLS:
            column, style = unpack_from("<IH", record)
            found.filled += 1
            found.height, found.width = max(found.height, row + 1), max(found.width, column + 1)
            if kind in _ERROR_CELLS:
                found.errors.append((row, column))
            elif style in formats:
                found.formatted[formats[style]].append((row, column))
        elif kind == _MERGE:
            top, bottom, left, right = unpack_from("<4I", record)
            found.merges.append(Merge(top, left, bottom, right))
    return found


def _formats(archive: ZipFile) -> dict[int, str]:
    """The number format of each style in which it has an effect."""
    known, used = dict(BUILT_IN_FORMATS), list[int]()
    for kind, record in _records(part(archive, "xl/styles.bin") if part_name(archive, "xl/styles.bin") else b""):
        if kind == _FORMAT:
            known[unpack_from("<H", record)[0]] = _text(record, 2)[0]
        elif kind == _BEGIN_CELL_STYLES:
            used.clear()  # those before it are the named styles
        elif kind == _STYLE:
            used.append(unpack_from("<H", record, 2)[0])
    return {style: known[number] for style, number in enumerate(used) if effect(known.get(number, ""))}


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(data):
        kind, position = _varying_integer(data, position)
        size, position = _varying_integer(data, position)
        yield kind, data[position : position + size]
        position += size


def _varying_integer(data: bytes, position: int) -> tuple[int, int]:
    """Seven bits a byte, lowest first. The eighth says that another byte follows."""
    if data[position] < 0x80:
        return data[position], position + 1
    higher, end = _varying_integer(data, position + 1)
    return data[position] & 0x7F | higher << 7, end


def _text(record: bytes, position: int) -> tuple[str, int]:
    end = position + 4 + 2 * max(unpack_from("<i", record, position)[0], 0)
    return record[position + 4 : end].decode("utf-16-le"), end
