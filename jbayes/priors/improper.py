"""Priors that need not integrate to one."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool
from numpyro.distributions import Distribution, constraints


class Unnormalised(Distribution):
    """A prior that is normalised only where `proper` is true. Elsewhere the evidence means nothing."""

    @property
    def proper(self) -> bool | Bool[Array, ""]:
        return False

    def log_mass(self) -> Array:
        """The logarithm of what `log_prob` integrates to, or NaN where that is infinite."""
        return jnp.where(self.proper, 0, jnp.nan)


class Flat(Unnormalised):
    """The uniform prior on a range. It is improper unless that is an interval, and the log evidence is then NaN.

    Args:
        constraint: The range, as a NumPyro constraint.
        shape: The shape of the parameter.

    Example:
        >>> jb.priors.Flat(dist.constraints.real, shape=3).shape()
        (3,)
        >>> counts = jb.models.poisson("cracks", prior={"rate": jb.priors.Flat(dist.constraints.positive)})
        >>> jb.fit(counts, pd.DataFrame({"cracks": [3, 4]})).closed_form()[["shape", "rate"]]
           shape  rate
        0    8.0   2.0
    """

    pytree_data_fields = ("_support",)

    def __init__(
        self, constraint: constraints.Constraint = constraints.real, shape: tuple[int, ...] | int = ()
    ) -> None:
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

    def log_prob(self, value: ArrayLike) -> Array:
        support = self.support
        log_density = -jnp.log(support.upper_bound - support.lower_bound) if self.proper else 0.0
        return jnp.where(support(value), log_density, -jnp.inf)


def log_mass(prior: Distribution) -> Array:
    return prior.log_mass() if isinstance(prior, Unnormalised) else jnp.where(is_proper(prior), 0, jnp.nan)


def is_proper(prior: Distribution) -> bool | Bool[Array, ""]:
    if isinstance(prior, Unnormalised):
        return prior.proper
    if type(prior).__name__ == "ImproperUniform":
        return False
    return is_proper(prior.base_dist) if hasattr(prior, "base_dist") else True
