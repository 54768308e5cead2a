"""The numbers of a prior that empirical Bayes can learn, as one unconstrained vector.

A hyperparameter is one argument of a prior, such as a gamma's rate. It is one leaf of the packed prior (`packing.py`).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform

from jbayes.numerics.newton import Laplace
from jbayes.priors.improper import Unnormalised
from jbayes.priors.mixtures import RegressionMixture
from jbayes.priors.normal_inverse_gamma import NormalInverseGamma
from jbayes.priors.packing import Named

_RANGES = {
    "real": constraints.real,
    "positive": constraints.positive,
    "simplex": constraints.simplex,
    "definite": constraints.positive_definite,
}
_REACH = 9.0  # e-folds from its start, within which a positive number is sought
_FIRST_SPREAD = 1.5  # e-folds, of the first search
_SPREAD_NEAR_A_MODE = 1.5  # of the next, in the mode's sds. Far from it the evidences are slow to find.
_REGRESSION = {"mean": "real", "relative_precision": "definite", "sum_squares": "positive", "df": "positive"}


class Hyperparameter(NamedTuple):
    """One leaf of a packed prior."""

    label: str
    range: str | None  # a key of _RANGES, or None for a number that stays as it is
    shape: tuple[int, ...]
    spread_power: float = 0.0  # the prior's spread goes as this power of the number

    @property
    def transform(self) -> Transform:
        return biject_to(_RANGES[str(self.range)])

    @property
    def coordinates(self) -> str:
        """The name of its unconstrained coordinates."""
        return {"real": self.label, "positive": f"log {self.label}"}.get(str(self.range), f"{self.label} unconstrained")

    @property
    def free_shape(self) -> tuple[int, ...]:
        """The shape of its unconstrained coordinates."""
        return tuple(self.transform.inverse_shape(self.shape))

    def is_pivot(self, places: np.ndarray) -> np.ndarray:
        """Which coordinates of a positive definite matrix are the logarithms of its Cholesky factor's diagonal."""
        return places % self.free_shape[-1] >= self.free_shape[-1] - self.shape[-1]


def hyperparameters_of(packed: PyTree, prefix: str, learned: bool) -> list[Hyperparameter]:
    """The hyperparameters of a packed prior, in the order of its leaves. Bounds of its range are never learned."""
    found = []
    nodes = jax.tree.leaves(packed, is_leaf=lambda x: isinstance(x, Named | NormalInverseGamma | RegressionMixture))
    for place, node in enumerate(nodes):
        ranges: dict[str, str | None]
        if isinstance(node, Named):
            ranges = {name: _range(node.kind, name) for name in sorted(node.arguments)}
        elif isinstance(node, RegressionMixture):
            ranges = {"weights": "simplex", **_REGRESSION}
        else:
            ranges = dict(_REGRESSION) if isinstance(node, NormalInverseGamma) else {"": None}
        start = prefix + f"{place}." * (len(nodes) > 1)
        found += [
            Hyperparameter(start + name, kind if learned else None, np.shape(leaf), _spread_power(name, list(ranges)))
            for (name, kind), leaf in zip(ranges.items(), jax.tree.leaves(node), strict=False)
        ]
    return found


def _spread_power(name: str, names: list[str]) -> float:
    if name.startswith("concentration"):
        return -0.5 / sum(other.startswith("concentration") for other in names)
    return {"scale": float("loc" in names), "df": -0.5, "relative_precision": -0.5}.get(name, 0.0)


