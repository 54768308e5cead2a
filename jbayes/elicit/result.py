"""A fitted prior, beside what was said."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jbayes.priors import mixture

TOLERANCE = 1.0


class Answer(NamedTuple):
    about: str
    level: float
    said: float
    fitted: float
    miss: float  # fitted less said, in sds of what was said


def answers(about: str, levels: Any, said: Any, fitted: Any, misses: Any) -> list[Answer]:
    return [Answer(about, *map(float, numbers)) for numbers in zip(levels, said, fitted, misses, strict=True)]


@dataclass(frozen=True)
class Elicited:
    """`prior` is ready for a model. `answers` has a row a statement, which `pandas.DataFrame` takes as it is."""

    prior: Any
    answers: list[Answer]

    @property
    def misfit(self) -> float:
        """The largest miss, in sds of what was said."""
        return float(np.max(np.nan_to_num([abs(answer.miss) for answer in self.answers], nan=np.inf)))

    def within(self, tolerance: float) -> "Elicited":
        if not self.misfit <= tolerance:
            raise ValueError(
                f"The answers contradict each other, or the form of the prior: the best fit misses one by "
                f"{self.misfit:.2g} sds, and tolerance= is {tolerance:g}.\n{self!r}"
            )
        return self

    def __repr__(self) -> str:
        width = max(5, *(len(answer.about) for answer in self.answers))
        rows = [
            f"{a.about:<{width}} {a.level:>6g} {a.said:>10.4g} {a.fitted:>10.4g} {a.miss:>6.2f}" for a in self.answers
        ]
        return "\n".join([f"{'about':<{width}} {'level':>6} {'said':>10} {'fitted':>10} {'miss':>6}", *rows])


def pool(experts: Sequence[Any], weights: Any = None) -> Any:
    """The weighted average of several experts' priors, or of their `Elicited` results.

    It keeps their disagreement, and the data then move weight to those who were right. Dicts are pooled name by name.
    """
    return mixture([expert.prior if isinstance(expert, Elicited) else expert for expert in experts], weights)
