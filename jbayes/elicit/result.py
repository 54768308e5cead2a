"""A fitted prior, beside what was said."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jbayes.priors import NormalInverseGamma, mixture, percy
from jbayes.priors.mixtures import RegressionMixture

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


def pool(experts: Sequence[Any], weights: Any = None, how: str = "mixture") -> Any:
    """One prior from several experts' priors, or from their `Elicited` results. Dicts are pooled name by name.

    Args:
        how: "mixture" keeps their disagreement, and the data then move weight to those who were right. "group" gives
            one prior of the usual form, with their mean, and a spread that holds their disagreement.
    """
    if how not in ("mixture", "group"):
        raise ValueError(f'how must be "mixture" or "group", not {how!r}.')
    mixed = mixture([expert.prior if isinstance(expert, Elicited) else expert for expert in experts], weights)
    return mixed if how == "mixture" else _as_group(mixed)


def _as_group(mixed: Any) -> Any:
    if isinstance(mixed, Mapping):
        return {name: _as_group(own) for name, own in mixed.items()}
    if isinstance(mixed, RegressionMixture):  # as if the experts' tables were fitted together, each with its weight
        weights, parts = mixed.weights, mixed.components
        precision = np.tensordot(weights, parts.relative_precision, 1)
        mean = np.linalg.solve(precision, np.einsum("k,kij,kj->i", weights, parts.relative_precision, parts.mean))
        disagreement = np.einsum("ki,kij,kj->k", parts.mean - mean, parts.relative_precision, parts.mean - mean)
        return NormalInverseGamma(mean, precision, weights @ (parts.sum_squares + disagreement), weights @ parts.df)
    low, high = getattr(mixed.support, "lower_bound", -np.inf), getattr(mixed.support, "upper_bound", np.inf)
    return percy(low, high, mean=float(mixed.mean), sd=float(mixed.variance) ** 0.5)
