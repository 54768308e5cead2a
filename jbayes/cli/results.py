"""The folder of results that `forecast` and `update` leave."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from jbayes import report
from jbayes.cli import audit, doubts, inputs
from jbayes.cli.console import Console, counted
from jbayes.cli.questions import Questions
from jbayes.files.folder import Folder
from jbayes.files.records import DROPPED, Records
from jbayes.files.writing import file_names, plain

NETWORK, QUESTIONS, _REPORT = "network.jbayes", "options.json", "report.html"


def forecast_folder(path: Path, questions: Questions, given: SimpleNamespace) -> Folder:
    """It is checked before the work begins."""
    folder = Folder(path, "forecast", inputs.paths(given))
    folder.check([_REPORT, *file_names(["forecast"], questions.format)])
    return folder


def backtest_tables(scored: Any) -> dict[str, pa.Table]:
    return {"backtest": plain(scored.scores), "backtest_by_year": plain(scored.by_horizon)}


def publish(
    network: Any,
    read: Mapping[str, Records],
    held: Mapping[str, int],
    questions: Questions,
    given: SimpleNamespace,
    folder: Folder,
    shown: Console,
) -> None:
    roles = network.settings
    shown.step("Forecasting")
    tables = questions.answers(network, given.start)
    tables["audit"] = audit.of_network(plain(network.audit()), read, held)
    bands, limit = questions.limits(roles.worsens), questions.limit(roles.worsens)
    limits = [*([] if limit is None else [limit]), *(bands.limits if bands else ())]
    shown.warn(*doubts.scale(tables["readings"][roles.value].to_numpy(), roles.value, limits))
    shown.warn(*doubts.segments(tables["readings"], roles))
    shown.warn(
        *doubts.statuses(tables["sections"]), *doubts.unmatched(read.get("treatments"), tables["sections"], roles)
    )
    shown.step("Backtesting")
    cutoff, untested = None, "It was left out with --no-backtest."
    if not given.no_backtest:
        try:
            scored = network.backtest()
        except ValueError as error:
            untested = str(error)
        else:
            cutoff, tables = scored.cutoff, tables | backtest_tables(scored)
    brief = report.Brief(
        bands=bands,
        limit=limit,
        unit=questions.unit,
        horizon=questions.horizon,
        start=given.start,
        ending=questions.format,
        cutoff=cutoff,
        untested=untested,
        files={name: rows for records in read.values() for name, rows in records.files.items()},
        notes=[note for records in read.values() for note in records.notes],
        warnings=list(shown.warnings),
    )
    page = report.render(network, tables, brief)
    others = {
        NETWORK: network.save,
        QUESTIONS: questions.save,
        _REPORT: lambda path: path.write_text(page, "utf-8"),
    }
    shown.say("\n".join(_headlines(tables, brief)))
    shown.publish(folder, tables, questions.format, others)
    shown.say(f"Open {folder.path / _REPORT} in a browser.")


def _headlines(tables: Mapping[str, pa.Table], brief: report.Brief) -> Iterator[str]:
    """What someone who never opens the report should still know."""
    yield f"Forecast {counted(len(tables['sections']), 'section')} from {counted(len(tables['readings']), 'visit')}."
    if dropped := tables["audit"]["action"].to_pylist().count(DROPPED):
        yield f"Left out {counted(dropped, 'row')}. The audit table says why."
    if found := tables["repairs"]["source"].to_pylist().count("found"):
        yield f"Found {counted(found, 'unrecorded repair')}, where the readings improved and stayed so."
    if brief.cutoff is not None:
        ours = tables["backtest"].to_pylist()[0]
        yield (
            f"Backtested at {report.moment(brief.cutoff)}, the 90% ranges held {ours['cover90']:.0%} "
            f"of {counted(ours['visits'], 'later reading')}."
        )
    if not brief.bands:
        life = "remaining life, " * (brief.limit is None)
        yield f"For tables of {life}the outlook and the semi-Markov model, add --bands."
