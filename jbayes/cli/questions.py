"""What is asked of a network, and its answers. The questions are kept beside the results, for next year's update."""

import json
import re
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import pyarrow as pa

import jbayes as jb
from jbayes.files.writing import plain

_VERSION = 1


@dataclass(frozen=True)
class Questions:
    threshold: float | None = None
    bands: str | None = None
    unit: str | None = None
    years: int = 10
    horizon: int = 30
    format: str = "csv"

    def overruled(self, given: SimpleNamespace) -> "Questions":
        stated = {field.name: getattr(given, field.name) for field in fields(self)}
        return replace(self, **{name: value for name, value in stated.items() if value is not None})

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"version": _VERSION, **asdict(self)}, indent=1), "utf-8")

    @classmethod
    def load(cls, path: Path) -> "Questions":
        try:
            saved = json.loads(path.read_bytes())
            if saved.pop("version") <= _VERSION:
                return cls(**saved)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise ValueError(f"{path} is damaged. Delete it, and give its options again.") from None
        raise ValueError(f"{path} was written by a later jbayes. Upgrade jbayes.")

    def limits(self, worsens: str) -> Any:
        """The `Bands`, or None. Limits may come in either order, since `worsens` says which end is good."""
        if self.bands is None:
            return None
        if re.fullmatch(r"\s*-?[0-9.]+(\s*,\s*-?[0-9.]+)*\s*", self.bands):
            limits = [click.FLOAT(limit) for limit in self.bands.split(",")]
            jb.pavement.Bands(limits)  # refuses 1,5,2,7, in which two of the commas were meant as decimal ones
            return jb.pavement.Bands(sorted(limits, reverse=worsens == "down"))
        if not self.bands[:1].isalpha():
            raise click.UsageError(f"--bands takes limits such as 1.5,2.7 or a name such as iri, not {self.bands!r}.")
        if self.unit is None:
            raise click.UsageError(f"--bands {self.bands} needs --unit, such as m/km or in/mi: units are not guessed.")
        if worsens != "up":
            raise click.UsageError("Every federal measure worsens up, so give this one's own limits to --bands.")
        return jb.pavement.federal_bands(self.bands.lower(), self.unit.lower())

    def limit(self, worsens: str) -> float | None:
        """Where a section's life ends: the threshold, or else the start of the worst band."""
        bands = self.limits(worsens)
        return bands.limits[-1] if self.threshold is None and bands else self.threshold

    def answers(self, network: Any, start: str | None) -> dict[str, pa.Table]:
        """Each table, by the name of its file."""
        bands, limit = self.limits(network.settings.worsens), self.limit(network.settings.worsens)
        tables = {"forecast": network.forecast(years=self.years, threshold=limit, start=start)}
        if limit is not None:
            tables["remaining_life"] = network.remaining_life(limit, self.horizon, start=start)
        if bands:
            tables["outlook"] = network.outlook(bands, self.years, start=start)
            markov = network.semi_markov(bands, self.horizon, start=start)
            tables |= {f"markov_{name}": table for name, table in markov._asdict().items()}
        tables |= {name: getattr(network, name)() for name in ("curves", "sections", "readings", "repairs")}
        if network.settings.covariates:
            tables["regression"] = network.regression()
        return {name: plain(table) for name, table in tables.items()}
