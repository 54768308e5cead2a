"""The folder of results that `forecast` and `update` leave."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc

from jbayes import report
from jbayes.cli import audit, doubts, inputs
from jbayes.cli.console import Console, counted
from jbayes.cli.questions import Questions
from jbayes.files.folder import Folder
from jbayes.files.records import DROPPED, FileRecords
from jbayes.files.writing import file_names, plain
from jbayes.pavement import Backtest, Network

NETWORK, QUESTIONS, _REPORT, _MAP = "network.jbayes", "options.json", "report.html", "sections.geojson"


def forecast_folder(path: Path, questions: Questions, given: SimpleNamespace) -> Folder:
    """It is checked before the work begins."""
    folder = Folder(path, "forecast", inputs.paths(given))
    folder.check([_REPORT, *file_names(["forecast"], questions.format)])
    return folder


def backtest_tables(scored: Backtest) -> dict[str, pa.Table]:
    tables = {"backtest": scored.scores, "backtest_by_year": scored.by_horizon, "backtest_passing": scored.passing}
    return {name: plain(table) for name, table in tables.items() if table is not None}


def publish(
    network: Network,
    read: Mapping[str, FileRecords],
    held: Mapping[str, int],
    questions: Questions,
    given: SimpleNamespace,
    folder: Folder,
    shown: Console,
    earlier: Network | None = None,
) -> None:
    """`earlier` is the network that this one updates."""
    roles = network.settings
    shown.step("Forecasting")
    tables = questions.answers(network, given.start)
    tables["audit"] = audit.of_network(plain(network.audit()), read, held)
    if earlier is not None:
        tables["changes"] = plain(network.changes(earlier))
    shown.warn(*doubts.conflicts(tables.get("expert_weights")))
    bands, limit = questions.limits(roles.worsens), questions.limit(roles.worsens)
    limits = [*([] if questions.threshold is None else [questions.threshold]), *(bands.limits if bands else ())]
    if bands and questions.threshold is None:
        limits.insert(0, bands.limits[-1])  # a warning names the first that is strange
    shown.warn(*doubts.scale(tables["readings"][roles.value].to_numpy(), roles.value, limits))
    shown.warn(*doubts.segments(tables["readings"], roles))
    shown.warn(
        *doubts.statuses(tables["sections"]), *doubts.unmatched(read.get("treatments"), tables["sections"], roles)
    )
    shown.step("Backtesting")
    cutoff, untested = None, "It was left out with --no-backtest."
    verdict = f"There was no backtest. {untested}"
    if not given.no_backtest:
        try:
            scored = network.backtest(threshold=limit)
        except ValueError as error:
            untested, verdict = str(error), f"There was no backtest. {error}"
        else:
            cutoff, tables, verdict = scored.cutoff, tables | backtest_tables(scored), scored.verdict
    brief = report.Brief(
        bands=bands,
        limit=limit,
        unit=questions.unit,
        horizon=questions.horizon,
        start=given.start,
        ending=questions.format,
        cutoff=cutoff,
        untested=untested,
        by_family=questions.by_family(roles.worsens),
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
    if roles.location:
        features = json.dumps(network.geojson(_for_a_map(tables, roles.section)), allow_nan=False)
        others[_MAP] = lambda path: path.write_text(features, "utf-8")
    shown.say("\n".join(_headlines(tables, brief, verdict)))
    if earlier is not None and given.is_in_place:
        last_year = report.year_of(pc.max(plain(earlier.readings())[roles.date]).as_py())
        shown.say(f"The earlier results are kept in {folder.keep_copy(f'until-{last_year}')}.")
    shown.publish(folder, tables, questions.format, others)
    shown.say(f"Open {folder.path / _REPORT} in a browser.")


def _for_a_map(tables: Mapping[str, pa.Table], keys: list[str]) -> pa.Table:
    """Each section, with its remaining life and its work in the plan."""
    found = tables["sections"]
    for name, prefix, columns in (
        ("remaining_life", "life", ["q05", "q50", "q95"]),
        ("plan_works", "plan", ["treatment", "years_ahead", "cost"]),
    ):
        if name in tables:
            own = tables[name].select(keys + columns).rename_columns(keys + [f"{prefix}_{x}" for x in columns])
            found = found.join(own, keys, use_threads=False)
    return found


def _headlines(tables: Mapping[str, pa.Table], brief: report.Brief, verdict: str) -> Iterator[str]:
    """What someone who never opens the report should still know."""
    yield f"Forecast {counted(len(tables['sections']), 'section')} from {counted(len(tables['readings']), 'visit')}."
    if dropped := tables["audit"]["action"].to_pylist().count(DROPPED):
        yield f"Left out {counted(dropped, 'row')}. The audit table says why."
    if found := tables["repairs"]["source"].to_pylist().count("found"):
        yield f"Found {counted(found, 'unrecorded repair')}, where the readings improved and stayed so."
    yield verdict
    if "changes" in tables:
        for cause, count in Counter(tables["changes"]["cause"].to_pylist()).most_common():
            yield f"Changed in {counted(count, 'section')}: {cause}."
    if "plan_works" in tables:
        end, budget = tables["plan_outlook"].to_pylist()[-1], pc.max(tables["plan_spending"]["budget"]).as_py()
        yield (
            f"Planned {counted(len(tables['plan_works']), 'work')} for up to {budget:,.0f} a year. After "
            f"{counted(end['years_ahead'], 'year')}, {end['share']:.1%} is {end['band']}, against "
            f"{end['do_nothing_share']:.1%} with none."
        )
    if not brief.bands:
        life = "remaining life, " * (brief.limit is None)
        yield f"For tables of {life}the outlook and the semi-Markov model, add --bands."
