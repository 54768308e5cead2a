"""Follow each tail of the posterior far out, to see whether its mass, means and variances are finite, and where.

One coordinate is pushed out in growing steps while the others climb back onto the ridge, so the path follows funnels
and cones. Laplace's formula then gives the marginal density along it. There is one such *walk* in each direction of
each axis, and a *stretch* is the part of the ridge that one step stands for.

A *rate* is the slope of a logarithm along a walk, for each e-fold of the parameter. A power law has a constant rate.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jbayes._jax import host, loops
from jbayes.engines.search.outposts import FAR
from jbayes.model.density import Density
from jbayes.model.space import Space
from jbayes.numerics import linalg, newton
from jbayes.numerics.newton import Laplace
from jbayes.numerics.trees import choose

_STEPS = 10
_NEGLIGIBLE_DROP = 50.0  # nats; further down, a plateau is more likely a library's clipping than the model
# Rates of decay that count as none, for the mass and two moments. A measured rate is never exactly zero, and an
# integral that falls so slowly lies mostly beyond the walk's last step, where nothing can be summed.
_FLAT = np.array([0.005, 0.02, 0.02])
_FALLING_PRIOR = 0.05  # the rate of decay from which a prior counts as falling. It is well clear of `_FLAT`.
# An element grows along a walk where the rate of its moment is this much above that of the mass. One that settles
# has the mass's own rate, and must not lose its moments to another's tail.
_MOMENT_MARGIN = 0.1
_SLUGGISH = 0.2  # a mass that decays at a lower rate has 2% or more left after the 20 e-folds that rounding allows
_OUTPOST_SHARE = 1e-3  # the share of a variance from which a stretch is an outpost: ten such move an sd by 0.5%
_MOST_NOISE = 0.1  # nats of rounding, past which a step's rate could have the wrong sign
_CLIMB_STEPS = 30  # back onto the ridge, after each step out
# A lognormal prior of log sd s has most of its own variance 2s² e-folds out, where the square has gained 2s² nats on
# the density. If that is over 6, a likelihood that falls slowly along some ridge can leave the variance out there.
_WIDEST_SAFE_LOG_SD = 1.7


class Tails(NamedTuple):
    improper: Bool[Array, ""]
    moments: Int[Array, " elements"]  # for each element, how many of its mean and variance exist
    exponent: Float[Array, ""]  # N points miss a share N^−exponent of the variance that is slowest to converge
    sluggish: Bool[Array, ""]  # the mass on a log scale falls so slowly that some of it lies past where floats end
    ridge: Laplace  # the stretches of each path, as if they were modes
    outposts: Laplace  # of each path, the farthest stretch that counts in a variance
    evaluations: Int[Array, ""]


class _TailPath(NamedTuple):
    step: Int[Array, ""]
    last: Laplace
    heading: Float[Array, " dimension"]  # how the ridge moves with the pushed coordinate
    levels: Float[Array, "3 elements"]  # log of the density times each element's distance to the powers 0, 1 and 2
    rates: Float[Array, "3 elements"]  # how fast they last changed
    log_prior: Float[Array, ""]
    prior_rate: Float[Array, ""]
    has_died_out: Bool[Array, ""]  # nothing further out can matter
    ridge: Laplace
    # The log of a stretch's mass times its squared distance from the mode.
    log_squares: Float[Array, "stretches elements"]
    evaluations: Int[Array, ""]


def may_reach_far(space: Space, mode: Laplace) -> Array:
    """Whether some prior is so wide on a log scale that only following the tails can show where a variance lies."""
    ahead = mode.position + space.spread * np.array([[0.0], [3.0]])[:, :, None] * np.eye(space.dimension)
    here, further = host.vmap(partial(_log_prior, space))(ahead.reshape(-1, space.dimension)).reshape(2, -1)
    outlasts = further + 2 * 3 * space.spread > here  # false for a vague gamma, whose wide side is towards zero
    return jnp.any(space.half_line & (space.spread > _WIDEST_SAFE_LOG_SD) & outlasts)


def follow(density: Density, mode: Laplace) -> Tails:
    """Walk out from the mode in both directions of every axis, and judge the tails by their last rates of decay."""
    space, size = density.space, density.space.dimension
    axes, sides = np.tile(np.arange(size), 2), np.repeat([1.0, -1.0], size)
    centre = density.node(mode.position)
    walks = host.vmap(lambda axis, side: _walk(density, mode, centre.values, axis, side))(axes, sides)
    not_decaying = ~walks.has_died_out[:, None, None] & (walks.rates > -_FLAT[:, None])
    # Under a proper prior the mass can only be infinite if the likelihood rises as fast as the prior falls.
    improper = not_decaying[:, 0, 0] & ((walks.prior_rate < -_FALLING_PRIOR) | ~jnp.asarray(space.proper))
    # By element: the first row is for the mean, and the second for the variance.
    infinite = (not_decaying[:, 1:] & (walks.rates[:, 1:] > walks.rates[:, :1] + _MOMENT_MARGIN)).any(axis=0)
    of_mass, of_variance = walks.rates[:, 0], walks.rates[:, 2]
    heavy = ~walks.has_died_out[:, None] & ~infinite[1] & (of_variance > of_mass + _MOMENT_MARGIN) & (of_variance < 0)
    exponent = jnp.min(jnp.where(heavy, of_variance / of_mass, jnp.inf))
    moments = jnp.where(infinite[0], 0, jnp.where(infinite[1], 1, 2)).astype(jnp.int8)
    sluggish = jnp.any(~walks.has_died_out & space.warped[axes] & (of_mass[:, 0] > -_SLUGGISH))

    log_squares = jnp.where(jnp.isfinite(walks.log_squares) & (moments == 2), walks.log_squares, -jnp.inf)
    matters = (log_squares > log_squares.max(axis=(0, 1)) + np.log(_OUTPOST_SHARE)).any(axis=-1)
    offsets = linalg.solve_lower(mode.cholesky, (walks.ridge.position - mode.position).T).T
    matters &= jnp.sum(offsets**2, axis=-1) > FAR**2
    farthest = jnp.max(jnp.where(matters, np.arange(_STEPS), 0), axis=1)
    outposts = jax.tree.map(lambda x: x[np.arange(len(axes)), farthest], walks.ridge)
    outposts = outposts._replace(log_mass=jnp.where(matters.any(axis=1), outposts.log_mass, -jnp.inf))
    ridge = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), walks.ridge)
    return Tails(improper.any(), moments, exponent, sluggish, ridge, outposts, walks.evaluations.sum())


def _log_prior(space: Space, u: Float[Array, " dimension"]) -> Float[Array, ""]:
    """The log prior density of the coordinates, with the Jacobian of their transform."""
    _, log_prior, log_jacobian = space.constrain(u)
    return jnp.asarray(sum((log_prior, log_jacobian)))


def _reach(space: Space, mode: Laplace, axis: Array, side: Array) -> tuple[Array, Array, Array]:
    """The coordinate's sd, and how far from the mode its first and last steps stand."""
    info, sd = jnp.finfo(mode.position.dtype), linalg.row_norms(mode.cholesky)
    # As far as rounding allows: 20 e-folds of a log scale, or 7e7 sds of a plain one. Up a half-line rounding is no
    # bar, so the walk goes on past the peak of the prior's own variance.
    past_prior = space.centre - mode.position + space.spread * (2 * space.spread + 6)
    past_prior = jnp.where(space.half_line & ~space.vague & (side > 0), past_prior, 0)
    e_folds = jnp.clip(past_prior, -0.55 * np.log(info.eps), 0.4 * np.log(info.max))
    near = jnp.where(space.warped, jnp.minimum(2 * sd, 1.5), 3 * sd)
    far = jnp.where(space.warped, e_folds, sd / info.eps**0.5)
    return linalg.at(sd, axis), linalg.at(near, axis), linalg.at(far, axis)


