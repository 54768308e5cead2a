"""What one cell says, as text."""

import re
import unicodedata
from datetime import date, datetime, time, timedelta
from decimal import Decimal

Cell = str | float | Decimal | date | time | timedelta

# A spreadsheet runs a cell that starts so as a formula. Written CSV has an apostrophe first, which reading removes.
FORMULA_START = r"[=+\-@＝＋－＠\t\r]"
NO_RESULT = "=…"  # stands for a formula that was saved without its result

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
_OTHER_SPACE = re.compile(r"[^\S ]+")  # plain spaces inside an id are kept, for its owner's database has them too
_GUARDED = re.compile(rf"'({FORMULA_START}.*)|=\"([^\"]*)\"", re.DOTALL)  # ="0101" is how exports keep a zero
_EMPTY = frozenset(["", "na", "n/a", "nan", "null", "none"])
_ERROR = re.compile(r"#[¡¿]?[^\W\d_]{3}[\w/]*[!?]|#(N/[ABD]|NV|GETTING_DATA|#{3,})|(Err|Fehler|Fout)\w*:5\d\d")


class Percent(float):
    """A number that its cell's format shows in percent, and that has been multiplied by 100."""


def text(cell: Cell) -> str:
    """A cell as its user sees it: the number 101 is "101", and not "101.0"."""
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else f"{cell:.15g}"
    if isinstance(cell, Decimal):
        digits = f"{cell:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    plain = _OTHER_SPACE.sub(" ", _INVISIBLE.sub("", unicodedata.normalize("NFC", str(cell)))).strip()
    guarded = _GUARDED.fullmatch(plain)
    return guarded[guarded.lastindex or 0] if guarded else plain


def folded(cell: Cell) -> str:
    """The form in which names are compared: no letter case, and no full-width or otherwise dressed characters."""
    return " ".join(unicodedata.normalize("NFKC", text(cell)).casefold().split())


def is_empty(cell: Cell) -> bool:
    """Whether a cell that should hold a number or a date plainly says that there is none."""
    return folded(cell) in _EMPTY


def fault(cell: Cell) -> str | None:
    """Why a spreadsheet has no value in this cell, though it is not empty."""
    if cell == NO_RESULT:
        return "a formula with no stored result"
    return "an error value" if isinstance(cell, str) and _ERROR.fullmatch(cell.strip()) else None
