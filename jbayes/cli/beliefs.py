"""An expert's priors, from a TOML file with a table for each parameter."""

import math
import tomllib
from pathlib import Path

from jbayes.files.grids import decode

Statement = dict[str, float]

_FORMS = ({"low", "high"}, {"mean", "sd"})
_LIFE = {"from", "to", "low", "high"}


def statements(path: Path) -> dict[str, Statement]:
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
    for name, said in ((name.lower(), said) for name, said in statements(path).items()):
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
