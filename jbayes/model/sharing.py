"""What a section is told of the parameters that all sections share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpyro.distributions import Distribution

from jbayes.priors.dependent import Given

Numbers = Array | np.ndarray  # NumPy's arrays in a fit, and JAX's inside a program
Values = dict[str, Any]  # by parameter. The arrays are either all NumPy's or all JAX's, as for `Numbers`.
Prior: TypeAlias = Distribution | Given  # of one parameter
Priors = Mapping[str, Prior]
Shared = Priors | None  # as `shared=` takes them


class SharedPoints(NamedTuple):
    """The posterior of the shared parameters, as weighted points along a first axis, of which some lie far out."""

    values: Values
    standard: Float[Numbers, "points dimension"]  # their unconstrained coordinates, less the mean and whitened
    log_weight: Float[Numbers, " points"]
    strata: Int[Numbers, " draws"]  # the indexes of the points in a stratified sample, with neighbours together
    log_strata_weight: Float[Numbers, " draws"]
    sigma_points: Values  # at the mean, then √d sds up each of the d axes, and then as far down
    report: Any  # the `Report` of the engine that found them
    used: Numbers  # how many sections inform them
    left_out: Numbers  # how many sections have rows, but no posterior


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Known:
    """What a model holds of its shared parameters: values to condition on and, after a fit, their posterior."""

    values: Values
    points: SharedPoints | None = None
    is_near_normal: bool = field(default=False, metadata={"static": True})  # so that sigma points can stand for it
    is_final: bool = field(default=False, metadata={"static": True})  # a fit takes the points as they are

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: value.shape for name, value in self.values.items()}


class AllPriors(dict[str, Prior]):
    """Shared priors and a section's own. A ready model takes its parameters from these, and leaves the rest."""


def conditioned(prior: Prior, values: Mapping[str, Numbers]) -> Prior:
    """The prior, with those of its parents filled in that have values."""
    if not isinstance(prior, Given) or not any(name in values for name in prior.names):
        return prior
    rest = tuple(name for name in prior.names if name not in values)
    remaining = Given(rest, partial(_filled_in, prior, values, rest))
    if rest:
        return remaining
    # A range that may move stays behind a `Given`, so that quantiles are not sought on a scale that moves with it.
    found = remaining.function()
    return found if all(isinstance(bound, int | float) for bound in jax.tree.leaves(found.support)) else remaining


def _filled_in(prior: Given, values: Mapping[str, Numbers], names: tuple[str, ...], *others: Array) -> Distribution:
    both = {**values, **dict(zip(names, others, strict=True))}
    return prior.function(*(both[name] for name in prior.names))
