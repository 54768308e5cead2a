"""`forecast` and `backtest`: fit a road network to its files."""

from types import SimpleNamespace
from typing import Any

import click
import pyarrow as pa

import jbayes as jb
from jbayes import report
from jbayes.cli import audit, beliefs, doubts, inputs, results
from jbayes.cli.console import Console, console
from jbayes.cli.questions import Questions
from jbayes.files.folder import Folder
from jbayes.files.records import Records
from jbayes.files.writing import file_names, plain
from jbayes.tables.date_spellings import AGE


def forecast(given: SimpleNamespace) -> None:
    questions = Questions().overruled(given)
    folder = results.forecast_folder(given.out, questions, given)
    questions.limits(given.worsens)
    with console(5) as shown:
        network, read = _fit(given, shown)
        results.publish(network, read, {}, questions, given, folder, shown)


def backtest(given: SimpleNamespace) -> None:
    folder = Folder(given.out, "backtest", inputs.paths(given))
    folder.check(file_names(["backtest"], given.format))
    with console(4) as shown:
        network, read = _fit(given, shown)
        shown.step("Backtesting")
        whole_year = (
            pa.types.is_date(read["surveys"].table[network.settings.date].type) and (given.cutoff or "").isdigit()
        )
        scored = network.backtest(f"{given.cutoff}-12-31" if whole_year else given.cutoff, given.years)
        shown.say(f"\nForecasts from the surveys up to {report.moment(scored.cutoff)}:\n")
        shown.show(plain(scored.scores))
        shown.say("\nLower pinball and mae are better. cover50 and cover90 should be near 0.5 and 0.9.")
        tables = results.backtest_tables(scored) | {"backtest_forecasts": plain(scored.forecasts)}
        shown.publish(folder, tables | {"audit": audit.of_network(plain(network.audit()), read, {})}, given.format)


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
    chainage = [*filter(None, [given.start_distance, given.end_distance])]
    route = [name for name in dict.fromkeys(given.section) if name not in chainage]
    if chainage and (len(set(chainage)) < 2 or not route):
        raise click.UsageError("Give both --from and --to, and the route as --section.")
    date = given.date or "year"
    return SimpleNamespace(
        **{name: vars(given)[name] for name in ("value", "worsens", "family", "length", "built", "curve")},
        section=route + chainage,
        chainage=chainage or None,
        distinct_sections=given.distinct_sections,
        find_errors=not given.no_find_errors,
        date_format=AGE if any(form == AGE for _, form in given.date_format) else None,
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
    if not (given.date or given.year) and len(surveys.table[roles.date].unique()) == 1:
        raise click.UsageError("Name the column of dates or years with --date, or give the files of several years.")
    read = {"surveys": surveys}
    if given.treatments:
        read["treatments"] = inputs.treatments(given, roles, inputs.spellings([surveys.table], roles.section), surveys)
        read["treatments"].warnings += doubts.types(read["treatments"].table, roles)
    surveys.warnings += doubts.direction(surveys.table, roles)
    for records in read.values():
        shown.account(records)
    doubts.check_ids([surveys.table], roles, len(surveys.files) > 1)
    shown.step("Fitting")
    works = read["treatments"].table if given.treatments else None
    network = jb.pavement.fit(surveys.table, treatments=works, **vars(roles))
    shown.warn(*doubts.misreadings(plain(network.audit()), roles))
    return network, read
