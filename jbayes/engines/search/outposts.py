"""Outposts: points far from the mode that may hold part of a moment without being peaks, as on a plateau or a ridge.

A search keeps those that would matter most. A rule that has no nodes at one counts it as error.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import host
from jbayes.model.space import Space
from jbayes.numerics import linalg
from jbayes.numerics.newton import Laplace

FAR = 8.0  # sds from the mode; every rule covers what is nearer


def among(
    space: Space,
    mode: Laplace,
    points: Float[Array, "dimension points"],
    log_densities: Float[Array, " points"],
    count: int,
) -> Laplace:
    """The `count` that matter most among the columns of `points`. Each is taken to stand for half a prior sd."""
    cell = jnp.maximum(space.spread / 2, linalg.row_norms(mode.cholesky) / 2)
    is_far = jnp.sum(linalg.solve_lower(mode.cholesky, points - mode.position[:, None]) ** 2, axis=0) > FAR**2
    log_mass = jnp.where(is_far, log_densities + jnp.log(cell).sum(), -jnp.inf)
    worth = log_mass + jnp.log(1 + remoteness(space, points.T, *values_and_sds(space, mode)))
    chosen = jnp.argmax(lax.optimization_barrier(worth))[None] if count == 1 else lax.top_k(worth, count)[1]
    cholesky = jnp.broadcast_to(cell * np.eye(len(cell)), (count, len(cell), len(cell)))
    return Laplace(points.T[chosen], cholesky, log_densities[chosen], log_mass[chosen])


def values_and_sds(space: Space, mode: Laplace) -> tuple[Float[Array, " elements"], Float[Array, " elements"]]:
    """Of each element, on its own scale. They are NaN for one that is integrated out."""
    values = host.vmap(space.free_values)(jnp.vstack([mode.position, mode.position + mode.cholesky.T]))
    return values[0], jnp.sqrt(jnp.sum((values[1:] - values[0]) ** 2, axis=0))


def remoteness(
    space: Space,
    positions: Float[Array, "points dimension"],
    mean: Float[Array, " elements"],
    sd: Float[Array, " elements"],
) -> Float[Array, " points"]:
    """Each position's squared distance from the mean, in sds of the element for which that is most."""
    squares = ((host.vmap(space.free_values)(positions) - mean) / sd) ** 2
    return jnp.where(jnp.isfinite(squares), squares, 0).max(axis=1)
