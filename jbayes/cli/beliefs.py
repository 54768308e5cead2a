"""What experts say, from TOML files: priors, with a table for each parameter, and treatments."""

import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from numpyro.distributions import Distribution

import jbayes as jb
from jbayes.files.cells import folded
from jbayes.files.grids import decode
from jbayes.pavement.statements import Statement

Said = dict[str, float]

_FORMS = ({"low", "high"}, {"mean", "sd"})
_LIFE = {"from", "to", "low", "high"}


def _tables(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(decode(path.read_bytes(), path.name)[0])
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path.name} is not valid TOML: {error}. Write numbers as 0.05, with a point.") from None


def _statements(path: Path) -> Iterator[tuple[str, Said, str | None]]:
    """Each parameter's name; its `low` and `high`, the 5% and 95% points, or its `mean` and `sd`; and any family."""
    if not (tables := _tables(path)):
        raise ValueError(f"{path.name} states no prior. Give each parameter a table such as [rate], with low and high.")
    for name, table in ((name, x) for name, own in tables.items() for x in (own if isinstance(own, list) else [own])):
        where, said = f"[{name}] in {path.name}", _lowered(table)
        family, form = said.pop("family", None), said.keys() - {"weight"}
        is_life = name.lower() == "life" and form & {"from", "to"}
        if not (form == _LIFE if is_life else form in _FORMS):
            needs = "from, to, low and high" if is_life else "low and high, or else mean and sd"
            raise ValueError(f"{where} must be a table with {needs}{f', and not {list(said)}' if said else ''}.")
        for key, number in said.items():
            if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
                raise ValueError(f"{where} has {key} = {number!r}, which is not a number.")
        if (
            said.get("low", -math.inf) >= said.get("high", math.inf)
            or min(said.get("sd", 1), said.get("weight", 1)) <= 0
        ):
            raise ValueError(f"{where} must have low under high, or an sd over 0, and any weight over 0.")
        yield name, {key: float(number) for key, number in said.items()}, None if family is None else str(family)


def _lowered(table: object) -> dict[str, Any]:
    return {key.lower(): value for key, value in table.items()} if isinstance(table, dict) else {}


def prior(path: Path, worsens: str, curve: str | None) -> dict[str, object]:
    """The `prior` of `pavement.fit`. Tables that speak of the same rate or life are several experts."""
    found: dict[str, object] = {}
    experts: dict[tuple[str | None, tuple[float, ...]], list[Said]] = {}
    for title, said, family in _statements(path):
        name = title.lower()
        if "sd" in said:
            raise ValueError(f"[{name}] in {path.name} must have low and high: a forecast's priors are ranges.")
        between = tuple(sorted((said[end] for end in ("from", "to") if end in said), reverse=worsens == "down"))
        if (between or name == "rate") and (said["low"] <= 0 or len(set(between)) == 1):
            raise ValueError(f"[{name}] in {path.name} must be positive, with different values for any from and to.")
        if between and curve == "linear" and family is None:  # for a line, a life is a rate
            change = abs(between[1] - between[0])
            name, said, between = "rate", {"low": change / said["high"], "high": change / said["low"]}, ()
        if between or (name == "rate" and (family or not curve)):
            experts.setdefault((family, between), []).append(said)
        elif name in found or family:
            raise ValueError(f"{path.name} states the {name} twice, or for a family. Only a rate or a life may be.")
        else:
            found[name] = said["low"], said["high"]
    statements = [
        Statement(
            [[x["low"], x["high"]] for x in own], [x.get("weight", 1) for x in own], family, list(between) or None
        )
        for (family, between), own in experts.items()
    ]
    return found | ({"life": statements} if statements else {})


def catalogue(path: Path) -> list[dict[str, Any]]:
    """The arguments of a `Treatment` for each of the file's tables."""
    found, keys = [], [field.name for field in fields(jb.pavement.Treatment)][1:]
    for name, table in _tables(path).items():
        if not isinstance(table, dict) or _lowered(table).keys() - set(keys):
            raise ValueError(f"[{name}] in {path.name} must be a table with some of {', '.join(keys)}.")
        found.append(asdict(jb.pavement.Treatment(name, **_lowered(table))))
    return found


def distributions(path: Path, model: str, ranges: Mapping[str, tuple[float, float]]) -> dict[str, Distribution]:
    """The `prior` of a ready model, whose parameters each lie in a range (lowest, highest)."""
    names, prior = {folded(name): name for name in ranges}, {}
    for title, said, family in _statements(path):
        name = names.get(folded(title))
        if model == "lognormal" and folded(title) == "median" and said.get("low", 0) > 0:
            name, said = "mu", {key: math.log(number) for key, number in said.items()}
        if name is None or name in prior or "from" in said or "weight" in said or family:
            raise ValueError(f"{path.name} has [{title}], but the {model} model takes one each of {list(ranges)}.")
        form = said if "sd" in said else {"quantiles": {0.05: said["low"], 0.95: said["high"]}}
        try:
            prior[name] = jb.priors.percy(*ranges[name], **form)
        except ValueError as error:
            raise ValueError(f"[{title}] in {path.name}: {error}") from None
    return prior