def _is_noisy(density: Density, u: Float[Array, " dimension"], scale: Float[Array, " dimension"]) -> Bool[Array, ""]:
    """Whether steps too short to matter change the log density, as they do in a gamma with a shape of 10¹⁵."""
    steps = jnp.finfo(u.dtype).eps ** 0.6 * np.array([[0.0], [1.0], [-1.7]]) * scale
    return jnp.ptp(host.vmap(density)(u + steps)) > _MOST_NOISE


def _walk(density: Density, mode: Laplace, values: Array, axis: Array, side: Array) -> _TailPath:
    """Push one coordinate out on one `side`, +1 or −1. `values` are the elements at the mode."""
    space = density.space
    pushed, warped = np.arange(space.dimension) == axis, linalg.at(jnp.asarray(space.warped), axis)
    sd, near, far = _reach(space, mode, axis, side)
    peak = mode.log_density + linalg.log_determinant(mode.cholesky) + jnp.log(sd)

    def offset(step: Array) -> Array:
        return jnp.where(step < 0, 0, near * (far / near) ** (step / (_STEPS - 1)))

    def advance(walk: _TailPath) -> _TailPath:
        here, before, last = offset(walk.step), offset(walk.step - 1), walk.last
        held = linalg.at(mode.position, axis) + side * here

        def on_slice(u: Array) -> Array:
            return density(jnp.where(pushed, held, u)) - jnp.sum(jnp.where(pushed, u / sd, 0) ** 2) / 2

        guesses = jnp.where(pushed, 0, last.position + np.array([[1.0], [0.0]]) * walk.heading * (here - before))
        start = linalg.at(guesses, jnp.argmax(host.vmap(on_slice)(guesses)))
        ascent = newton.climb(on_slice, start, last.cholesky, jnp.where(pushed, jnp.inf, space.widest), _CLIMB_STEPS)
        top = choose(ascent.converged, ascent.end, ascent.heaviest)
        u = jnp.where(pushed, held, top.position)
        node = density.node(u)
        log_distance = jnp.log((node.values - values) ** 2 + node.variance + jnp.finfo(u.dtype).tiny) / 2
        # Mass for each e-fold of the parameter, so that a power law is a straight line.
        level = top.log_density + linalg.log_determinant(top.cholesky) + jnp.where(warped, 0, jnp.log(here / sd))
        levels = level + np.arange(3.0)[:, None] * log_distance
        span = jnp.where(warped, here - before, jnp.log(here / before))
        log_prior = _log_prior(space, u) + jnp.where(warped, 0, jnp.log(here))
        rates = (levels - walk.levels) / span
        has_died_out = ~(level > peak - _NEGLIGIBLE_DROP - 2 * jnp.where(warped, here, jnp.log(here / sd)))
        has_died_out |= (level < peak - _NEGLIGIBLE_DROP) & (rates[0, 0] > -_FLAT[0])
        heading = jnp.where(pushed, 0, top.position - last.position) / (here - before)
        along = jnp.where(pushed, side, heading) * (offset(walk.step + 1) - here) / 2
        across = jnp.where(pushed[:, None], 0, top.cholesky)
        cholesky = linalg.cholesky(linalg.product(across, across.T) + along[:, None] * along[None, :])
        stretch = Laplace(u, cholesky, top.log_density, top.log_density + linalg.log_determinant(cholesky))
        ridge, log_squares = jax.tree.map(
            lambda path, new: jax.lax.dynamic_update_index_in_dim(path, new, walk.step, 0),
            (walk.ridge, walk.log_squares),
            (stretch, stretch.log_mass + 2 * log_distance),
        )
        prior_rate = (log_prior - walk.log_prior) / span
        evaluations = walk.evaluations + ascent.steps * newton.stencil_size(space.dimension)
        reached = _TailPath(
            walk.step + 1,
            top,
            heading,
            levels,
            rates,
            log_prior,
            prior_rate,
            has_died_out,
            ridge,
            log_squares,
            evaluations,
        )
        # Past where the density is only rounding, the last sound rates stand for the rest of the tail.
        is_lost = warped & (walk.step > 1) & ~has_died_out & _is_noisy(density, u, pushed * jnp.minimum(sd, 1))
        return choose(is_lost, walk._replace(step=walk.step + _STEPS, evaluations=evaluations), reached)

    heading = side * linalg.product(mode.cholesky, linalg.at(mode.cholesky, axis)) / sd**2
    first = mode._replace(cholesky=jnp.where(pushed[:, None] | pushed, sd * np.eye(space.dimension), mode.cholesky))
    levels, zero, count = jnp.zeros((3, len(values))), jnp.zeros(()), jnp.zeros((), int)
    ridge = jax.tree.map(lambda x: jnp.broadcast_to(x, (_STEPS, *x.shape)), mode._replace(log_mass=zero - jnp.inf))
    log_squares = jnp.full((_STEPS, len(values)), zero - jnp.inf)
    start = _TailPath(count, first, heading, levels, levels, zero, zero, jnp.asarray(False), ridge, log_squares, count)
    return loops.while_loop(lambda walk: ~walk.has_died_out & (walk.step < _STEPS), advance, start)
