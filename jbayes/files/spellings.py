"""Ids and labels that are spelled in more than one way."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from jbayes.files.cells import folded
from jbayes.files.parts import Part

_WHOLE = re.compile(r"[0-9]+(\.0+)?")
_DECIMAL = re.compile(r"(-?)(?=[.,]?[0-9])0*([0-9]*)(?:[.,]([0-9]*?)0*)?")


def _number(name: str) -> str | None:
    """What a spreadsheet leaves of an id that is a number: 0101 and 101.0 are 101, and 7.10 and 7,1 are 7.1."""
    match = _DECIMAL.fullmatch(name)
    return match and match[1] + (match[2] or "0") + (f".{match[3]}" if match[3] else "")


def _is_padded(name: str) -> bool:
    return _number(name) not in (None, name.replace(",", "."))


class Spellings:
    """The spellings seen so far in one column.

    Labels that differ in letter case are one label. Ids that are the same number are one id across files, but two ids
    in one file are two sections, however alike.
    """

    def __init__(self, column: str, is_label: bool, known: Iterable[str | None]) -> None:
        self.column, self.is_label = column, is_label
        self.seen: dict[str, dict[str, None]] = defaultdict(dict)
        self.twins: list[str] = []
        for name in (str(name) for name in known if name is not None):
            self.seen[self._core(name)][name] = None

    def _core(self, name: str) -> str:
        may_be_number = not self.is_label or _WHOLE.fullmatch(name)  # the label 3,10 is two codes, and not 3.1
        return (_number(name) if may_be_number else None) or folded(name).rstrip(".")

    def reconcile(self, parts: Sequence[Part]) -> list[str]:
        """Mend each part's names in place, add to its notes, and return warnings of the twins that stay apart."""
        names = [list(map(str, dict.fromkeys(part.values[self.column].values()))) for part in parts]
        padded = [any(map(_is_padded, own)) for own in names]
        groups = [self._grouped(own) for own in names]
        # The files that tell most apart, and those that kept their zeros, come first and so set the spelling.
        for k in sorted(range(len(parts)), key=lambda k: (len(groups[k]) == len(names[k]), not padded[k])):
            mended: dict[str, str] = {}
            for core, own in groups[k].items():
                mended |= self._mend(core, own, parts[k].name, padded[k])
            if mended:
                values = parts[k].values[self.column]
                values.update({cell: mended[str(name)] for cell, name in values.items() if name in mended})
                first, more = next(iter(mended)), f", and {len(mended) - 1:,} more likewise" * (len(mended) > 1)
                parts[k].notes.append(f"{self.column} {first!r} is taken as {mended[first]!r}{more}")
        if not self.twins:
            return []
        more = f" So are {len(self.twins) - 1:,} more pairs." * (len(self.twins) > 1)
        return [
            f"{self.column} has both {self.twins[0]}, which are kept apart. If they are one, spell it one way.{more}"
        ]

    def _grouped(self, names: Iterable[str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in names:
            groups[self._core(name)].append(name)
        return groups

    def _mend(self, core: str, own: list[str], file: str, keeps_zeros: bool) -> dict[str, str]:
        """The new spelling of those of one file's like names that need one."""
        others = self.seen[core]
        usual = next(iter(others), own[0])
        if self.is_label:
            others[usual] = None
            return {name: usual for name in own if name not in others}
        if others and len(own) == 1 and _number(own[0]):
            if len(others) == 1:
                return {} if own[0] == usual else {own[0]: usual}
            if own[0] not in others or not keeps_zeros:
                raise ValueError(
                    f"{self.column} {own[0]!r} in {file} may be {' or '.join(map(repr, others))}, which are different "
                    "sections elsewhere. A spreadsheet may have dropped its zeros: export it with the ids as text."
                )
        self.twins += [f"{usual!r} and {name!r}" for name in own if name != usual and name not in others]
        others.update(dict.fromkeys(own))
        return {}
