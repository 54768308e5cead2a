"""A mixture of Student t distributions that is fitted to the posterior, to carry Sobol points onto it.

Several components bend along a curved ridge, narrow down a funnel or sit on separate modes, all by one rule: weighted
EM on pilot points. The components have equal shares of the points. The last is kept wide, as a defence.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.density import Density
from jbayes.exploration import Findings
from jbayes.numerics import linalg, sobol
from jbayes.numerics.sobol import Noise

_POWERS = np.array([1.0, 0.7, 0.5, 0.3, 0.15, 0.05, 0.01, 0.0])
_DEFENCE = 2.0


def degrees_of_freedom(dimension: int) -> int:
    return 8


class Mixture(NamedTuple):
    centres: Array
    frames: Array

    @property
    def df(self) -> int:
        return degrees_of_freedom(self.centres.shape[-1])

    def carry(self, z: Array) -> Array:
        """Send consecutive blocks of the standard points z through the components."""
        count, dimension = self.centres.shape
        blocks = z.reshape(dimension, count, -1)
        rows = [
            self.centres[:, i, None] + sum(self.frames[:, i, k, None] * blocks[k] for k in range(i + 1))
            for i in range(dimension)
        ]
        return jnp.stack(rows).reshape(dimension, -1)

    def _whiten(self, u: Array) -> list[Array]:
        """For each coordinate, the points in each component's frame."""
        dimension = len(u)
        inverse = jax.vmap(lambda frame: linalg.solve_lower(frame, jnp.eye(dimension)))(self.frames)
        offsets = [u[k] - self.centres[:, k, None] for k in range(dimension)]
        return [sum(inverse[:, i, k, None] * offsets[k] for k in range(i + 1)) for i in range(dimension)]

    def _densities(self, whitened: list[Array]) -> tuple[Array, Array, Array]:
        """Each component's density over exp(log scale), that log scale, and 1/(1 + r²/df)."""
        count, dimension = self.centres.shape
        df = self.df
        log_volumes = jax.vmap(linalg.log_determinant)(self.frames)
        reference = log_volumes.mean()
        closeness = df / (df + sum(r * r for r in whitened))
        power = closeness ** ((df + dimension) // 2) * (jnp.sqrt(closeness) if dimension % 2 else 1)
        constant = lax.lgamma((df + dimension) / 2) - lax.lgamma(df / 2) - dimension / 2 * np.log(df * np.pi)
        return jnp.exp(reference - log_volumes)[:, None] * power, constant - reference - np.log(count), closeness

    def log_pdf(self, u: Array) -> Array:
        densities, log_scale, _ = self._densities(self._whiten(u))
        return jnp.log(densities.sum(axis=0)) + log_scale

    @property
    def outline(self) -> tuple[Array, Array]:
        return self.centres[-1], self.frames[-1] / _DEFENCE


def fit(density: Density, findings: Findings, components: int, points: int, rounds: int) -> Mixture:
    dimension = density.space.dimension
    total = components * points
    table = Noise(total * min(rounds, 4), dimension).student(dimension, degrees_of_freedom(dimension))
    turns = sobol.rotations(rounds, dimension)

    def improve(round: Array, mixture: Mixture) -> Mixture:
        z = lax.dynamic_slice_in_dim(table, round % 4 * total, total, axis=1)
        improved = _refit(density, mixture, mixture.carry(linalg.product(turns[round // 4], z)), findings.moments)
        usable = jnp.isfinite(improved.centres.sum() + jnp.log(jax.vmap(jnp.diagonal)(improved.frames)).sum())
        return lax.stop_gradient(jax.tree.map(lambda new, old: jnp.where(usable, new, old), improved, mixture))

    return lax.fori_loop(0, rounds, improve, _first_guess(density, findings, components))


def _first_guess(density: Density, findings: Findings, count: int) -> Mixture:
    """A component on each mode that might matter, the rest around the best one, and the last like the prior."""
    space, modes = density.space, findings.modes
    order = jnp.argsort(-modes.log_mass)[np.arange(count) % len(modes.log_mass)]
    own = (modes.log_mass[order] > modes.log_mass.max() - 12) & (
        np.arange(count) < min(len(modes.log_mass), count * 2 // 3)
    )
    source = jnp.where(own, order, 0)
    scatter = jax.vmap(linalg.product)(modes.frame[source], sobol.constant(sobol.normal(count, space.dimension).T))
    centres = modes.position[source] + jnp.where(own[:, None], 0, 0.8 * scatter)
    frames = modes.frame[source] * np.resize([1.0, 1.4], count)[:, None, None]
    wide = jnp.where(space.vague, 3 * linalg.row_norms(modes.frame[0]), space.spread)
    return Mixture(
        centres.at[-1].set(jnp.where(space.vague, modes.position[0], space.centre)), frames.at[-1].set(jnp.diag(wide))
    )


def _refit(density: Density, mixture: Mixture, u: Array, moments: Array) -> Mixture:
    count, dimension = mixture.centres.shape
    nodes = density.nodes(u)
    whitened = mixture._whiten(u)
    densities, _, closeness = mixture._densities(whitened)
    proposal = densities.sum(axis=0)
    weight = _flatten(nodes.log_density - jnp.log(proposal), 4.0 * count * dimension)
    weight *= _tail_interest(nodes.values, nodes.variance, weight, moments)
    weight /= weight.sum()

    # The defence follows the whole posterior. Its own points are shared among the others, which draws them there.
    fitted = np.arange(count)[:, None] < count - 1
    shares = jnp.where(fitted, densities / jnp.maximum(densities[:-1].sum(axis=0), jnp.finfo(u.dtype).tiny), 1) * weight
    mass = shares.sum(axis=1)
    effective = mass**2 / jnp.sum(shares**2, axis=1)
    latent = shares * jnp.where(fitted, closeness, 1)
    features = jnp.stack([jnp.ones_like(latent), *whitened], axis=1)
    gram = jnp.einsum("kin,kjn->kij", features * latent[:, None], features, precision="highest")
    gram /= gram[:, :1, :1]
    # Few effective points move a component only part of the way.
    trust = jnp.nan_to_num(effective / (effective + dimension + 2))[:, None]
    mean = jnp.nan_to_num(gram[:, 0, 1:])
    covariance = jnp.nan_to_num(gram[:, 1:, 1:]) - mean[:, :, None] * mean[:, None, :]
    size = np.where(fitted, 1.1, _DEFENCE)[:, :, None] ** 2
    covariance = trust[:, :, None] * covariance * size + (1 - trust[:, :, None]) * np.eye(dimension)
    centres = mixture.centres + jax.vmap(linalg.product)(mixture.frames, mean * jnp.sqrt(trust))
    frames = jax.vmap(lambda frame, c: linalg.product(frame, linalg.cholesky(c)))(mixture.frames, covariance)

    # The idlest component goes to where points are scarcest.
    idlest, neediest = jnp.argmin(mass[:-1]), jnp.argmax(weight)
    moves = (np.arange(count) == idlest) & (mass[idlest] < 0.25 / count)
    nearest = frames[jnp.argmax(densities[:-1, neediest])]
    return Mixture(jnp.where(moves[:, None], u[:, neediest], centres), jnp.where(moves[:, None, None], nearest, frames))


def _flatten(log_weight: Array, wanted: float) -> Array:
    """The weights to the highest power that leaves enough effective points to fit to."""
    relative = jnp.where(jnp.isfinite(log_weight), log_weight, -jnp.inf)
    relative -= relative.max()
    powers = jnp.asarray(_POWERS[:-1], log_weight.dtype)
    weights = jnp.exp(powers[:, None] * relative)
    enough = weights.sum(axis=1) ** 2 > wanted * jnp.sum(weights**2, axis=1)
    weight = jnp.exp(powers[jnp.argmax(enough | (np.arange(len(powers)) == len(powers) - 1))] * relative)
    return weight / weight.sum()


def _tail_interest(values: Array, variance: Array, weight: Array, moments: Array) -> Array:
    """Sds and outer quantiles rest on the tails, so those deserve more points than their mass alone would get."""
    values = jnp.where(weight > 0, values, 0)
    square = (values - jnp.sum(weight * values, axis=1, keepdims=True)) ** 2 + jnp.where(weight > 0, variance, 0)
    square = jnp.nan_to_num(square / jnp.sum(weight * square, axis=1, keepdims=True))
    square = jnp.minimum(square, jnp.where(moments[:, None] == 2, 1e4, 4))
    return jnp.sqrt(1 + 0.5 * jnp.mean(square**2, axis=0))
