"""The parts of an xlsx or xlsb file, and what is noted of a sheet's cells before their values are read."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from jbayes.files.workbooks.sheets import Merge

Place = tuple[int, int]  # a row and a column, from 0


@dataclass
class Marks:
    """What calamine, which reads the values, does not tell."""

    formatted: dict[str, list[Place]] = field(default_factory=lambda: defaultdict(list))  # by formats with an effect
    errors: list[Place] = field(default_factory=list)
    formulas: list[Place] = field(default_factory=list)  # whose result may not be stored
    is_to_be_calculated: bool = False
    merges: list[Merge] = field(default_factory=list)
    filled: int = 0
    height: int = 0
    width: int = 0


def part_name(archive: ZipFile, name: str) -> str | None:
    """Letter case does not matter in a part's name, and some programs write backslashes."""
    return next((own for own in archive.namelist() if own.replace("\\", "/").lower() == name.lower()), None)


def part(archive: ZipFile, name: str) -> bytes:
    return archive.read(part_name(archive, name) or name)


def targets(archive: ZipFile, workbook: str) -> dict[str, str]:
    """The name of each part that the workbook refers to, by its id."""
    links: Element = fromstring(part(archive, f"xl/_rels/{workbook}.rels"))
    names = {link.attrib["Id"]: posixpath.join("/xl", link.attrib["Target"]) for link in links}
    return {key: part_name(archive, posixpath.normpath(name)[1:]) or name for key, name in names.items()}
