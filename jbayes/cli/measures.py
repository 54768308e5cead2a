"""Several measures in one run: a folder of results for each, and their overall rating beside those."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TypeVar

import click

import jbayes as jb
from jbayes import report
from jbayes.cli import inputs
from jbayes.cli.console import console
from jbayes.cli.questions import Questions
from jbayes.files.folder import Folder
from jbayes.files.layout import Lacking
from jbayes.files.writing import plain
from jbayes.pavement import Network

Result = TypeVar("Result")

INDEX = "measures.json"
_EACH = ("value", "date", "worsens", "bands", "unit", "threshold")  # given once for all measures, or once for each
_FIRST_ONLY = {"prior": None, "experts": None, "catalogue": None, "budget": None, "target": None}
_BACKTEST_YEARS = 10


def split(given: SimpleNamespace, count: int | None = None) -> list[SimpleNamespace]:
    """The options of each measure."""
    count = count or len(given.value) or 1
    stated = {name: vars(given)[name] for name in _EACH if name in vars(given)}
    for name, values in stated.items():
        if len(values) not in (0, 1, count):
            raise click.UsageError(f"--{name} is given {len(values)} times. Give it once, or once for each --value.")
    if count > 1 and 0 < len(set(map(folder_name, given.value))) < count:
        raise click.UsageError("Each --value must name a different column.")
    if count > 1 and (vars(given).get("lowest"), vars(given).get("highest")) != (None, None):
        raise click.UsageError("--lowest and --highest are for one measure. Leave them out with several.")
    each = [
        {name: values[k % len(values)] if values else None for name, values in stated.items()} for k in range(count)
    ]
    return [SimpleNamespace(**vars(given) | own | (_FIRST_ONLY if k else {})) for k, own in enumerate(each)]


def folder_name(value: str) -> str:
    return re.sub(r"\W+", "-", value).strip("-").lower() or "measure"


def from_its_files(given: SimpleNamespace, value: str, read: Callable[[], Result]) -> Result:
    """Files that lack the measure's column are left to the other measures."""
    while True:
        try:
            return read()
        except Lacking as error:
            if value not in error.names or error.path not in given.files or len(given.files) <= given.fewest_files:
                raise
            given.files = [path for path in given.files if path != error.path]


def check_all_used(given: SimpleNamespace, each: Sequence[SimpleNamespace]) -> None:
    for path in set(given.files).difference(*(own.files for own in each)):
        raise ValueError(f"{path} has the column of none of the measures.")


def saved(folder: Path) -> list[str]:
    """The measures' folders, or none if the results are of one measure."""
    if not (folder / INDEX).is_file():
        return []
    return [folder_name(name) for name in json.loads((folder / INDEX).read_bytes())["measures"]]


def rating(networks: Sequence[Network], questions: Sequence[Questions]) -> jb.pavement.Rating:
    bands = {}
    for network, asked in zip(networks, questions, strict=True):
        if (own := asked.by_family(network.settings.worsens)) is None:
            raise click.UsageError("Several measures are rated together, so give each its --bands, with two limits.")
        bands[network] = own
    return jb.pavement.Rating(bands)


def publish(given: SimpleNamespace, out: Path, networks: Sequence[Network], questions: Sequence[Questions]) -> None:
    rated, asked, names = rating(networks, questions), questions[0], [network.settings.value for network in networks]
    with console(3) as shown:
        shown.step("Rating")
        tables = {
            "overall_outlook": rated.outlook(asked.years, start=given.start),
            "overall_chances": rated.chances(asked.years, start=given.start),
            "overall_life": rated.remaining_life(asked.horizon, start=given.start),
        }
        shown.step("Backtesting")
        try:
            tables |= {} if given.no_backtest else {"overall_backtest": rated.backtest(horizon=_BACKTEST_YEARS)}
        except ValueError as error:
            shown.say(f"The overall rating has no backtest. {error}")
        tables = {name: plain(table) for name, table in tables.items()}
        page = report.render_overall(tables, {name: folder_name(name) for name in names}, rated.correlation)
        index = json.dumps({"version": 1, "measures": names}, indent=1)
        texts = {"report.html": page, INDEX: index}
        writers = {name: lambda path, text=text: path.write_text(text, "utf-8") for name, text in texts.items()}
        shown.publish(Folder(out, "forecast", inputs.paths(given)), tables, asked.format, writers)
        shown.say(f"Open {out / 'report.html'} in a browser for the overall rating.")
