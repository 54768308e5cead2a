"""An expert's priors, from a TOML file with a table for each parameter."""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jbayes as jb
from jbayes.files.cells import folded
from jbayes.files.grids import decode

Statement = dict[str, float]

_FORMS = ({"low", "high"}, {"mean", "sd"})
_LIFE = {"from", "to", "low", "high"}


def _statements(path: Path) -> dict[str, Statement]:
    """Each parameter's `low` and `high`, its 5% and 95% points, or its `mean` and `sd`."""
    try:
        tables = tomllib.loads(decode(path.read_bytes(), path.name)[0])
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path.name} is not valid TOML: {error}. Write numbers as 0.05, with a point.") from None
    if not tables:
        raise ValueError(f"{path.name} states no prior. Give each parameter a table such as [rate], with low and high.")
    found = {}
    for name, table in tables.items():
        where, said = f"[{name}] in {path.name}", _lowered(table)
        is_life = name.lower() == "life" and said.keys() & {"from", "to"}
        if not (said.keys() == _LIFE if is_life else said.keys() in _FORMS):
            needs = "from, to, low and high" if is_life else "low and high, or else mean and sd"
            raise ValueError(f"{where} must be a table with {needs}{f', and not {list(said)}' if said else ''}.")
        for key, number in said.items():
            if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
                raise ValueError(f"{where} has {key} = {number!r}, which is not a number.")
        if said.get("low", -math.inf) >= said.get("high", math.inf) or said.get("sd", 1) <= 0:
            raise ValueError(f"{where} must have low under high, or an sd over 0.")
        found[name] = {key: float(number) for key, number in said.items()}
    return found


def _lowered(table: object) -> dict[str, float]:
    return {key.lower(): value for key, value in table.items()} if isinstance(table, dict) else {}


def ranges(path: Path) -> dict[str, tuple[float, float]]:
    """The `prior` of `pavement.fit`. A life of so many years from one value to another is a rate."""
    found = {}
    for name, said in ((name.lower(), said) for name, said in _statements(path).items()):
        if "sd" in said:
            raise ValueError(f"[{name}] in {path.name} must have low and high: a forecast's priors are ranges.")
        if "from" in said:
            if said["low"] <= 0 or said["from"] == said["to"]:
                raise ValueError(f"[life] in {path.name} must have years over 0, and different values from and to.")
            change = abs(said["to"] - said["from"])
            name, said = "rate", {"low": change / said["high"], "high": change / said["low"]}
        if name in found:
            raise ValueError(f"{path.name} states the {name} twice. A [life] is one way to state it.")
        found[name] = said["low"], said["high"]
    return found


def distributions(path: Path, model: str, ranges: Mapping[str, Any]) -> dict[str, Any]:
    """The `prior` of a ready model, whose parameters each have a range from `low` to `high`."""
    names, prior = {folded(name): name for name in ranges}, {}
    for title, said in _statements(path).items():
        name = names.get(folded(title))
        if model == "lognormal" and folded(title) == "median" and said.get("low", 0) > 0:
            name, said = "mu", {key: math.log(number) for key, number in said.items()}
        if name is None or name in prior or "from" in said:
            raise ValueError(f"{path.name} has [{title}], but the {model} model takes one each of {list(ranges)}.")
        form = said if "sd" in said else {"quantiles": {0.05: said["low"], 0.95: said["high"]}}
        try:
            prior[name] = jb.priors.percy(ranges[name].low, ranges[name].high, **form)
        except ValueError as error:
            raise ValueError(f"[{title}] in {path.name}: {error}") from None
    return prior
