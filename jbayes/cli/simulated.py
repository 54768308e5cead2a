"""The example network's files, and the command that forecasts them."""

import shlex
from functools import partial
from pathlib import Path

import click

import jbayes as jb
from jbayes.files.folder import Folder
from jbayes.files.writing import plain
from jbayes.files.writing import write as write_table

_OPTIONS = (
    "--section section --date date --value IRI --worsens up --family family --length length "
    "--treatment-type type --restoring overlay --bands iri --unit m/km"
)
_BUDGET = 6000  # a year, for each section
_CATALOGUE = """# Costs are for a kilometre. What an overlay does is learned from the network's own.
[overlay]
cost = 100_000

[microsurfacing]
cost = 35_000
between = [1.2, 2.2]  # the roughness at which it may be used
restores = 0.35       # of the way back to a new road
ageing = 1.2          # times as fast as after an overlay
"""


def write(sections: int, out: Path) -> list[str]:
    """Returns the arguments of `jbayes forecast`."""
    tables = jb.pavement.simulate(sections, seed=1)._asdict()
    writers = {f"{name}.csv": partial(write_table, plain(table)) for name, table in tables.items()}
    catalogue = {"costs.toml": lambda path: path.write_text(_CATALOGUE, "utf-8")}
    for remark in Folder(out, "example", []).publish(writers | catalogue):
        click.echo(remark)
    surveys, treatments = (str(out / name) for name in writers)
    arguments = [
        surveys,
        "--treatments",
        treatments,
        *_OPTIONS.split(),
        "--catalogue",
        str(out / "costs.toml"),
        "--budget",
        str(_BUDGET * sections),
        "--out",
        str(out / "results"),
    ]
    click.echo(f"Simulated {sections:,} sections. Now running:\n\n  jbayes forecast {shlex.join(arguments)}\n")
    return arguments
