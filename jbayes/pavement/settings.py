"""What the user said about the tables and the model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtri

from jbayes.models.curves import CURVES
from jbayes.pavement.catalogue import Treatment
from jbayes.pavement.statements import Statement
from jbayes.tables.frames import quantile_name

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
MOST_YEARS = 200


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit`, less the tables, as plain numbers and text."""

    section: list[str]
    date: str
    value: str
    worsens: str
    family: str | None
    length: str | None
    built: str | None
    covariates: list[str]
    treatment_date: str
    treatment_type: str | None
    restoring: list[str] | None
    find_repairs: bool
    bounds: list[float | None]
    curve: str | None
    prior: dict[str, list[float]]  # the 5% and 95% points of a section's parameters
    day_first: bool | None
    date_format: str | None = None
    chainage: list[str] | None = None  # which are then the last two of `section`
    find_errors: bool = True
    distinct_sections: bool = False
    statements: list[Statement] = field(default_factory=list)  # of experts, about the network
    backtest: bool = True
    catalogue: list[Treatment] = field(default_factory=list)
    lanes: str | None = None
    keep: list[str] = field(default_factory=list)
    location: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.worsens not in ("up", "down"):
            raise ValueError(f"worsens must be 'up' (as IRI does) or 'down' (as PCI does), not {self.worsens!r}.")
        if self.curve not in (None, *CURVES):
            raise ValueError(f"curve must be None or one of {list(CURVES)}, not {self.curve!r}.")
        if not self.section:
            raise ValueError("section must name at least one column.")
        if self.chainage is not None and (len(self.chainage) != 2 or len(self.section) < 3):
            raise ValueError("chainage must name two columns, from and to, and section the route.")
        if len(self.location) not in (0, 1, 2, 4):
            raise ValueError("location must name a column of WKT, or longitude and latitude, or those of both ends.")
        roles = [*self.section, self.date, self.value]
        if len(set(roles)) < len(roles) or self.value in self.covariates:
            raise ValueError("section, date, value and covariates must name different columns.")
        if (self.restoring is None) != (self.treatment_type is None):
            raise ValueError(
                "Give both treatment_type and restoring, the types that restore this measure, "
                "or neither if every treatment does."
            )
        names = [*CURVES[self.curve].names, "sigma"] if self.curve else ["rate", "sigma"]
        if unknown := set(self.prior) - set(names):
            raise ValueError(f"prior names {sorted(unknown)}, but this model takes {[*names, 'life']}.")

    @property
    def extras(self) -> dict[str, str]:
        """The columns of which only a section's latest value counts, by the names under which they are held."""
        roles = {"kept": self.keep, "location": self.location, "lanes": [self.lanes] if self.lanes else []}
        return {f"{role}{k}": name for role, names in roles.items() for k, name in enumerate(names)}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "Settings":
        """The reverse of `dataclasses.asdict`. Formats 1 and 2 kept a stated rate among the ranges."""
        prior, statements = dict(saved["prior"]), [Statement(**said) for said in saved.get("statements", ())]
        if "rate" in prior and not saved["curve"]:
            statements.append(Statement([prior.pop("rate")], [1.0]))
        catalogue = [Treatment(**stated) for stated in saved.get("catalogue", ())]
        return cls(**{**saved, "prior": prior, "statements": statements, "catalogue": catalogue})

    @property
    def sign(self) -> int:
        """What a reading is multiplied by so that it rises as the road worsens."""
        return 1 if self.worsens == "up" else -1


def listed(names: object) -> list[Any]:
    """One name or several, as a list."""
    return list(dict.fromkeys(names)) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def number(value: object, name: str) -> float:
    """An argument as a float. `name` is what the refusal calls it."""
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def whole_years(value: float, name: str) -> int:
    if number(value, name) % 1 or not 1 <= value <= MOST_YEARS:
        raise ValueError(f"{name} must be a whole number of years from 1 to {MOST_YEARS}, not {value!r}.")
    return int(value)


def levels(quantiles: float | Iterable[float]) -> dict[str, float]:
    """Each quantile's level, by the name of its column."""
    found = [number(level, "A quantile") for level in listed(quantiles)]
    if not all(0 < level < 1 for level in found):
        raise ValueError(f"Quantiles must be between 0 and 1, such as 0.95, not {found}.")
    return {quantile_name(level): level for level in found}


def limits(bounds: Iterable[float | None] | None) -> list[float | None]:
    """The argument `bounds`, checked, as [lowest, highest]."""
    pair = [None, None] if bounds is None else list(bounds) if isinstance(bounds, Iterable) else []
    found = [x if x in (None, -np.inf, np.inf) else number(x, "A bound") for x in pair]
    if len(found) != 2 or (found[0] is not None and found[1] is not None and found[0] >= found[1]):
        raise ValueError(f"bounds must be (lowest, highest), either of which may be None, not {bounds!r}.")
    return found


def normal_between(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of the normal that has these 5% and 95% points."""
    return (low + high) / 2, (high - low) / (2 * ndtri(0.95))
