"""Whether a distribution's arguments are valid. Under `jit`, NumPyro gives Gamma(-0.5, 1) a finite density."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool
from numpyro.distributions import Distribution, constraints


def argument_checks(distribution: Distribution) -> Iterator[tuple[str, ArrayLike]]:
    """Each argument's name and whether it is valid, for the distribution and those inside it."""
    for name, constraint in distribution.arg_constraints.items():
        # Lazy arguments are left alone. Matrix checks cost an eigendecomposition, and a bad matrix gives NaN anyway.
        if name in vars(distribution) and not constraints.is_dependent(constraint) and constraint.event_dim < 2:
            yield name, constraint(getattr(distribution, name))
    if type(distribution).__name__ == "Uniform":
        yield "high", vars(distribution)["low"] < vars(distribution)["high"]
    if not distribution.arg_constraints or hasattr(distribution, "low"):
        for part in vars(distribution).values():
            for inner in part if isinstance(part, list | tuple) else [part]:
                if isinstance(inner, Distribution):
                    yield from argument_checks(inner)


def has_valid_arguments(distribution: Distribution) -> bool | Bool[Array, ""]:
    valid: bool | Array = True
    for _, check in argument_checks(distribution):
        valid = valid & jnp.all(check)
    return valid
