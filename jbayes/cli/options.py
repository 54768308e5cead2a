"""Options that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from jbayes.cli.parameters import (
    FILE,
    YEARS,
    DateFormat,
    ForFiles,
    Moment,
    NumberOption,
    encoding,
    expanded,
    pavements,
    renames,
    types,
)

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def column(flag: str, help: str, *name: str, **settings: Any) -> Decorator:
    return click.option(flag, *name, metavar="COLUMN", help=help, **settings)


def out(default: str | None, shown: str | bool = True) -> Decorator:
    return together(
        click.option(
            "--out",
            type=click.Path(path_type=Path),
            metavar="FOLDER",
            default=default,
            show_default=shown,
            help="Where to write.",
        ),
        click.option(
            "--format", type=click.Choice(["csv", "xlsx", "parquet"], False), help="Of the tables.  [default: csv]"
        ),
    )


files = click.argument("files", nargs=-1, required=True, callback=expanded)
optional_files = click.argument("files", nargs=-1, callback=expanded)

distinct_sections = click.option(
    "--distinct-sections", is_flag=True, help="The ids are different roads, though few were surveyed twice."
)

prior = click.option("--prior", type=FILE, help="A TOML file of what an expert expects.")

treatments = together(
    click.option(
        "--treatments",
        metavar="FILE",
        multiple=True,
        callback=expanded,
        help="A table of sections and dates, a row a treatment.",
    ),
    click.option("--treatment-sheet", metavar="NAME", multiple=True, help="Its sheet, if several have its columns."),
)

conventions = together(
    click.option("--day-first", is_flag=True, help="01/02/2020 is 1 February."),
    click.option("--month-first", is_flag=True, help="01/02/2020 is 2 January."),
    click.option("--year-first", is_flag=True, help="20/02/01 is 1 February 2020."),
    click.option(
        "--date-format",
        type=ForFiles(DateFormat()),
        metavar="[FILE=]FORMAT",
        multiple=True,
        help="Such as DD/MM/YYYY, %m/%y or age, where dates are unclear. May be repeated.",
    ),
    click.option(
        "--year",
        type=ForFiles(click.IntRange(1901, 2499)),
        metavar="[FILE=]YEAR",
        multiple=True,
        help="Of a file that has no dates. May be repeated.",
    ),
    click.option(
        "--rename",
        metavar="OTHER=COLUMN",
        multiple=True,
        callback=renames,
        help="A column has this other name in some files. May be repeated.",
    ),
    click.option("--decimal", type=click.Choice(["point", "comma"]), help="The mark in 1,234 or 1.234, if in doubt."),
    click.option("--sheet", metavar="NAME", multiple=True, help="A workbook's sheet to read. May be repeated."),
    click.option("--encoding", metavar="NAME", callback=encoding, help="Of text that is not Unicode or Western."),
    click.option(
        "--missing", type=NumberOption(), multiple=True, help="A number that stands for none. May be repeated."
    ),
)

network = together(
    column("--section", "Names a section. Repeat it for a key of several columns.", multiple=True, required=True),
    column("--from", "With --to, distances along the route that --section names.", "start_distance"),
    column("--to", "Surveys whose limits shift are then laid on common segments.", "end_distance"),
    distinct_sections,
    column("--date", "Dates, years or ages. Leave it out for one column, sheet or file a year.", multiple=True),
    column(
        "--value",
        "The readings, in any unit. Repeat it for several measures, and so the options that differ.",
        required=True,
        multiple=True,
    ),
    click.option(
        "--worsens",
        type=click.Choice(["up", "down"], False),
        required=True,
        multiple=True,
        help="up for IRI, down for PCI.",
    ),
    column("--family", "Groups that age alike, such as the pavement type."),
    column("--length", "The sections' lengths, by which shares are weighted."),
    column("--lanes", "Their numbers of lanes, by which lengths are multiplied."),
    column("--keep", "One to carry through to every table, such as the district. May be repeated.", multiple=True),
    column(
        "--location", "For a map: WKT; or, repeated, longitude and latitude, of a point or of both ends.", multiple=True
    ),
    column("--built", "Construction dates."),
    column("--covariate", "A number that the rate depends on, such as traffic. May be repeated.", multiple=True),
    treatments,
    column("--treatment-date", "The treatments' dates, if not named as --date is."),
    column("--treatment-type", "The treatments' types."),
    click.option(
        "--restoring", metavar="TYPE,...", multiple=True, callback=types, help="The types that restore this measure."
    ),
    click.option("--no-find-repairs", is_flag=True, help="Do not take a large, lasting improvement for a repair."),
    click.option("--no-find-errors", is_flag=True, help="Keep zeros among good readings, and readings off the scale."),
    click.option("--lowest", type=NumberOption(), help="The measure's lowest possible value."),
    click.option("--highest", type=NumberOption(), help="The measure's highest possible value."),
    click.option(
        "--curve",
        type=click.Choice(["linear", "exponential", "power", "sigmoid"], False),
        help="A named curve, in place of the default model.",
    ),
    prior,
    click.option("--experts", type=FILE, help="A table of the values that experts predict, by age and expert."),
    click.option(
        "--pool-experts",
        type=click.Choice(["mixture", "group"], False),
        default="mixture",
        help="Keep several experts apart, or make them one prior.  [default: mixture]",
    ),
)

questions = together(
    click.option("--threshold", type=NumberOption(), multiple=True, help="The value at which a section's life ends."),
    click.option(
        "--bands",
        metavar="LIMITS|NAME",
        multiple=True,
        help="Adds the outlook and the semi-Markov model. The limits of Good, Fair and Poor, such as 70,55. Or, with "
        "--unit, a US federal measure: iri, rutting, faulting, cracking-asphalt, cracking-jointed, "
        "cracking-continuous or psr.",
    ),
    click.option(
        "--pavement",
        "pavements",
        metavar="FAMILY=TYPE",
        multiple=True,
        callback=pavements,
        help="A family is asphalt, jointed or continuous, which chooses its federal measures. May be repeated.",
    ),
    click.option("--unit", multiple=True, help="Of the readings, such as m/km or in/mi. Nothing is converted."),
    click.option("--years", type=YEARS, metavar="N", help="How many years to forecast.  [default: 10]"),
    click.option(
        "--horizon",
        type=YEARS,
        metavar="N",
        help="The years that remaining lives and the semi-Markov model reach.  [default: 30]",
    ),
    click.option("--start", type=Moment(), help="Count from this year or date, not from each section's last survey."),
    click.option("--catalogue", type=FILE, help="A TOML file of treatments: their costs, rules and stated effects."),
    click.option(
        "--budget", type=NumberOption(), multiple=True, help="Plans works for so much a year. Or give it for each year."
    ),
    click.option(
        "--target", type=NumberOption(), metavar="PERCENT", help="Finds the budget that holds the worst band to this."
    ),
    click.option("--target-year", type=YEARS, metavar="N", help="From so many years ahead.  [default: halfway]"),
    click.option("--no-backtest", is_flag=True, help="Leave out the backtest, which fits the network a second time."),
)
