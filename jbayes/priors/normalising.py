"""The mass, centre and spread of a density of one variable that is known only up to a constant."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jbayes._jax import loops

_NODES = 512
_ZOOMS = 5  # times that the nodes are moved to the mean and sd last found
_MOST_END_MASS = 1e-4  # the share on the outermost nodes, beyond which a density has not died away and is improper


class Normalised(NamedTuple):
    log_mass: Float[Array, ""]
    centre: Float[Array, ""]  # the mean
    spread: Float[Array, ""]  # the sd
    proper: Bool[Array, ""]


def normalise(log_density: Callable[[Array], Array], reach: float) -> Normalised:
    """Integrate by the trapezoid rule, on nodes that sinh stretches about the mass so that they end `reach` away.

    The density counts as proper where it has died away before those ends, and before any overflow.
    """

    def measure(centre: Array, spread: Array, density: Callable[[Array], Array] = log_density) -> Normalised:
        end = jnp.arcsinh(reach / spread)
        t, step = end * np.linspace(-1, 1, _NODES), 2 * end / (_NODES - 1)
        u, width = centre + spread * jnp.sinh(t), spread * jnp.cosh(t) * step
        is_finite = jnp.isfinite(lax.stop_gradient(jax.vmap(density)(u)))
        terms = jax.vmap(density)(jnp.where(is_finite, u, u[jnp.argmax(is_finite)]))
        terms = jnp.where(is_finite, terms + jnp.log(width), -jnp.inf)
        weight = jax.nn.softmax(terms)
        mean = jnp.sum(weight * u)
        sd = jnp.sqrt(jnp.sum(weight * ((u - mean) ** 2 + width**2 / 12)))
        # A cliff close by is an edge of the prior. Far out it is an overflow.
        is_remote = abs(u) > -0.4 * np.log(jnp.finfo(u.dtype).eps)
        is_interior = jnp.roll(is_finite, 1) & jnp.roll(is_finite, -1) & (np.arange(_NODES) % (_NODES - 1) > 0)
        is_outermost = is_finite & ~is_interior
        log_mass = jax.nn.logsumexp(terms)
        end_mass = jnp.sum(jnp.where(is_outermost & is_remote, weight, 0))
        return Normalised(log_mass, mean, sd, end_mass < _MOST_END_MASS)

    def zoom(_: Array, outline: tuple[Array, Array]) -> tuple[Array, Array]:
        found = measure(*outline)
        return lax.stop_gradient((found.centre, found.spread))

    return measure(*loops.fori_loop(0, _ZOOMS, zoom, (jnp.zeros(()), jnp.ones(()))))
