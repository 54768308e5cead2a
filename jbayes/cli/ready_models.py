"""`fit`: a ready model on any table."""

import math
import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import NamedTuple

import click
import numpy as np
from numpyro.distributions import constraints

import jbayes as jb
from jbayes.cli import audit, beliefs, inputs
from jbayes.cli.console import Console, console
from jbayes.files.cells import fault
from jbayes.files.folder import Folder
from jbayes.files.reading import read
from jbayes.files.records import IGNORED, Column, FileRecords, Kind
from jbayes.files.writing import file_names, plain
from jbayes.tables.id_order import id_order

_SHOWN_ROWS = 12
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)")  # as opposed to a column's name


class _StatedRange(NamedTuple):
    low: float
    high: float
    constraint: constraints.Constraint


_REAL = _StatedRange(-math.inf, math.inf, constraints.real)
_POSITIVE = _StatedRange(0, math.inf, constraints.positive)
_CHANCE = _StatedRange(0, 1, constraints.unit_interval)
_CENSORING = ("failed", "after", "entry")
_LIFETIME = (*_CENSORING, "covariate")
_MODELS: dict[str, tuple[dict[str, _StatedRange], tuple[str, ...]]] = {  # the parameters, and the options that apply
    "linear": ({"intercept": _REAL, "sigma": _POSITIVE}, ("covariate", "no_intercept")),
    "normal": ({"mu": _REAL, "sigma": _POSITIVE}, ()),
    "lognormal": ({"mu": _REAL, "sigma": _POSITIVE}, _LIFETIME),
    "weibull": ({"shape": _POSITIVE, "scale": _POSITIVE}, (*_LIFETIME, "shape")),
    "exponential": ({"rate": _POSITIVE}, _LIFETIME),
    "gamma": ({"shape": _POSITIVE, "rate": _POSITIVE}, (*_LIFETIME, "shape")),
    "bernoulli": ({"p": _CHANCE}, ()),
    "binomial": ({"p": _CHANCE}, ("trials",)),
    "geometric": ({"p": _CHANCE}, ()),
    "negative-binomial": ({"p": _CHANCE}, ("successes",)),
    "poisson": ({"rate": _POSITIVE}, ("exposure",)),
}


def fit(given: SimpleNamespace) -> None:
    folder = Folder(given.out, "fit", [*given.files, *filter(None, [given.prior, given.predict])])
    folder.check(file_names(["summary", "diagnostics", "audit"], given.format))
    arguments, stated = _arguments(given), inputs.conventions(given)
    sections = list(dict.fromkeys(given.section))
    keys = [Column(name, Kind.ID) for name in sections]
    named = {option: name for option, name in arguments.items() if isinstance(name, str)}
    # `after` and `entry` are empty wherever they do not apply. Without any other, a row says nothing.
    columns = [Column(name, Kind.NUMBER, option not in ("after", "entry")) for option, name in named.items()]
    covariates = [Column(name, Kind.NUMBER) for name in given.covariate]
    # A row with no count is kept, so that its section is invalid and not merely short of some units.
    counts = [Column(given.weight, Kind.NUMBER, False)] if given.weight else []
    with console(3) as shown:
        model = _model(given, arguments, shown)
        value = Column(given.value, Kind.NUMBER, "after" not in named)  # an interval with no end is a survivor
        records = read(given.files, [*keys, value, *columns, *covariates, *counts], stated)
        _drop_unreadable(records)
        records.require(given.value)
        shown.account(records)
        sources = [records]
        if given.predict:
            sizes = [Column(name, Kind.NUMBER) for option, name in named.items() if option not in _CENSORING]
            if not (wanted := [*keys, *sizes, *covariates]):
                raise click.UsageError("--predict needs a --section or a predictor to tell its rows apart.")
            known = inputs.spellings([records.table], sections)
            sources.append(read([given.predict], wanted, stated._replace(sheets=()), known=known))
            shown.account(sources[1])
        shown.step("Fitting")
        fitted = jb.fit(model, records.table, by=sections or None, weight=given.weight)
        tables = {"summary": plain(fitted.summary()), "diagnostics": plain(fitted.diagnostics())}
        if sections:
            tables = {name: table.take(id_order(table.select(sections))) for name, table in tables.items()}
        if not np.isfinite(tables["summary"]["q50"].to_numpy()).any():
            raise ValueError("No section could be fitted, for the reason above.")
        if given.predict:
            tables["predictions"] = plain(fitted.predict(sources[1].table))
        shown.show(tables["summary"][:_SHOWN_ROWS])
        if len(tables["summary"]) > _SHOWN_ROWS:
            shown.say(f"... and {len(tables['summary']) - _SHOWN_ROWS:,} more rows.")
        shown.publish(folder, tables | {"audit": audit.of_files(sources)}, given.format)


def _drop_unreadable(records: FileRecords) -> None:
    """An empty cell means something here, such as a survivor, so one that cannot be read must not pass for empty."""
    ignored = [problem for problem in records.problems if problem.action == IGNORED]
    for file, row, _, reason, _, cell in ignored:
        if not fault(cell):
            raise ValueError(f"{file}, row {row}: {reason} ({cell!r}). Correct it, or leave it empty.")
    records.drop_rows_of(ignored)


def _arguments(given: SimpleNamespace) -> Mapping[str, object]:
    """The model's columns and known numbers, by the names of its function's arguments."""
    own = _MODELS[given.model][1]
    for option in {option for _, options in _MODELS.values() for option in options} - set(own):
        if vars(given)[option]:
            raise click.UsageError(f"--{option.replace('_', '-')} does not apply to the {given.model} model.")
    for option in {"trials", "successes"} & set(own):
        if not vars(given)[option]:
            raise click.UsageError(f"The {given.model} model needs --{option}: a column or a number.")
    covariates = {"covariates": list(dict.fromkeys(given.covariate))} if "covariate" in own else {}
    if given.model == "linear":
        return {**covariates, "intercept": not given.no_intercept}
    found = {option: vars(given)[option] for option in own if vars(given)[option] and option != "covariate"}
    return covariates | {option: float(x) if _NUMBER.fullmatch(x) else x for option, x in found.items()}


def _model(given: SimpleNamespace, arguments: Mapping[str, object], shown: Console) -> jb.Model:
    ranges = _MODELS[given.model][0] | dict.fromkeys(given.covariate, _REAL)
    if given.no_intercept:
        del ranges["intercept"]
    if given.shape:
        del ranges["shape"]
    ends = {name: (own.low, own.high) for name, own in ranges.items()}
    prior = beliefs.distributions(given.prior, given.model, ends) if given.prior else {}
    if unstated := [name for name in ranges if name not in prior]:
        shown.say(f"With no prior stated for {', '.join(unstated)}, Jeffreys' is used, which lets the data speak.")
    build = getattr(jb.models, given.model.replace("-", "_"))
    if not prior and given.model in ("linear", "normal", "lognormal") and not arguments.keys() & _CENSORING:
        return build(given.value, prior=jb.priors.NormalInverseGamma.diffuse(), **arguments)  # the same, in closed form
    prior |= {name: jb.priors.Jeffreys(ranges[name].constraint) for name in unstated}
    return build(given.value, prior=prior, **arguments)
