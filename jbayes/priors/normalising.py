"""The mass, centre and spread of a density of one variable that is known only up to a constant."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes._jax import loops

_NODES = 512
_ZOOMS = 5


class Normalised(NamedTuple):
    log_mass: Array
    centre: Array
    spread: Array
    proper: Array


def normalise(log_density: Callable[[Array], Array], reach: float) -> Normalised:
    """By the trapezoid rule, stretched by sinh about the mass so that it ends `reach` away.

    The density counts as proper where it has died away before those ends, and before any overflow.
    """

    def measure(centre: Array, spread: Array, density: Callable[[Array], Array] = log_density) -> Normalised:
        end = jnp.arcsinh(reach / spread)
        t, step = end * np.linspace(-1, 1, _NODES), 2 * end / (_NODES - 1)
        u, width = centre + spread * jnp.sinh(t), spread * jnp.cosh(t) * step
        known = jnp.isfinite(lax.stop_gradient(jax.vmap(density)(u)))
        terms = jax.vmap(density)(jnp.where(known, u, u[jnp.argmax(known)]))
        terms = jnp.where(known, terms + jnp.log(width), -jnp.inf)
        weight = jax.nn.softmax(terms)
        mean = jnp.sum(weight * u)
        sd = jnp.sqrt(jnp.sum(weight * ((u - mean) ** 2 + width**2 / 12)))
        # A cliff close by is an edge of the prior. Far out it is an overflow.
        remote = abs(u) > -0.4 * np.log(jnp.finfo(u.dtype).eps)
        last = known & ~(jnp.roll(known, 1) & jnp.roll(known, -1) & (np.arange(_NODES) % (_NODES - 1) > 0))
        return Normalised(jax.nn.logsumexp(terms), mean, sd, jnp.sum(jnp.where(last & remote, weight, 0)) < 1e-4)

    def zoom(_: Array, outline: tuple[Array, Array]) -> tuple[Array, Array]:
        return lax.stop_gradient(measure(*outline)[1:3])

    return measure(*loops.fori_loop(0, _ZOOMS, zoom, (jnp.zeros(()), jnp.ones(()))))
