"""`update`: add new files to a saved network."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pyarrow as pa

import jbayes as jb
from jbayes.cli import doubts, inputs, measures, results
from jbayes.cli.console import Console, console
from jbayes.cli.questions import Questions
from jbayes.files.folder import Folder
from jbayes.files.records import FileRecords
from jbayes.files.writing import plain
from jbayes.pavement import Network


def update(given: SimpleNamespace) -> None:
    """With no files, it answers new questions of the same network. Nothing is written until every measure is fitted."""
    names, out = measures.saved(given.results), given.out or given.results
    each = measures.split(given, len(names) or 1)
    for own, name in zip(each, names, strict=False):
        own.results, own.out = given.results / name, out / name
    with ExitStack() as locks:
        networks, questions, writers = zip(*(_refit(own, locks, bool(names)) for own in each), strict=True)
        measures.check_all_used(given, each)
        for write in writers:
            write()
        if names:
            if out.resolve() == given.results.resolve() and (given.files or given.treatments):
                Folder(out, "forecast", []).keep_copy("earlier")
            measures.publish(given, out, networks, questions)


def _refit(
    given: SimpleNamespace, locks: ExitStack, is_one_of_several: bool
) -> tuple[Network, Questions, Callable[[], None]]:
    """One measure's new network, what is asked of it, and what writes its results."""
    saved = given.results / results.NETWORK if given.results.is_dir() else given.results
    if not saved.exists():
        raise ValueError(f"{given.results} has no {results.NETWORK}. Give the folder that jbayes forecast wrote.")
    earlier = saved.with_name(results.QUESTIONS)
    questions = Questions.load(earlier) if saved.name == results.NETWORK and earlier.exists() else Questions()
    questions = questions.overruled(given)
    folder = results.forecast_folder(given.out or saved.parent, questions, given)
    given.is_in_place = folder.path.resolve() == saved.parent.resolve()
    if given.is_in_place:  # two updates that both started from the same network would each lose the other's rows
        locks.enter_context(folder.lock)
    with console(2) as shown:
        network = before = jb.pavement.load(saved)
        questions.limits(network.settings.worsens)
        given.fewest_files = 0 if is_one_of_several else len(given.files)
        reading = partial(_read_more, given, network, plain(network.readings()), shown)
        read = measures.from_its_files(given, given.value or network.settings.value, reading)
        if read:
            shown.step("Fitting")
            tables = (read[name].table if name in read else None for name in ("surveys", "treatments"))
            network = network.update(*tables, distinct_sections=given.distinct_sections, backtest=not given.no_backtest)
            shown.warn(*doubts.misreadings(plain(network.audit()), network.settings))

    def write() -> None:
        with console(3, shown.warnings) as writing:
            results.publish(
                network, read, before.input_rows, questions, given, folder, writing, before if read else None
            )

    return network, questions, write


def _read_more(given: SimpleNamespace, network: Network, readings: pa.Table, shown: Console) -> dict[str, FileRecords]:
    before, sections, read = network.settings, plain(network.sections()), dict[str, FileRecords]()
    if not given.files and not given.treatments:
        return read
    renamed = {role: name for role in ("date", "value", "treatment_date") if (name := vars(given)[role])}
    roles = replace(before, **renamed)
    if before.date_format:
        given.date_format = [*given.date_format, ("*", before.date_format)]
    known = inputs.spellings([sections], roles.section)
    if given.files:
        families = {roles.family: sections["family"].unique().to_pylist()} if roles.family else {}
        dated = bool(given.date) or pa.types.is_date(readings[before.date].type)
        earlier = None if dated else readings.rename_columns({before.value: roles.value})
        read["surveys"] = inputs.surveys(given, roles, dated, families | known, earlier)
        known = inputs.spellings([sections, read["surveys"].table], roles.section)
    if given.treatments:
        read["treatments"] = inputs.treatments(given, roles, known, read.get("surveys"))
    for name, records in read.items():
        shown.account(records)
        own = ("date", "value") if name == "surveys" else ("treatment_date",)
        table = records.table.rename_columns({getattr(roles, role): getattr(before, role) for role in own})
        try:  # a network that was saved from Python may have numbers for ids
            schema = [sections.field(x.name) if x.name in roles.section else x for x in table.schema]
            records.table = table.cast(pa.schema(schema))
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"The saved network has numbers for {' and '.join(roles.section)}, and {', '.join(records.files)} "
                f"has other ids ({error}). Fit it again with its ids as text."
            ) from None
    if given.files:
        shown.warn(*doubts.overlap(read["surveys"].table, readings, before))
        if not given.distinct_sections:
            doubts.check_ids([readings, read["surveys"].table], before, several_files=True)
    return read
