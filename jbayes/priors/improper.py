"""Priors that need not integrate to one."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints


class Unnormalised(Distribution):
    """A prior that is normalised only where `proper` is true. Elsewhere the evidence means nothing."""

    @property
    def proper(self) -> Any:
        return False

    def log_mass(self) -> Any:
        """The logarithm of what `log_prob` integrates to, or NaN where that is infinite."""
        return jnp.where(self.proper, 0, jnp.nan)


class Flat(Unnormalised):
    """The uniform prior on a NumPyro constraint. It is improper unless that is an interval.

    >>> Flat(dist.constraints.positive), Flat(dist.constraints.real, shape=(3,))
    """

    pytree_data_fields = ("_support",)

    def __init__(self, constraint: Any = constraints.real, shape: tuple[int, ...] | int = ()) -> None:
        if not isinstance(constraint, constraints.Constraint):
            raise TypeError(
                f"{type(self).__name__} takes a constraint such as dist.constraints.positive, not {constraint!r}."
            )
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        split = len(shape) - constraint.event_dim
        if split < 0:
            raise ValueError(f"Flat({constraint}) needs the parameter's shape, such as shape=(3,).")
        self._support = constraint
        super().__init__(shape[:split], shape[split:])

    @property
    def proper(self) -> bool:
        return hasattr(self.support, "lower_bound") and hasattr(self.support, "upper_bound")

    def log_prob(self, value: Any) -> Array:
        support: Any = self.support
        level = -jnp.log(support.upper_bound - support.lower_bound) if self.proper else 0.0
        return jnp.where(support(value), level, -jnp.inf)


def log_mass(prior: Any) -> Any:
    return prior.log_mass() if isinstance(prior, Unnormalised) else jnp.where(is_proper(prior), 0, jnp.nan)


def is_proper(prior: Any) -> Any:
    if isinstance(prior, Unnormalised):
        return prior.proper
    if type(prior).__name__ == "ImproperUniform":
        return False
    return is_proper(prior.base_dist) if hasattr(prior, "base_dist") else True
