"""A mixture of Student t distributions that is fitted to the posterior, to carry Sobol points onto it.

Several components bend along a curved ridge, narrow down a funnel or sit on separate modes, all by one rule: weighted
EM on pilot points. The components have equal shares of the points. The last is the *defensive* component
of importance sampling: it is kept wider than the whole posterior.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import host, lanes, loops
from jbayes._jax.backend import on_cpu
from jbayes._jax.fusion import constant, flatten, stack
from jbayes._jax.precision import in_single
from jbayes._jax.reductions import largest, place_of_largest, total
from jbayes.engines.search import Findings
from jbayes.engines.search.modes import importance
from jbayes.model.density import Density
from jbayes.model.space import Space
from jbayes.model.status import Status
from jbayes.numerics import linalg, sobol
from jbayes.numerics.sobol import Noise
from jbayes.numerics.trees import choose, take

State = TypeVar("State")

DF = 6  # the degrees of freedom of every component
_POWERS = np.array([1.0, 0.6, 0.3, 0.1, 0.01])  # that temper weights too uneven to fit to
_DEFENSIVE_WIDTH = 1.5  # the last component's width, over the posterior's
_FITTED_WIDTH = 1.05  # the same for the others
_FIRST_WIDTH = 2.2  # EM narrows a component faster than it widens one
_GOOD_SHARE = 0.87  # of effective points, for each dimension, at which a fit is done
_MOST_ROUNDS = 32
_TABLE_ROUNDS = 4  # of fresh points; later rounds rotate the same ones
_POINTS_A_COORDINATE = 4.0  # effective points for each coordinate of each component, below which weights are tempered
_IDLE_SHARE = 0.25  # of an equal share of the mass; a component with less is moved
# A mode gets a component if its log mass is within the first of the best, or its `importance` over the second.
_MODE_MASS_RANGE, _LEAST_MODE_IMPORTANCE = 12, -5
_LEAST_TAIL_IMPORTANCE = -9  # likewise for a stretch of a tail


class Components(NamedTuple):
    """What a mixture's density needs, worked out once for all its points."""

    centres: Float[Array, "components dimension"]
    inverses: Float[Array, "components dimension dimension"]  # of the Cholesky factors
    peaks: Float[Array, " components"]  # of the components' densities, over exp(log_scale)
    log_scale: Float[Array, ""]

    def whiten(self, u: Array) -> list[Array]:
        """For each coordinate, the points in each component's basis."""
        offsets = [u[k] - self.centres[:, k, None] for k in range(len(u))]
        return [reduce(add, (self.inverses[:, i, k, None] * offsets[k] for k in range(i + 1))) for i in range(len(u))]

    def densities(self, whitened: list[Array]) -> tuple[Array, Array]:
        """Each component's density over exp(log_scale), and 1/(1 + r²/df)."""
        dimension = len(whitened)
        closeness = DF / sum((r * r for r in whitened), DF)
        power = closeness ** ((DF + dimension) // 2) * (jnp.sqrt(closeness) if dimension % 2 else 1)
        return self.peaks[:, None] * power, jnp.asarray(closeness)

    def total(self, u: Array) -> Array:
        return _sum_of_rows(lax.optimization_barrier(self.densities(self.whiten(u))[0]))

    def log_pdf(self, u: Float[Array, "dimension points"]) -> Float[Array, " points"]:
        return jnp.log(self.total(u)) + self.log_scale


class Mixture(NamedTuple):
    centres: Float[Array, "components dimension"]
    choleskys: Float[Array, "components dimension dimension"]

    def carry(self, z: Float[Array, "dimension points"]) -> Float[Array, "dimension points"]:
        """Send consecutive blocks of the standard points z through the components."""
        count, dimension = self.centres.shape
        blocks = z.reshape(dimension, count, -1)
        rows = [
            self.centres[:, i, None] + sum(self.choleskys[:, i, k, None] * blocks[k] for k in range(i + 1))
            for i in range(dimension)
        ]
        return stack([flatten(row) for row in rows])

    def widened(self) -> "Mixture":
        """With as many components again, of the whole posterior's shape and ever wider."""
        count = len(self.centres)
        wide = self.centres[-1] + 0 * self.centres, self.choleskys[-1] * np.geomspace(1.2, 12, count)[:, None, None]
        return Mixture(*(jnp.concatenate(both) for both in zip(self, wide, strict=True)))

    def prepared(self) -> "Components":
        count, dimension = self.centres.shape
        inverses = host.vmap(lambda cholesky: linalg.solve_lower(cholesky, jnp.eye(dimension)))(self.choleskys)
        log_volumes = host.vmap(linalg.log_determinant)(self.choleskys)
        reference = log_volumes.mean()
        constant = math.lgamma((DF + dimension) / 2) - math.lgamma(DF / 2) - dimension / 2 * math.log(DF * math.pi)
        return Components(
            self.centres, inverses, jnp.exp(reference - log_volumes), constant - reference - math.log(count)
        )

    @property
    def outline(self) -> tuple[Array, Array]:
        return self.centres[-1], self.choleskys[-1] / _DEFENSIVE_WIDTH


def fit(
    density: Density, findings: Findings, components: int, points: int, least: int, in_float32: bool = False
) -> tuple[Mixture, Array]:
    """Fit a mixture by EM, with `points` pilot points for each component in a round. Also gives the evaluations used.

    It takes at least `least` rounds, and more while the weights stay uneven.
    """
    dimension, count = density.space.dimension, components * points
    table = partial(Noise(count * _TABLE_ROUNDS, dimension).student, dimension, DF)
    rotations = sobol.rotations(_MOST_ROUNDS // _TABLE_ROUNDS, dimension)

    def improve(state: tuple[Mixture, Array, Array]) -> tuple[Mixture, Array, Array]:
        mixture, _, rounds = state

        def refit() -> tuple[Mixture, Array]:
            z = lax.dynamic_slice_in_dim(table(), rounds % _TABLE_ROUNDS * count, count, axis=1)
            u = mixture.carry(linalg.product(rotations[rounds // _TABLE_ROUNDS], z))
            return lax.stop_gradient(_refit(density, mixture, u, findings.moments))

        improved, efficiency = host.sweep(partial(in_single, refit) if in_float32 else refit)
        usable = jnp.isfinite(improved.centres.sum() + jnp.log(host.vmap(jnp.diagonal)(improved.choleskys)).sum())
        return choose(usable, improved, mixture), efficiency > _GOOD_SHARE**dimension, rounds + 1

    def unfinished(state: tuple[Mixture, Array, Array]) -> Array:
        _, good, rounds = state
        hopeful = (findings.status == Status.OK) & (rounds < jnp.minimum(3 * least + 4, _MOST_ROUNDS))
        return hopeful & ((rounds < least) | ~good)

    start = _first_guess(density, findings, components), jnp.asarray(False), jnp.asarray(0)
    mixture, _, rounds = loop_for(density)(unfinished, improve, start)
    return mixture, rounds * count


def loop_for(density: Density) -> Callable[[Callable[[State], Array], Callable[[State], State], State], State]:
    """The `while_loop` to use. An accelerator maps sections in lockstep, and some need ten times the usual points."""
    return loops.while_loop if on_cpu() or density.section.differentiable else lanes.uneven_while


def reinforce(space: Space, mixture: Mixture, findings: Findings, count: int) -> Mixture:
    """Add components on the stretches of the tails that have the fewest points for their part in a variance.

    EM goes by mass, so it leaves the neck of a funnel to rare points of huge weight.
    """
    ridge = findings.ridge
    assert ridge is not None
    places = jax.tree.map(lambda *x: jnp.concatenate(x), take(findings.modes, slice(1)), ridge)
    log_share = importance(space, places, findings.moments == 2)[1:]
    need = ridge.log_density + log_share - ridge.log_mass - mixture.prepared().log_pdf(ridge.position.T)
    need = jnp.where((log_share > _LEAST_TAIL_IMPORTANCE) & jnp.isfinite(need + log_share), need, -jnp.inf)
    chosen = jnp.argsort(-need)[np.arange(count) % len(need)]
    found = Mixture(ridge.position[chosen], ridge.cholesky[chosen])
    added = host.vmap(choose)(jnp.isfinite(need[chosen]), found, jax.tree.map(lambda x: x[-count:], mixture))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), added, mixture)


def _sum_of_rows(rows: Array) -> Array:
    """A sum that XLA vectorises."""
    return lax.optimization_barrier(reduce(add, rows))


def _first_guess(density: Density, findings: Findings, count: int) -> Mixture:
    """A component on each mode that might matter, the rest around the best one, and the last like the prior."""
    space, modes = density.space, findings.modes
    order = np.arange(count) % len(modes.log_mass)
    is_heavy = modes.log_mass[order] > modes.log_mass.max() - _MODE_MASS_RANGE
    own = is_heavy | (importance(space, modes)[order] > _LEAST_MODE_IMPORTANCE)
    own &= np.arange(count) < min(len(modes.log_mass), count * 2 // 3)
    source = jnp.where(own, order, 0)
    scatter = host.vmap(linalg.product)(modes.cholesky[source], constant(sobol.scattered(count, space.dimension).T))
    centres = modes.position[source] + jnp.where(own[:, None], 0, 0.8 * _FIRST_WIDTH * scatter)
    choleskys = modes.cholesky[source] * _FIRST_WIDTH * np.resize([1.0, 1.4], count)[:, None, None]
    wide = jnp.where(space.vague, 3 * linalg.row_norms(modes.cholesky[0]), space.spread)
    return Mixture(
        centres.at[-1].set(jnp.where(space.vague, modes.position[0], space.centre)),
        choleskys.at[-1].set(jnp.diag(wide)),
    )


def _refit(density: Density, mixture: Mixture, u: Array, moments: Array) -> tuple[Mixture, Array]:
    """One step of weighted EM: a better mixture, and the effective share of the points from this one."""
    count, dimension = mixture.centres.shape
    nodes = density.nodes(u)
    components = mixture.prepared()
    whitened = components.whiten(u)
    densities, closeness = lax.optimization_barrier(components.densities(whitened))
    of_fitted = _sum_of_rows(densities[:-1])
    log_weight = lax.optimization_barrier(nodes.log_density - jnp.log(of_fitted + densities[-1]))
    weight, untempered = _temper(log_weight, _POINTS_A_COORDINATE * count * dimension)
    weight *= _tail_interest(nodes.values, nodes.variance, weight, moments)
    weight = lax.optimization_barrier(weight / total(weight))
    efficiency = jnp.where(untempered, 1 / (len(weight) * total(weight, weight)), 0)

    # The defensive component follows the whole posterior. Its own points are shared among the others, which draws
    # them there.
    fitted = np.arange(count)[:, None] < count - 1
    responsibilities = (
        jnp.where(fitted, densities * (1 / jnp.maximum(of_fitted, np.finfo(np.float32).tiny)), 1) * weight
    )
    mass = total(responsibilities)
    effective = mass**2 / total(responsibilities, responsibilities)
    latent = responsibilities * jnp.where(fitted, closeness, 1)
    mean, covariance = _local_moments(mixture, [r[-1] for r in whitened], latent)
    # Few effective points move a component only part of the way.
    trust = jnp.nan_to_num(effective / (effective + dimension + 2))[:, None]
    size = np.where(fitted, _FITTED_WIDTH, _DEFENSIVE_WIDTH)[:, :, None] ** 2
    covariance = trust[:, :, None] * covariance * size + (1 - trust[:, :, None]) * np.eye(dimension)
    centres = mixture.centres + host.vmap(linalg.product)(mixture.choleskys, mean * jnp.sqrt(trust))
    choleskys = host.vmap(lambda cholesky, c: linalg.product(cholesky, linalg.cholesky(c)))(
        mixture.choleskys, covariance
    )

    # The idlest component goes to where points are scarcest.
    idlest, neediest = jnp.argmin(mass[:-1]), place_of_largest(weight)
    moves = (np.arange(count) == idlest) & (mass[idlest] < _IDLE_SHARE / count)
    nearest = choleskys[jnp.argmax(densities[:-1, neediest])]
    centres, choleskys = (
        jnp.where(moves[:, None], u[:, neediest], centres),
        jnp.where(moves[:, None, None], nearest, choleskys),
    )
    return Mixture(centres, choleskys), efficiency


def _local_moments(mixture: Mixture, z: list[Array], weights: Array) -> tuple[Array, Array]:
    """Each component's weighted mean and covariance in its own whitened axes, from points z in the last one's."""
    dimension = len(z)
    first, second = np.triu_indices(dimension + 1)
    terms = [jnp.ones_like(z[0]), *z]
    products = stack([terms[i] * terms[j] for i, j in zip(first, second, strict=True)])
    sums = total(weights[:, None], products)  # a matmul this small is slower
    place = np.zeros((dimension + 1, dimension + 1), int)
    place[first, second] = place[second, first] = np.arange(len(first))

    def move(centre: Array, cholesky: Array, gram: Array) -> tuple[Array, Array]:
        change = linalg.solve_lower(cholesky, jnp.column_stack([mixture.centres[-1] - centre, mixture.choleskys[-1]]))
        mean, transform = gram[0], change[:, 1:]
        covariance = (gram - mean[:, None] * mean[None, :])[1:, 1:]
        return linalg.product(change, mean), linalg.product(linalg.product(transform, covariance), transform.T)

    mean, covariance = host.vmap(move)(*mixture, (sums / sums[:, :1])[:, place])
    return jnp.nan_to_num(mean), jnp.nan_to_num(covariance)


def _temper(log_weight: Array, wanted: float) -> tuple[Array, Array]:
    """The weights to the highest power that leaves enough effective points to fit to, and whether that is one."""
    relative = jnp.where(jnp.isfinite(log_weight), log_weight, -jnp.inf)
    powers = jnp.asarray(_POWERS, log_weight.dtype)
    weights = lax.optimization_barrier(jnp.exp(powers[:, None] * (relative - largest(relative))))
    masses = total(weights)
    enough = masses**2 > wanted * total(weights, weights)
    chosen = jnp.argmax(enough | (np.arange(len(powers)) == len(powers) - 1))
    return lax.optimization_barrier(linalg.at(weights, chosen) / linalg.at(masses, chosen)), enough[0]


def _tail_interest(values: Array, variance: Array, weight: Array, moments: Array) -> Array:
    """Sds and outer quantiles rest on the tails, so those deserve more points than their mass alone would get."""
    values = jnp.where(weight > 0, values, 0)
    square = (values - total(weight, values)[:, None]) ** 2 + jnp.where(weight > 0, variance, 0)
    square = square * jnp.nan_to_num(1 / total(weight, square), posinf=0)[:, None]
    square = jnp.fmin(square, jnp.where(moments[:, None] == 2, 1e4, 4))
    return jnp.sqrt(1 + 6 * _sum_of_rows(lax.optimization_barrier(square**2)) / len(square))
