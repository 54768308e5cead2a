"""The command line. Only the commands and their options are imported before a command runs, so that help is instant."""

from jbayes.cli.process import run, start

__all__ = ["run", "start"]
