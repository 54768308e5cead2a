"""The kinds of value that options take."""

import codecs
import glob
import math
import re
from datetime import date
from pathlib import Path

import click

from jbayes.tables.date_spellings import strptime_format

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
YEARS = click.IntRange(1, 200)


class NumberOption(click.ParamType):
    name = "number"

    def convert(self, value: str | float, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = click.FLOAT(value, param, ctx) if "," not in str(value) else math.nan
        if not math.isfinite(number):
            self.fail(f"{value!r} is not a number such as 2.7, with a decimal point.", param, ctx)
        return number


class Moment(click.ParamType):
    name = "date"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return value if re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", value) else date.fromisoformat(value).isoformat()
        except ValueError:
            self.fail(f"{value!r} is not a year, or a date such as 2030-06-30.", param, ctx)


def encoding(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    try:
        return name and codecs.lookup(name).name
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding such as utf-8 or windows-1250.") from None


def types(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """19,43,51 is three types, and "Patch, full depth" is one."""
    return [name.strip() for each in given for name in re.split(r",(?=\S)", each) if name.strip()]


class ForFiles(click.ParamType):
    """VALUE for all the files, or FILE=VALUE for some. It gives a pattern for their names, and the value."""

    name = "statement"

    def __init__(self, kind: click.ParamType) -> None:
        self.kind = kind

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, object]:
        pattern, _, stated = value.rpartition("=")
        return pattern or "*", self.kind.convert(stated, param, ctx)


class DateFormat(click.ParamType):
    name = "format"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return strptime_format(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def expanded(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[Path]:
    """Windows leaves wildcards to the program. A file's own name may have brackets, and so comes first."""
    found = [[name] if Path(name).exists() else sorted(glob.glob(name)) or [name] for name in given]
    return [Path(str(FILE.convert(name, param, ctx))) for names in found for name in names]


def renames(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = [(other, own) for other, _, own in (each.rpartition("=") for each in given)]
    if not all(map(all, pairs)):
        raise click.BadParameter("write a file's name for the column, then =, then the name in the other options.")
    return pairs


def pavements(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = {family.strip(): kind.strip().lower() for family, _, kind in (each.rpartition("=") for each in given)}
    if not all(pairs):
        raise click.BadParameter("write a family, then =, then asphalt, jointed or continuous.")
    return pairs
