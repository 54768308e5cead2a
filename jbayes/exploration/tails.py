"""Follow each tail of the posterior far out, to see whether its mass, means and variances are finite.

One coordinate is pushed out in growing steps while the others climb back onto the ridge, so the path follows funnels
and cones. Laplace's formula then gives the marginal density along it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.density import Density
from jbayes.numerics import linalg, loops, newton
from jbayes.numerics.newton import Spot
from jbayes.numerics.trees import choose

_STEPS = 10
_GONE = 50.0  # nats; further down, a plateau is more likely a library's clipping than the model
_FLAT = np.array([0.005, 0.02, 0.02])  # rates of decay that count as none, for the mass and two moments
_SLUGGISH = 0.2


class Tails(NamedTuple):
    improper: Array
    moments: Array  # for each element, how many of its mean and variance exist
    lightness: Array  # N points miss a share N^−lightness of the variance that is slowest to converge
    sluggish: Array  # the mass on a log scale falls so slowly that some of it lies past where floats end
    ridge: Spot  # the stretches of each path, as if they were modes
    evaluations: Array


class _Walk(NamedTuple):
    step: Array
    spot: Spot
    heading: Array  # how the ridge moves with the pushed coordinate
    levels: Array  # log of the density times each element's distance to the powers 0, 1 and 2
    rates: Array  # how fast they last changed
    log_prior: Array
    prior_rate: Array
    gone: Array
    ridge: Spot
    evaluations: Array


def follow(density: Density, mode: Spot) -> Tails:
    size = density.space.dimension
    axes, sides = np.tile(np.arange(size), 2), np.repeat([1.0, -1.0], size)
    centre = density.nodes(mode.position[:, None])
    walks = jax.vmap(lambda axis, side: _walk(density, mode, centre.values[:, 0], axis, side))(axes, sides)
    endless = ~walks.gone[:, None, None] & (walks.rates > -_FLAT[:, None])
    # Under a proper prior the mass can only be infinite if the likelihood rises as fast as the prior falls.
    improper = endless[:, 0, 0] & ((walks.prior_rate < -0.05) | ~jnp.asarray(density.space.proper))
    infinite = (endless[:, 1:] & (walks.rates[:, 1:] > walks.rates[:, :1] + 0.1)).any(axis=0)
    of_mass, of_variance = walks.rates[:, 0], walks.rates[:, 2]
    heavy = ~walks.gone[:, None] & ~infinite[1] & (of_variance > of_mass + 0.1) & (of_variance < 0)
    lightness = jnp.min(jnp.where(heavy, of_variance / of_mass, jnp.inf))
    ridge = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), walks.ridge)
    return Tails(
        improper.any(),
        jnp.where(infinite[0], 0, jnp.where(infinite[1], 1, 2)).astype(jnp.int8),
        lightness,
        jnp.any(~walks.gone & density.space.warped[axes] & (of_mass[:, 0] > -_SLUGGISH)),
        ridge,
        walks.evaluations.sum(),
    )


def _walk(density: Density, mode: Spot, values: Array, axis: Array, side: Array) -> _Walk:
    space = density.space
    pushed, warped = np.arange(space.dimension) == axis, jnp.asarray(space.warped)[axis]
    sd, eps = linalg.row_norms(mode.frame)[axis], jnp.finfo(mode.position.dtype).eps
    # As far as rounding allows: 20 e-folds of a log scale, or 7e7 sds of a plain one.
    near, far = (
        jnp.where(warped, jnp.minimum(2 * sd, 1.5), 3 * sd),
        jnp.where(warped, -0.55 * np.log(eps), sd / eps**0.5),
    )

    def offset(step: Array) -> Array:
        return jnp.where(step < 0, 0, near * (far / near) ** (step / (_STEPS - 1)))

    def advance(walk: _Walk) -> _Walk:
        here, before = offset(walk.step), offset(walk.step - 1)
        held = mode.position[axis] + side * here

        def on_slice(u: Array) -> Array:
            return density(jnp.where(pushed, held, u)) - (u[axis] / sd) ** 2 / 2

        last = walk.spot
        guesses = jnp.where(pushed, 0, last.position + np.array([[1.0], [0.0]]) * walk.heading * (here - before))
        start = guesses[jnp.argmax(jax.vmap(on_slice)(guesses))]
        climb = newton.climb(on_slice, start, last.frame, jnp.where(pushed, jnp.inf, space.widest), 30)
        spot = choose(climb.converged, climb.end, climb.heaviest)
        u = jnp.where(pushed, held, spot.position)
        node = density.nodes(u[:, None])
        distance = jnp.log((node.values[:, 0] - values) ** 2 + node.variance[:, 0] + jnp.finfo(u.dtype).tiny) / 2
        # Mass for each e-fold of the parameter, so that a power law is a straight line.
        level = spot.height + linalg.log_determinant(spot.frame) + jnp.where(warped, 0, jnp.log(here / sd))
        levels = level + np.arange(3.0)[:, None] * distance
        span = jnp.where(warped, here - before, jnp.log(here / before))
        log_prior = sum(space.constrain(u)[1:]) + jnp.where(warped, 0, jnp.log(here))
        rates = (levels - walk.levels) / span
        peak = mode.height + linalg.log_determinant(mode.frame) + jnp.log(sd)
        gone = ~(level > peak - _GONE - 2 * jnp.where(warped, here, jnp.log(here / sd)))
        gone |= (level < peak - _GONE) & (rates[0, 0] > -_FLAT[0])
        heading = jnp.where(pushed, 0, spot.position - last.position) / (here - before)
        evaluations = walk.evaluations + climb.steps * newton.stencil_size(space.dimension)
        prior_rate = (log_prior - walk.log_prior) / span
        along = jnp.where(pushed, side, heading) * (offset(walk.step + 1) - here) / 2
        across = jnp.where(pushed[:, None], 0, spot.frame)
        frame = linalg.cholesky(linalg.product(across, across.T) + along[:, None] * along[None, :])
        stretch = Spot(u, frame, spot.height, spot.height + linalg.log_determinant(frame))
        ridge = jax.tree.map(lambda path, new: path.at[walk.step].set(new), walk.ridge, stretch)
        return _Walk(walk.step + 1, spot, heading, levels, rates, log_prior, prior_rate, gone, ridge, evaluations)

    heading = side * linalg.product(mode.frame, mode.frame[axis]) / sd**2
    frame = jnp.where(pushed[:, None] | pushed[None, :], sd * np.eye(space.dimension), mode.frame)
    levels, zero, count = jnp.zeros((3, len(values))), jnp.zeros(()), jnp.asarray(0)
    ridge = jax.tree.map(lambda x: jnp.stack([x] * _STEPS), mode._replace(log_mass=zero - jnp.inf))
    start = _Walk(
        count, mode._replace(frame=frame), heading, levels, levels, zero, zero, jnp.asarray(False), ridge, count
    )
    return loops.while_loop(lambda walk: ~walk.gone & (walk.step < _STEPS), advance, start)
