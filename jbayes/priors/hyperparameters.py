"""The numbers of a prior that can be learned, as one unconstrained vector."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import biject_to, constraints

from jbayes.priors.mixtures import RegressionMixture
from jbayes.priors.normal_inverse_gamma import NormalInverseGamma
from jbayes.priors.packing import Named

_RANGES = {
    "real": constraints.real,
    "positive": constraints.positive,
    "simplex": constraints.simplex,
    "definite": constraints.positive_definite,
}
_REGRESSION = {"mean": "real", "relative_precision": "definite", "sum_squares": "positive", "df": "positive"}


class Number(NamedTuple):
    """One leaf of a packed prior."""

    label: str
    range: str | None  # a key of _RANGES, or None for a number that stays as it is
    shape: tuple[int, ...]

    @property
    def transform(self) -> Any:
        return biject_to(_RANGES[str(self.range)])

    @property
    def free_shape(self) -> tuple[int, ...]:
        return tuple(self.transform.inverse_shape(self.shape))


def numbers_of(packed: Any, prefix: str, learned: bool) -> list[Number]:
    """In the order of its leaves. Numbers that bound the prior's range are never learned."""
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
            Number(start + name, kind if learned else None, np.shape(leaf))
            for (name, kind), leaf in zip(ranges.items(), jax.tree.leaves(node), strict=False)
        ]
    return found


def _range(kind: Any, name: str) -> str | None:
    constraint = kind.arg_constraints[name]
    if name in ("low", "high") or (kind is dist.Pareto and name == "scale"):
        return None
    constraint = (
        constraints.positive if name in ("df", "sum_squares") else getattr(constraint, "base_constraint", constraint)
    )
    return next((key for key, known in _RANGES.items() if type(constraint) is type(known)), None)


@dataclass(frozen=True)
class Hyperparameters:
    numbers: tuple[Number, ...]

    @property
    def learned(self) -> list[Number]:
        return [number for number in self.numbers if number.range]

    @property
    def is_location(self) -> np.ndarray:
        """For each entry of the vector, whether it is in the units of the data."""
        return np.concatenate([np.full(math.prod(n.free_shape), n.range == "real") for n in self.learned])

    def vector(self, leaves: list[Any]) -> Array:
        pairs = zip(self.numbers, leaves, strict=True)
        return jnp.concatenate([jnp.ravel(n.transform.inv(jnp.asarray(leaf))) for n, leaf in pairs if n.range])

    def leaves(self, vector: Array, others: list[Any]) -> list[Any]:
        found, start = list(others), 0
        for k, number in enumerate(self.numbers):
            if number.range:
                stop = start + math.prod(number.free_shape)
                found[k], start = number.transform(vector[start:stop].reshape(number.free_shape)), stop
        return found
