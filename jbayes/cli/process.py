"""The life of one run: its settings, its signals, and the one line in which it fails."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click
import platformdirs

from jbayes.cli.commands import jbayes

_CACHE_BYTES = 2**29


def start() -> NoReturn:
    """The entry point. What it sets holds for the whole process, so Python callers use `run`."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are cleared away, as after Ctrl-C
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with suppress(OSError):  # with nowhere to keep compiled programs, a run is only slower
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = platformdirs.user_cache_dir("jbayes", False, ensure_exists=True)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    gc.set_threshold(100_000)  # by default, a quarter of the time of importing JAX goes on collecting nothing
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        return jbayes.main(list(arguments), "jbayes", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return error.exit_code
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except click.Abort:
        return _fail("Interrupted. Earlier results are as they were.", 130)
    except Exception as error:
        if os.environ.get("JBAYES_TRACEBACK"):
            raise
        if isinstance(error, OSError) and error.strerror:
            return _fail(f"{error.strerror}{f': {error.filename}' if error.filename else ''}.")
        if isinstance(error, ValueError | TypeError | OSError):
            return _fail(str(error))
        if isinstance(error, MemoryError):
            return _fail("There is not enough memory. Run a part of the network at a time.")
        return _fail(f"{type(error).__name__}: {error}. This is a fault in jbayes; JBAYES_TRACEBACK=1 shows where.")


def _fail(message: str, status: int = 1) -> int:
    click.echo("Error: " + " ".join(message.split()), err=True)
    return status
