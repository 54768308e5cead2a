"""`forecast` and `backtest`: fit a road network to its files."""

from functools import partial
from types import SimpleNamespace

import click
import pyarrow as pa

import jbayes as jb
from jbayes import report
from jbayes.cli import audit, beliefs, doubts, inputs, measures, results
from jbayes.cli.console import Console, console
from jbayes.cli.questions import Questions
from jbayes.files.folder import Folder
from jbayes.files.records import FileRecords
from jbayes.files.writing import file_names, plain
from jbayes.pavement import Network
from jbayes.tables.date_spellings import AGE


def forecast(given: SimpleNamespace) -> None:
    each = measures.split(given)
    questions = [Questions().overruled(own) for own in each]
    places = [given.out / measures.folder_name(own.value) for own in each] if len(each) > 1 else [given.out]
    folders = [results.forecast_folder(place, questions[0], given) for place in places]
    _check_bands(each, questions)
    fitted = _fit_each(given, each, [asked.treatments for asked in questions], backtest=not given.no_backtest)
    for (network, read, earlier), asked, own, folder in zip(fitted, questions, each, folders, strict=True):
        with console(3, earlier) as shown:
            results.publish(network, read, {}, asked, own, folder, shown)
    if len(each) > 1:
        measures.publish(given, given.out, [network for network, *_ in fitted], questions)


def _check_bands(each: list[SimpleNamespace], questions: list[Questions]) -> None:
    for own, asked in zip(each, questions, strict=True):
        bands = asked.limits(own.worsens)
        if len(each) > 1 and (bands is None or len(bands.limits) != 2):
            raise click.UsageError("Several measures are rated together, so give each its --bands, with two limits.")


def _fit_each(
    given: SimpleNamespace, each: list[SimpleNamespace], catalogues: list[list[jb.pavement.Treatment]], backtest: bool
) -> list[tuple[Network, dict[str, FileRecords], list[str]]]:
    """Each measure's network, what was read for it, and the warnings. Every file is read before any is fitted."""
    read, found = [], []
    for own in each:
        own.fewest_files = 1 if len(each) > 1 else len(own.files)
        with console(1) as shown:
            read.append((measures.from_its_files(own, own.value, partial(_read, own, shown)), shown.warnings))
    measures.check_all_used(given, each)
    for own, catalogue, (records, earlier) in zip(each, catalogues, read, strict=True):
        with console(2, earlier) as shown:
            shown.step("Fitting")
            tables = {name: x.table for name, x in records.items()}
            network = jb.pavement.fit(**tables, **vars(roles := _roles(own)), catalogue=catalogue, backtest=backtest)
            shown.warn(*doubts.misreadings(plain(network.audit()), roles))
        found.append((network, records, shown.warnings))
    return found


def backtest(given: SimpleNamespace) -> None:
    if len(each := measures.split(given)) > 1:
        raise click.UsageError("backtest takes one --value. For several, forecast tests their overall rating.")
    folder = Folder(given.out, "backtest", inputs.paths(given))
    folder.check(file_names(["backtest"], given.format))
    [(network, read, earlier)] = _fit_each(given, each, [[]], backtest=False)
    with console(3, earlier) as shown:
        shown.step("Backtesting")
        whole_year = (
            pa.types.is_date(read["surveys"].table[network.settings.date].type) and (given.cutoff or "").isdigit()
        )
        cutoff = f"{given.cutoff}-12-31" if whole_year else given.cutoff
        scored = network.backtest(cutoff, given.years, threshold=each[0].threshold)
        shown.say(f"\nForecasts from the surveys up to {report.moment(scored.cutoff)}:\n")
        shown.show(plain(scored.scores))
        shown.say("\nLower pinball and mae are better. cover50 and cover90 should be near 0.5 and 0.9.")
        shown.say(scored.verdict)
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
        **{
            name: vars(given)[name]
            for name in ("value", "worsens", "family", "length", "lanes", "built", "curve", "pool_experts")
        },
        keep=list(given.keep),
        location=list(given.location),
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
        prior=given.prior and beliefs.prior(given.prior, given.worsens, given.curve),
    )


def _read(given: SimpleNamespace, shown: Console) -> dict[str, FileRecords]:
    """By the names of the arguments of `pavement.fit`."""
    roles = _roles(given)
    surveys = inputs.surveys(given, roles, dated=bool(given.date))
    if not (given.date or given.year) and len(surveys.table[roles.date].unique()) == 1:
        raise click.UsageError("Name the column of dates or years with --date, or give the files of several years.")
    read = {"surveys": surveys}
    if given.treatments:
        read["treatments"] = inputs.treatments(given, roles, inputs.spellings([surveys.table], roles.section), surveys)
        read["treatments"].warnings += doubts.types(read["treatments"].table, roles)
    if given.experts:
        read["experts"] = inputs.experts(given, roles, surveys)
    surveys.warnings += doubts.direction(surveys.table, roles)
    for records in read.values():
        shown.account(records)
    doubts.check_ids([surveys.table], roles, len(surveys.files) > 1)
    return read
