"""One pass over a sheet of an xlsx file, for its formats, errors, formulas and extent."""

from functools import cache
from xml.etree.ElementTree import fromstring
from xml.parsers import expat
from zipfile import ZipFile

from jbayes.files.workbooks.office_xml import Marks, part, part_name, targets
from jbayes.files.workbooks.sheets import BUILT_IN_FORMATS, Merge, effect

_DIGITS = "0123456789"


def marks(archive: ZipFile, sheet: str) -> Marks:
    book = fromstring(part(archive, "xl/workbook.xml"))
    entry = next(each for each in book.iterfind("{*}sheets/{*}sheet") if each.get("name") == sheet)
    link = next(value for name, value in entry.items() if name.endswith("}id"))
    stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    found, formats = Marks(is_to_be_calculated=stale), _formats(archive)
    row, column, cell = -1, -1, dict[str, str]()

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, cell
        tag = _local(name)
        if tag == "c":
            cell = attributes
            column = _column(cell["r"].rstrip(_DIGITS)) if "r" in cell else column + 1
        elif tag in ("v", "is"):
            found.filled += 1
            if row >= found.height or column >= found.width:
                found.height, found.width = max(found.height, row + 1), max(found.width, column + 1)
            if cell.get("t") == "e":
                found.errors.append((row, column))
            elif (style := cell.get("s", "0")) in formats:
                found.formatted[formats[style]].append((row, column))
        elif tag == "row":
            row, column = int(attributes["r"]) - 1 if "r" in attributes else row + 1, -1
        elif tag == "f" and cell.get("t") != "str":  # a result that is text may rightly be empty
            found.formulas.append((row, column))
        elif tag == "mergeCell":
            corners = attributes["ref"].split(":")
            found.merges.append(Merge(*_place(corners[0]), *_place(corners[-1])))

    parser = expat.ParserCreate()  # openpyxl takes several times as long as this pass and calamine together
    parser.StartElementHandler = start
    with archive.open(targets(archive, "workbook.xml")[link]) as file:
        parser.ParseFile(file)
    return found


def _formats(archive: ZipFile) -> dict[str, str]:
    """The number format of each style in which it has an effect."""
    if not part_name(archive, "xl/styles.xml"):
        return {}
    styles = fromstring(part(archive, "xl/styles.xml"))
    own = {int(x.attrib["numFmtId"]): x.get("formatCode", "") for x in styles.iterfind("{*}numFmts/{*}numFmt")}
    known = BUILT_IN_FORMATS | own
    used = [known.get(int(style.get("numFmtId", 0)), "") for style in styles.iterfind("{*}cellXfs/{*}xf")]
    return {str(style): number_format for style, number_format in enumerate(used) if effect(number_format)}


@cache
def _local(name: str) -> str:
    return name.rpartition(":")[2]


@cache
def _column(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters.upper()[::-1])) - 1


def _place(reference: str) -> tuple[int, int]:
    letters = reference.rstrip(_DIGITS)
    return int(reference[len(letters) :]) - 1, _column(letters)
