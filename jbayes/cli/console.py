"""What a command shows while it works."""

import textwrap
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
import pyarrow as pa
from tqdm import tqdm

from jbayes import FitWarning
from jbayes.cli import cache
from jbayes.files.folder import Folder
from jbayes.files.records import FileRecords
from jbayes.files.writing import file_names, write

_LISTED_ROWS = 5


class Console:
    """A bar in a terminal, and the lines that are printed above it."""

    def __init__(self, bar: tqdm, warned: Sequence[str]) -> None:
        self._bar = bar
        self.warnings = list(warned)

    def step(self, name: str) -> None:
        self._bar.update()
        self._bar.set_description_str(name)

    def say(self, line: str, err: bool = False) -> None:
        with tqdm.external_write_mode():
            click.echo(line, err=err)

    def warn(self, *lines: object) -> None:
        for line in map(str, lines):
            if line not in self.warnings:
                self.warnings.append(line)
                self.say(f"Warning: {line}", err=True)

    def account(self, records: FileRecords) -> None:
        """How files were understood, and the first of their rows that could not be."""
        for name, rows in records.files.items():
            self.say(f"Read {counted(rows, 'row')} from {name}.")
        for note in records.notes:
            self.say(note)
        self.warn(*records.warnings)
        for file, row, action, reason, _, cell in records.problems[:_LISTED_ROWS]:
            self.say(f"{file}, row {row}: {reason}{f' ({cell!r})' if cell else ''}: {action}.")
        if len(records.problems) > _LISTED_ROWS:
            self.say(f"The audit table lists these and {len(records.problems) - _LISTED_ROWS:,} more.")

    def show(self, table: pa.Table) -> None:
        rows = [table.column_names, *(map(_cell, row.values()) for row in table.to_pylist())]
        columns = [[cell.ljust(max(map(len, own))) for cell in own] for own in zip(*rows, strict=True)]
        self.say("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))

    def publish(
        self,
        folder: Folder,
        tables: Mapping[str, pa.Table],
        ending: str | None,
        others: Mapping[str, Callable[[Path], None]] | None = None,
    ) -> None:
        self.step("Writing")
        writers = dict(zip(file_names(tables, ending), (partial(write, x) for x in tables.values()), strict=True))
        self.warn(*folder.publish(writers | dict(others or {})))
        self.say(
            textwrap.fill(
                f"Wrote to {folder.path}: {', '.join([*writers, *(others or ())])}.", 100, subsequent_indent="  "
            )
        )


@contextmanager
def console(steps: int, warned: Sequence[str] = ()) -> Iterator[Console]:
    """`warned` has the warnings that earlier steps of the same job have shown."""
    bar = tqdm(desc="Reading", total=steps, disable=None, leave=False, bar_format="{desc:<12}|{bar:30}| {elapsed}")
    with bar, warnings.catch_warnings():
        shown, began = Console(bar, warned), time.time()

        def show(message: Warning | str, *_: object, **__: object) -> None:
            if not cache.mend(str(message), began):
                shown.warn(str(message).replace("diagnostics()", "diagnostics"))

        warnings.filterwarnings("always", "Error (reading|writing) persistent compilation cache")
        warnings.simplefilter("always", FitWarning)
        warnings.showwarning = show
        yield shown


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
