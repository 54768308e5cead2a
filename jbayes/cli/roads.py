"""`forecast`, `update` and `backtest`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import pyarrow as pa

import jbayes as jb
from jbayes import report
from jbayes.cli import audit, beliefs, doubts, inputs
from jbayes.cli.questions import Questions
from jbayes.cli.results import Console, console, counted, file_names, plain
from jbayes.files.folder import Folder
from jbayes.files.records import Records

_NETWORK, _QUESTIONS, _REPORT = "network.jbayes", "options.json", "report.html"


def forecast(given: SimpleNamespace) -> None:
    questions = Questions().overruled(given)
    folder = _folder(given.out, "forecast", given)
    folder.check([_REPORT, *file_names(["forecast"], questions.format)])
    questions.limits(given.worsens)
    with console(5) as shown:
        network, read = _fit(given, shown)
        _answer(network, read, {}, questions, given, folder, shown)


def backtest(given: SimpleNamespace) -> None:
    folder = _folder(given.out, "backtest", given)
    folder.check(file_names(["backtest"], given.format))
    with console(4) as shown:
        network, read = _fit(given, shown)
        shown.step("Backtesting")
        whole_year = _is_dated(read["surveys"].table, network) and (given.cutoff or "").isdigit()
        scored = network.backtest(f"{given.cutoff}-12-31" if whole_year else given.cutoff, given.years)
        shown.say(f"\nForecasts from the surveys up to {report.moment(scored.cutoff)}:\n")
        shown.show(plain(scored.scores))
        shown.say("\nLower pinball and mae are better. cover50 and cover90 should be near 0.5 and 0.9.")
        tables = _backtest_tables(scored) | {"backtest_forecasts": plain(scored.forecasts)}
        shown.publish(folder, tables | {"audit": audit.of_network(plain(network.audit()), read, {})}, given.format)


def update(given: SimpleNamespace) -> None:
    if not given.files and not given.treatments:
        raise click.UsageError("Give the new surveys after the folder of results, or new --treatments.")
    saved = given.results / _NETWORK if given.results.is_dir() else given.results
    if not saved.exists():
        raise ValueError(f"{given.results} has no {_NETWORK}. Give the folder that jbayes forecast wrote.")
    earlier = saved.with_name(_QUESTIONS)
    questions = (Questions.load(earlier) if saved.name == _NETWORK and earlier.exists() else Questions()).overruled(
        given
    )
    folder = _folder(given.out or saved.parent, "forecast", given)
    folder.check([_REPORT, *file_names(["forecast"], questions.format)])
    with console(5) as shown:
        network = jb.pavement.load(saved)
        questions.limits(network.settings.worsens)
        readings = plain(network.readings())
        read = _read_more(given, network, readings, shown)
        held = audit.rows_held(plain(network.audit()), readings, plain(network.repairs()))
        shown.step("Fitting")
        network = network.update(*(read[name].table if name in read else None for name in ("surveys", "treatments")))
        _answer(network, read, held, questions, given, folder, shown)


def _folder(path: Path, command: str, given: SimpleNamespace) -> Folder:
    return Folder(path, command, [*given.files, *given.treatments, *filter(None, [vars(given).get("prior")])])


def _roles(given: SimpleNamespace) -> SimpleNamespace:
    """The arguments of `pavement.fit`, less the tables."""
    if not given.treatments and (given.treatment_date or given.treatment_type or given.restoring):
        raise click.UsageError("--treatment-date, --treatment-type and --restoring need a file of --treatments.")
    if bool(given.treatment_type) != bool(given.restoring):
        raise click.UsageError(
            "Give both --treatment-type and the --restoring types, or neither if every treatment restores this measure."
        )
    if None not in (given.lowest, given.highest) and given.lowest >= given.highest:
        raise click.UsageError("--lowest must be under --highest.")
    date = given.date or "year"
    return SimpleNamespace(
        **{name: vars(given)[name] for name in ("value", "worsens", "family", "length", "built", "curve")},
        section=list(dict.fromkeys(given.section)),
        date=date,
        covariates=list(given.covariate),
        treatment_date=given.treatment_date or date,
        treatment_type=given.treatment_type,
        restoring=given.restoring or None,
        find_repairs=not given.no_find_repairs,
        bounds=(given.lowest, given.highest),
        prior=given.prior and beliefs.ranges(given.prior),
    )


def _fit(given: SimpleNamespace, shown: Console) -> tuple[Any, dict[str, Records]]:
    roles = _roles(given)
    surveys = inputs.surveys(given, roles, dated=bool(given.date))
    if not given.date and len(surveys.table[roles.date].unique()) == 1:
        raise click.UsageError("Name the column of dates or years with --date, or give the files of several years.")
    read = {"surveys": surveys}
    if given.treatments:
        read["treatments"] = inputs.treatments(given, roles, inputs.spellings([surveys.table], roles.section))
        read["treatments"].warnings += doubts.types(read["treatments"].table, roles)
    surveys.warnings += doubts.direction(surveys.table, roles)
    for records in read.values():
        shown.account(records)
    shown.step("Fitting")
    works = read["treatments"].table if given.treatments else None
    return jb.pavement.fit(surveys.table, treatments=works, **vars(roles)), read


def _is_dated(table: pa.Table, network: Any) -> bool:
    return pa.types.is_date(table[network.settings.date].type)


def _read_more(given: SimpleNamespace, network: Any, readings: pa.Table, shown: Console) -> dict[str, Records]:
    before, sections, read = network.settings, plain(network.sections()), {}
    renamed = {role: name for role in ("date", "value", "treatment_date") if (name := vars(given)[role])}
    roles = replace(before, **renamed)
    known = inputs.spellings([sections], roles.section)
    if given.files:
        families = {roles.family: sections["family"].unique().to_pylist()}
        read["surveys"] = inputs.surveys(
            given, roles, bool(given.date) or _is_dated(readings, network), families | known
        )
        known = inputs.spellings([sections, read["surveys"].table], roles.section)
    if given.treatments:
        read["treatments"] = inputs.treatments(given, roles, known)
    for name, records in read.items():
        shown.account(records)
        own = ("date", "value") if name == "surveys" else ("treatment_date",)
        table = records.table.rename_columns({getattr(roles, role): getattr(before, role) for role in own})
        # A network that was saved from Python may have numbers for ids.
        records.table = table.cast(
            pa.schema([sections.field(x.name) if x.name in roles.section else x for x in table.schema])
        )
    if given.files:
        shown.warn(*doubts.overlap(read["surveys"].table, readings, before))
    return read


def _backtest_tables(scored: Any) -> dict[str, pa.Table]:
    return {"backtest": plain(scored.scores), "backtest_by_year": plain(scored.by_horizon)}


def _answer(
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
            cutoff, tables = scored.cutoff, tables | _backtest_tables(scored)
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
        _NETWORK: network.save,
        _QUESTIONS: questions.save,
        _REPORT: lambda path: path.write_text(page, "utf-8"),
    }
    shown.say(f"Forecast {counted(len(network), 'section')} from {counted(len(tables['readings']), 'visit')}.")
    shown.publish(folder, tables, questions.format, others)
    shown.say(f"Open {folder.path / _REPORT} in a browser.")
