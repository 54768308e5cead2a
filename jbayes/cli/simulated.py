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


def write(sections: int, out: Path) -> list[str]:
    """Returns the arguments of `jbayes forecast`."""
    tables = jb.pavement.simulate(sections, seed=1)._asdict()
    writers = {f"{name}.csv": partial(write_table, plain(table)) for name, table in tables.items()}
    for remark in Folder(out, "example", []).publish(writers):
        click.echo(remark)
    surveys, treatments = (str(out / name) for name in writers)
    arguments = [surveys, "--treatments", treatments, *_OPTIONS.split(), "--out", str(out / "results")]
    click.echo(f"Simulated {sections:,} sections. Now running:\n\n  jbayes forecast {shlex.join(arguments)}\n")
    return arguments
