"""A fitted prior, beside what was said."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import numpyro.distributions as dist

from jbayes.model.family import StatedPrior
from jbayes.priors import NormalInverseGamma, mixture, percy
from jbayes.priors.mixtures import RegressionMixture

TOLERANCE = 1.0  # the largest miss that is accepted by default, in sds of what was said


class Answer(NamedTuple):
    """One thing that an expert said, beside what the fitted prior says."""

    about: str
    level: float  # of the quantile, or NaN for a prediction
    said: float
    fitted: float
    miss: float  # fitted less said, in sds of what was said


def answers(about: str, levels: np.ndarray, said: np.ndarray, fitted: np.ndarray, misses: np.ndarray) -> list[Answer]:
    return [Answer(about, *map(float, numbers)) for numbers in zip(levels, said, fitted, misses, strict=True)]


@dataclass(frozen=True)
class Elicited:
    """A prior that was fitted to what an expert said. It prints as a table of the statements and their misses.

    Attributes:
        prior: The fitted prior. Give this to a model, and not the whole result.
        answers: A named tuple for each statement, with the fields `about`, `level`, `said`, `fitted` and `miss`. The
            miss is fitted less said, in sds of what was said. `pandas.DataFrame` takes the list as it is.

    Example:
        >>> result = jb.elicit.from_quantiles({0.05: 8, 0.5: 12, 0.95: 18}, dist.Normal)
        >>> pd.DataFrame(result.answers)[["level", "said", "fitted"]].round({"fitted": 1})
           level  said  fitted
        0   0.05   8.0     7.7
        1   0.50  12.0    12.7
        2   0.95  18.0    17.7
    """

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


def pool(experts: Sequence[StatedPrior | Elicited], weights: npt.ArrayLike | None = None, how: str = "mixture") -> Any:
    """Combine several experts' priors into one. Dicts of priors are pooled name by name.

    Args:
        experts: Their priors, or their `Elicited` results.
        weights: A weight for each expert, on any scale. By default they are equal.
        how: "mixture" keeps their disagreement, and the data then move weight to those who were right. "group" gives
            one prior of the usual form, with their mean, and a spread that holds their disagreement.

    Returns:
        A prior that goes wherever one of the experts' would.

    Example:
        >>> group = jb.elicit.pool([dist.Normal(10, 3), dist.Normal(18, 3)], how="group")
        >>> round(float(group.loc), 1), round(float(group.scale), 1)
        (14.0, 5.0)
    """
    if how not in ("mixture", "group"):
        raise ValueError(f'how must be "mixture" or "group", not {how!r}.')
    mixed = mixture([expert.prior if isinstance(expert, Elicited) else expert for expert in experts], weights)
    return mixed if how == "mixture" else _as_group(mixed)


def _as_group(mixed: Mapping[str, dist.Distribution] | RegressionMixture | dist.Distribution) -> StatedPrior:
    """One prior of the usual form in place of a mixture."""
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
