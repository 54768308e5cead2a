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
from jbayes.cli import beliefs
from jbayes.files.writing import plain
from jbayes.pavement import Bands, Network

_VERSION = 2


@dataclass(frozen=True)
class Questions:
    threshold: float | None = None
    bands: str | None = None
    unit: str | None = None
    years: int = 10
    horizon: int = 30
    format: str = "csv"
    pavements: dict[str, str] | None = None  # each family's type
    catalogue: list[dict[str, Any]] | None = None
    budget: list[float] | None = None
    target: float | None = None  # percent
    target_year: int | None = None

    def overruled(self, given: SimpleNamespace) -> "Questions":
        """These questions, with each option that was given in place of its earlier value."""
        stated = {field.name: getattr(given, field.name) for field in fields(self)}
        stated |= {"budget": list(given.budget or ()) or None, "pavements": given.pavements or None}
        stated["catalogue"] = given.catalogue and beliefs.catalogue(given.catalogue)
        earlier = self if given.target is None and not given.budget else replace(self, budget=None, target=None)
        found = replace(earlier, **{name: value for name, value in stated.items() if value is not None})
        if found.has_plan and not (found.catalogue and found.bands):
            raise click.UsageError("A --budget or a --target needs --bands, and a --catalogue of treatments.")
        if found.target is not None and (found.budget or not 0 < found.target < 100):
            raise click.UsageError("--target takes a percentage such as 5, in place of a --budget.")
        if found.budget and (len(found.budget) not in (1, found.years) or min(found.budget) < 0):
            raise click.UsageError(f"Give --budget once, or for each of the {found.years} years, and none negative.")
        return found

    @property
    def has_plan(self) -> bool:
        return self.budget is not None or self.target is not None

    @property
    def treatments(self) -> list[jb.pavement.Treatment]:
        return [jb.pavement.Treatment(**stated) for stated in self.catalogue or ()]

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

    def limits(self, worsens: str) -> Bands | None:
        """The `Bands`, or None. Limits may come in either order, since `worsens` says which end is good.

        Where they differ by the type of pavement, these are the first rated family's.
        """
        if self.bands is None:
            return None
        if re.fullmatch(r"\s*-?[0-9.]+(\s*,\s*-?[0-9.]+)*\s*", self.bands):
            limits = [click.FLOAT(limit) for limit in self.bands.split(",")]
            jb.pavement.Bands(limits)  # refuses 1,5,2,7, in which two of the commas were meant as decimal ones
            return jb.pavement.Bands(sorted(limits, reverse=worsens == "down"))
        if not self.bands[:1].isalpha():
            raise click.UsageError(f"--bands takes limits such as 1.5,2.7 or a name such as iri, not {self.bands!r}.")
        name = self.bands.lower()
        if self.unit is None and name != "psr":
            raise click.UsageError(f"--bands {self.bands} needs --unit, such as m/km or in/mi: units are not guessed.")
        if worsens != ("down" if name == "psr" else "up"):
            raise click.UsageError(
                "Every federal measure but psr worsens up, so give this one's own limits to --bands."
            )
        if not self.pavements:
            return jb.pavement.federal_bands(name, self._federal_unit)
        each = jb.pavement.federal_bands_by_family(name, self._federal_unit, self.pavements)
        if not any(each.values()):
            raise click.UsageError(f"No type of --pavement that was given is rated by {name}.")
        return next(filter(None, each.values()))

    @property
    def _federal_unit(self) -> str:
        return "" if str(self.bands).lower() == "psr" else str(self.unit).lower()

    def by_family(self, worsens: str) -> Bands | dict[str, Bands | None] | None:
        """As `limits`, but with each family's own bands where they go by the type of pavement."""
        if not (self.pavements and self.bands and self.bands[:1].isalpha()):
            return self.limits(worsens)
        return jb.pavement.federal_bands_by_family(self.bands.lower(), self._federal_unit, self.pavements)

    def limit(self, worsens: str) -> float | dict[str, float | None] | None:
        """Where a section's life ends: the threshold, or else the start of the worst band of its own family."""
        if self.threshold is not None or self.limits(worsens) is None:
            return self.threshold
        bands = self.by_family(worsens)
        if isinstance(bands, dict):
            return {family: None if own is None else own.limits[-1] for family, own in bands.items()}
        return None if bands is None else bands.limits[-1]

    def answers(self, network: Network, start: str | None) -> dict[str, pa.Table]:
        """Each table, by the name of its file."""
        limit = self.limit(network.settings.worsens)
        own = self.by_family(network.settings.worsens)
        # The outlook comes first, so that a family with no --pavement is refused for its bands and not for a threshold.
        outlook = network.outlook(own, self.years, start=start) if own else None
        tables = {"forecast": network.forecast(years=self.years, threshold=limit, start=start)}
        if limit is not None:
            tables["remaining_life"] = network.remaining_life(limit, self.horizon, start=start)
        if own:
            tables["outlook"] = outlook
            markov = network.semi_markov(own, self.horizon, start=start)
            tables |= {f"markov_{name}": table for name, table in markov._asdict().items()}
        if own and self.has_plan:
            share = None if self.target is None else self.target / 100
            priced = [stated for stated in self.treatments if stated.cost is not None]
            plan = network.plan(priced, own, self.budget, self.years, target=share, by=self.target_year, start=start)
            tables |= {f"plan_{name}": getattr(plan, name) for name in ("works", "spending", "outlook")}
        tables["treatment_effects"] = network.treatments(limit, self.horizon, self.treatments)
        plain_ones = "curves", "sections", "readings", "repairs", "processes", "calibration", "effects", "influence"
        tables |= {name: getattr(network, name)() for name in plain_ones}
        if network.settings.statements:
            tables["expert_weights"] = network.experts()
        if network.settings.covariates:
            tables["regression"] = network.regression()
        return {name: plain(table) for name, table in tables.items()}
