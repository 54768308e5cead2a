"""The commands, their options and their help. Each imports its work only when it runs."""

from pathlib import Path
from types import SimpleNamespace

import click

from jbayes.cli import options
from jbayes.cli.parameters import FILE, YEARS, Moment, NumberOption

MODELS = (
    *("linear", "normal", "lognormal", "weibull", "exponential", "gamma"),
    *("bernoulli", "binomial", "geometric", "negative-binomial", "poisson"),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="jbayes", message="jbayes %(version)s")
def jbayes() -> None:
    """Forecast a road network from its surveys, or fit a Bayesian model to every section of a table.

    \b
    Examples:
      jbayes example
      jbayes forecast surveys.csv --section ID --date DATE --value IRI --worsens up

    Files may be CSV, TSV, workbooks or Parquet. For a command's options, try jbayes forecast --help.
    """


@jbayes.command()
@options.files
@options.network
@options.questions
@options.out("results")
@options.conventions
def forecast(**given: object) -> None:
    """Forecast every section, and write tables and report.html.

    FILES have a row a reading, or a column a year.

    \b
    Example:
      jbayes forecast surveys.csv --section ROUTE --section KM --date DATE \\
        --value IRI --worsens up --bands iri --unit m/km --out results
    """
    from jbayes.cli import roads

    roads.forecast(SimpleNamespace(**given))


@jbayes.command()
@click.argument("results", type=click.Path(exists=True, path_type=Path))
@options.optional_files
@options.column("--date", "The new surveys' dates, if not named as before.", multiple=True)
@options.column("--value", "The new readings, if not named as before.", multiple=True)
@options.treatments
@options.column("--treatment-date", "The new treatments' dates, if not named as before.")
@options.distinct_sections
@options.questions
@options.out(None, "the same folder")
@options.conventions
def update(**given: object) -> None:
    """Add new surveys or treatments to earlier results.

    RESULTS is the folder that forecast wrote, or a saved network. The new FILES have the same columns as before, and
    the earlier options hold unless you give others.

    \b
    Example:
      jbayes update results surveys-2027.csv --treatments works-2027.csv
    """
    from jbayes.cli import updating

    if not given["files"] and not given["treatments"]:
        raise click.UsageError("Give the new surveys after the folder of results, or new --treatments.")
    updating.update(SimpleNamespace(**given))


@jbayes.command()
@click.argument("results", type=click.Path(exists=True, path_type=Path))
@options.questions
@options.out(None, "the same folder")
def plan(**given: object) -> None:
    """Plan works for earlier results, within a budget or to hold a target.

    \b
    Example:
      jbayes plan results --catalogue costs.toml --budget 2000000
    """
    from jbayes.cli import updating

    if not given["budget"] and given["target"] is None:
        raise click.UsageError("Give a --budget or a --target.")
    updating.update(SimpleNamespace(**given, files=[], treatments=[], value=(), distinct_sections=False))


@jbayes.command()
@options.files
@options.network
@click.option("--cutoff", type=Moment(), help="The last year or date to learn from.  [default: holds back 30%]")
@click.option("--years", type=YEARS, metavar="N", default=6, help="How far past it to score.  [default: 6]")
@click.option(
    "--threshold", type=NumberOption(), multiple=True, help="Sets the forecast share past it against the true one."
)
@options.out("backtest")
@options.conventions
def backtest(**given: object) -> None:
    """Score forecasts of later surveys against simple rules.

    \b
    Example:
      jbayes backtest surveys.csv --section ID --date DATE --value IRI \\
        --worsens up --cutoff 2020-12-31
    """
    from jbayes.cli import roads

    roads.backtest(SimpleNamespace(**given))


@jbayes.command(epilog=f"MODEL is one of {', '.join(MODELS)}.")
@click.argument("model", type=click.Choice(MODELS, False), metavar="MODEL")
@options.files
@options.column("--value", "The readings, counts or times.", required=True)
@options.column("--section", "Names a section. May be repeated. Without it there is one fit.", multiple=True)
@options.column(
    "--covariate", "linear: a predictor. Lifetimes: one that stretches time. May be repeated.", multiple=True
)
@options.column("--weight", "How many like rows each row stands for.")
@click.option("--no-intercept", is_flag=True, help="linear: pass through zero.")
@options.column("--failed", "Lifetimes: 1 or yes for a failure, 0 or no for a unit that still ran.")
@options.column("--after", "Lifetimes: when a unit that was found failed was last seen working.")
@options.column("--entry", "Lifetimes: the age at which observation began.")
@options.column("--shape", "weibull, gamma: a known shape. May be a number.")
@options.column("--trials", "binomial: how many trials. May be a number.")
@options.column("--successes", "negative-binomial: how many successes. May be a number.")
@options.column("--exposure", "poisson: the length or time observed. May be a number.")
@options.prior
@click.option("--predict", type=FILE, help="A table of sections and predictors, whose values to predict.")
@options.out("fit")
@options.conventions
def fit(**given: object) -> None:
    """Fit a ready model to every section of any table.

    \b
    Examples:
      jbayes fit linear surveys.csv --section ID --value IRI --covariate AGE
      jbayes fit weibull pumps.xlsx --section TYPE --value YEARS \\
        --failed FAILED --prior pumps.toml
    """
    from jbayes.cli import ready_models

    ready_models.fit(SimpleNamespace(**given))


@jbayes.command()
@click.option("--sections", type=click.IntRange(1, 10**6), metavar="N", default=200, help="How many.  [default: 200]")
@click.option("--out", type=click.Path(path_type=Path), metavar="FOLDER", default="example", show_default=True)
@click.pass_context
def example(context: click.Context, sections: int, out: Path) -> None:
    """Simulate a road network's files, forecast it, and plan its works.

    \b
    Example:
      jbayes example --out example
    """
    from jbayes.cli import simulated

    with forecast.make_context("forecast", simulated.write(sections, out), context.parent) as inner:
        forecast.invoke(inner)
