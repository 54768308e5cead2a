"""What a user says of a type of treatment: its cost, where it may be used, and what it does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Treatment:
    """A type of treatment. What is not stated is learned from the network's treatments of that name.

    Args:
        name: Its name, as in the `restoring` of `fit`.
        cost: Its cost for each unit of length, or of lane length where there are lanes. With no lengths, it is for each
            section.
        between: The two values between which a section's median forecast must lie for it to be chosen.
        families: The families on which it may be used.
        after: The 5% and 95% points of the measure just after it.
        restores: In place of `after`, the share of the way back to the best value that it takes a road.
        ageing: The road's pace after it, over the pace after the network's usual treatment.

    Example:
        >>> jb.pavement.Treatment("microsurfacing", cost=30_000, between=(1.2, 2.0), restores=0.3).between
        [1.2, 2.0]
    """

    name: str
    cost: float | None = None
    between: Sequence[float] | None = None
    families: Sequence[str] | None = None
    after: Sequence[float] | None = None
    restores: float | None = None
    ageing: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", str(self.name).strip())
        if self.families is not None:
            families = [self.families] if isinstance(self.families, str) else self.families
            object.__setattr__(self, "families", [str(family) for family in families])
        for name, most in ("cost", np.inf), ("ageing", np.inf), ("restores", 1):
            if (number := getattr(self, name)) is not None:
                if not isinstance(number, int | float | np.number) or not (0 < number <= most and np.isfinite(number)):
                    limit = " and at most 1" * (most == 1)
                    raise ValueError(f"The {name} of {self.name!r} must be a number over 0{limit}, not {number!r}.")
                object.__setattr__(self, name, float(number))
        for name in "between", "after":
            if (pair := getattr(self, name)) is not None:
                if np.shape(pair) != (2,) or np.asarray(pair).dtype.kind not in "iuf" or np.isnan(pair).any():
                    raise ValueError(f"The {name} of {self.name!r} must be two numbers, not {pair!r}.")
                object.__setattr__(self, name, sorted(map(float, pair)))
        if self.after is not None and self.restores is not None:
            raise ValueError(f"Give {self.name!r} either after or restores, not both.")

    @property
    def states_its_effect(self) -> bool:
        return self.after is not None or self.restores is not None


def listed(catalogue: Treatment | Sequence[Treatment]) -> list[Treatment]:
    found = [catalogue] if isinstance(catalogue, Treatment) else list(catalogue)
    if not all(isinstance(treatment, Treatment) for treatment in found):
        raise TypeError(f"A catalogue is a list of jbayes.pavement.Treatment, not {catalogue!r:.80}.")
    names = [treatment.name for treatment in found]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"The catalogue has {repeated[0]!r} twice.")
    return found
