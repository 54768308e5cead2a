"""Ids and labels that are spelled in more than one way."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from jbayes.files.cells import folded


def _core(name: str) -> str:
    """What is left of an id after a spreadsheet or a careless hand: 0101, 101 and 101.0 are all 101."""
    number = re.fullmatch(r"0*([0-9]+)(?:\.0+)?", name)
    return number[1] if number else folded(name).rstrip(".")


class Spellings:
    """The spellings seen so far in one column."""

    def __init__(self, column: str, known: Iterable[str | None]) -> None:
        self.column = column
        self.seen: dict[str, dict[str, None]] = defaultdict(dict)
        self._remember(name for name in known if name is not None)

    def _remember(self, names: Iterable[str]) -> None:
        for name in names:
            self.seen[_core(str(name))][str(name)] = None

    def reconcile(self, files: Sequence[tuple[Any, list[str]]], is_label: bool) -> list[str]:
        """Mend each file's names in place, add to its notes, and return warnings of the twins that stay apart.

        A file that has no leading zero at all has been through a spreadsheet, so its 101 is another file's 0101.
        Two ids in one file are two sections, however alike. Labels that differ in letter case are one label.
        """

        def has_zeros(names: dict[Any, str]) -> bool:
            return any(re.fullmatch("0[0-9]+", name) for name in names.values())

        twins = []
        for names, notes in sorted(files, key=lambda file: not has_zeros(file[0])):
            keeps_zeros, own, mended = has_zeros(names), set(names.values()), {}
            for name in dict.fromkeys(names.values()):
                others = self.seen[_core(name)]
                if others and name not in others:
                    other = next(iter(others))
                    lost_zeros = _core(name).isdigit() and not keeps_zeros and len(others) == 1 and other not in own
                    if lost_zeros or is_label:
                        mended[name] = other
                        continue
                    twins.append(f"{other!r} and {name!r}")
                others[name] = None
            if mended:
                names.update({cell: mended[name] for cell, name in names.items() if name in mended})
                first, more = next(iter(mended)), f", and {len(mended) - 1:,} more likewise" * (len(mended) > 1)
                notes.append(f"{self.column} {first!r} is taken as {mended[first]!r}{more}")
        if not twins:
            return []
        more = f" So are {len(twins) - 1:,} more pairs." * (len(twins) > 1)
        return [f"{self.column} has both {twins[0]}, which are kept apart. If they are one, spell it one way.{more}"]
