"""Numbers with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal

from jbayes.files.cells import Cell, folded

POINT, COMMA = "point", "comma"

_PLAIN = re.compile(r"-?[0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?|-?0\.[0-9]+")
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234 may be a little over one, or over a thousand
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?=[{decimal}]?[0-9])([0-9]*|[1-9][0-9]{{0,2}}(?P<group>[{group} '’])[0-9]{{3}}((?P=group)[0-9]{{3}})*)"
        rf"([{decimal}][0-9]*)?(e[+-]?[0-9]+)?"
    )
    for mark, decimal, group in ((POINT, ".", ","), (COMMA, ",", "."))
}


def _spelling(cell: str) -> str:
    return folded(cell).replace("−", "-").removesuffix("%").rstrip()


def _value(spelling: str, mark: str) -> float | None:
    if not _FORMS[mark].fullmatch(spelling):
        return None
    value = float(re.sub("[, '’]" if mark == POINT else "[. '’]", "", spelling).replace(",", "."))
    return value if math.isfinite(value) else None


class Numbers:
    """The distinct cells of one column, and what they show of its decimal mark."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self.known: dict[Cell, float] = {}
        self.doubtful: dict[Cell, str] = {}
        self.marks: set[str] = set()
        self.has_thousands = False
        for cell in cells:
            if isinstance(cell, str):
                self._add(cell)
            elif isinstance(cell, int | float | Decimal) and math.isfinite(cell):
                self.known[cell] = float(cell)

    def _add(self, cell: str) -> None:
        if len(cell) < 100 and _PLAIN.fullmatch(cell):  # nearly every cell, so it is spared the rest
            self.known[cell] = float(cell)
            if "." in cell:
                self.marks.add(POINT)
            return
        spelling = _spelling(cell)
        if _EITHER.fullmatch(spelling):
            self.doubtful[cell] = spelling
            return
        found = {mark: value for mark in _FORMS if (value := _value(spelling, mark)) is not None}
        if found:
            self.known[cell] = next(iter(found.values()))
        if len(found) == 1:
            self.marks.update(found)
            self.has_thousands |= len(re.findall("[.,]", spelling)) > 1

    def read(self, stated: str | None, elsewhere: Collection[str], where: Callable[[Cell], str]) -> dict[Cell, float]:
        """The value of each cell that is a number. `elsewhere` has the marks that the rest of the file shows."""
        values, marks = dict(self.known), self.marks or set(elsewhere)
        fractional = any(value % 1 for value in values.values())
        for cell, spelling in self.doubtful.items():
            mark = stated or (next(iter(marks)) if len(marks) == 1 else None)
            grouped = ("," in spelling) == (mark == POINT)
            # Among 1.25 and 0.9, a lone 1,375 is more likely a slip than a thousand.
            if mark is None or (not stated and grouped and fractional and not self.has_thousands):
                raise ValueError(
                    f"{where(cell)} may be {spelling.replace(',', '.')} or {re.sub('[.,]', '', spelling)}. "
                    "Say which mark is the decimal one, with --decimal point or --decimal comma."
                )
            values[cell] = float(re.sub("[.,]", "" if grouped else ".", spelling))
        return values
