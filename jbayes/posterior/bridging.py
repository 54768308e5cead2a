"""The mass of the unnormalised posterior, from any law's points. Ratios of it hold even under an improper prior.

For f with the mass Z, and any density q, the geometric bridge (Meng and Wong, 1996) is Z = E_q[√(f/q)] / E_f[√(q/f)].
Both terms have a finite variance, whatever the tails. Here q is the normal with the posterior's mean and covariance.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes._jax import host
from jbayes.engines.contract import Law
from jbayes.model.density import Density
from jbayes.numerics import linalg
from jbayes.numerics.sobol import Noise
from jbayes.posterior import functionals
from jbayes.posterior.summaries import Summaries, Way

_NORMAL_POINTS = 4096


def log_mass(density: Density, law: Law) -> Summaries:
    parameters, points = functionals.weighted_points(density, law, functionals.noise_for(density, law, Way.POINTS))
    u, weight = host.vmap(density.space.unconstrain, out_axes=1)(parameters), points.weight
    if not density.space.free_shapes:  # all are linear, and the one coordinate is a standard normal that nothing reads
        return Summaries(density(jnp.zeros(1)) + np.log(2 * np.pi) / 2, jnp.zeros(()))
    # A point that has rounded onto a bound has no coordinates.
    is_inside = jnp.isfinite(u).all(axis=0)
    lost = jnp.sum(jnp.where(is_inside, 0, weight))
    u, weight = jnp.where(is_inside, u, 0), jnp.where(is_inside, weight, 0)
    centre = jnp.sum(weight * u, axis=1, keepdims=True)
    cholesky = linalg.cholesky(jnp.matmul(weight * (u - centre), (u - centre).T, precision="highest"))
    log_peak = -linalg.log_determinant(cholesky) - len(u) * np.log(2 * np.pi) / 2

    def half_log_ratio(u: Array, z: Array) -> Array:
        return (density.nodes(u).log_density - log_peak + jnp.sum(z**2, axis=0) / 2) / 2

    z = Noise(_NORMAL_POINTS, len(u)).normal()
    even = jnp.full(_NORMAL_POINTS, 1 / _NORMAL_POINTS)
    above, of_normal = _log_mean(even, half_log_ratio(centre + linalg.product(cholesky, z), z))
    below, of_posterior = _log_mean(weight, -half_log_ratio(u, linalg.solve_lower(cholesky, u - centre)))
    return Summaries(above - below, jnp.hypot(of_normal, points.margin * of_posterior) + lost)


def _log_mean(weight: Array, log_factor: Array) -> tuple[Array, Array]:
    """The logarithm of a factor's weighted mean, and its standard error if the points were independent."""
    log_mean, share = functionals.tilt(jnp.log(weight), log_factor)
    return log_mean, jnp.sqrt(jnp.sum((share - weight) ** 2))