class Vague(Unnormalised):
    """The prior of one hyperparameter's coordinates: uniform on the location or the spread of the sections' prior.

    With three sections or more the posterior is proper. It does not depend on `start`, which only centres a wide box.
    It is on the coordinates because a number such as a df has tails too heavy for a mean, which no section needs.
    `centre` and `spread` say only where a search should look.
    """

    pytree_data_fields = ("start", "centre", "spread")
    pytree_aux_fields = ("number",)
    support = constraints.real

    def __init__(self, number: Hyperparameter, start: Array, centre: Array, spread: Array) -> None:
        self.number, self.start, self.centre, self.spread = number, start, centre, spread
        super().__init__(number.free_shape, ())

    @property
    def proper(self) -> bool:
        """True, so that the quick search is tried. A few sections make the posterior proper."""
        return True

    @property
    def outline(self) -> tuple[Array, Array]:
        return self.centre, self.spread

    def log_prob(self, value: ArrayLike) -> Array:
        number = self.number
        if number.range == "real":
            return jnp.zeros_like(value)
        steps = jnp.subtract(value, self.start)
        log_spread = number.spread_power * steps
        if number.range == "definite":
            is_pivot = number.is_pivot(np.arange(steps.shape[-1]))
            log_spread, steps = 2 * log_spread * is_pivot, steps * is_pivot
        return log_spread - jnp.maximum(jnp.abs(steps) - _REACH, 0) ** 2


def _range(kind: type[dist.Distribution], name: str) -> str | None:
    constraint = kind.arg_constraints[name]
    if name in ("low", "high") or (kind is dist.Pareto and name == "scale"):
        return None
    constraint = (
        constraints.positive if name in ("df", "sum_squares") else getattr(constraint, "base_constraint", constraint)
    )
    return next((key for key, known in _RANGES.items() if type(constraint) is type(known)), None)


@dataclass(frozen=True)
class Hyperparameters:
    """Converts between the leaves of a packed prior and the vector of those that are learned."""

    numbers: tuple[Hyperparameter, ...]

    @property
    def learned(self) -> list[Hyperparameter]:
        return [number for number in self.numbers if number.range]

    @property
    def is_logarithm(self) -> np.ndarray:
        """For each entry of the vector, whether it has no units."""

        def of_number(number: Hyperparameter) -> np.ndarray:
            places = np.arange(math.prod(number.free_shape))
            return (
                number.is_pivot(places) if number.range == "definite" else np.full(len(places), number.range != "real")
            )

        return np.concatenate([of_number(number) for number in self.learned])

    def vector(self, leaves: Sequence[ArrayLike]) -> Float[Array, " dimension"]:
        pairs = zip(self.numbers, leaves, strict=True)
        return jnp.concatenate([jnp.ravel(n.transform.inv(jnp.asarray(leaf, float))) for n, leaf in pairs if n.range])

    def vague_priors(self, start: Array, near: Laplace | None) -> dict[str, Vague]:
        """The priors of the coordinates. They are searched `near` a mode, or else widely about `start`."""
        if near is None:
            is_real = np.concatenate([np.full(n.free_shape, n.range == "real").ravel() for n in self.learned])
            centre, spread = start, jnp.where(is_real, 2 + jnp.abs(start), _FIRST_SPREAD)
        else:
            centre, spread = near.position, _SPREAD_NEAR_A_MODE * jnp.linalg.norm(near.cholesky, axis=1)
        parts = zip(self.learned, *map(self._split, (start, centre, spread)), strict=True)
        return {number.coordinates: Vague(number, *own) for number, *own in parts}

    def _split(self, vector: Float[Array, " dimension"]) -> list[Array]:
        """Each learned hyperparameter's coordinates."""
        ends = np.cumsum([math.prod(number.free_shape) for number in self.learned])
        return [x.reshape(n.free_shape) for n, x in zip(self.learned, jnp.split(vector, ends[:-1]), strict=True)]

    def leaves(self, vector: Float[Array, " dimension"], others: Sequence[ArrayLike]) -> list[ArrayLike]:
        """The leaves that `vector` stands for, with `others` in the places of those that are not learned."""
        parts = iter(self._split(vector))
        return [n.transform(next(parts)) if n.range else x for n, x in zip(self.numbers, others, strict=True)]
