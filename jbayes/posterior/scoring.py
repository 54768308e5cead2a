"""How well a posterior predicts a reading: its log predictive density, and where it falls in the predictive CDF.

With L(θ) the reading's likelihood and F(θ) its CDF, a posterior that has not seen the reading gives log E[L] and E[F].
One that has seen it is first reweighted by 1/L, which takes the reading out again: −log E[1/L] and E[F/L] / E[1/L].
That fails where the posterior without the reading has mass that the one with it lacks, which the errors must show.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import ndtr

from jbayes._jax import host
from jbayes._jax.fusion import constant
from jbayes.engines.contract import Law
from jbayes.engines.quadrature.grid import Grid
from jbayes.model.density import Density
from jbayes.model.section import Row
from jbayes.model.space import Parameters
from jbayes.numerics.trees import take
from jbayes.posterior import functionals
from jbayes.posterior.summaries import Summaries, Way

# The chances of a response below the reading, and up to it. They differ where it is discrete or censored.
Chances = Callable[[Parameters, Row], tuple[Array, Array] | None]
# The log predictive density and those two chances, with their errors in their own units.
Scorer = Callable[[Row], Summaries]

MOST_PROBED = 64  # linear elements. The probes hold the square of their number at each node.
_LEAST_FREEDOM = 1e-6  # 1 − leverage. With less, the reading alone fixes a coefficient, or rounding cannot tell.
_NO_MASS = 1e-8  # a share of the mass that is too small to count
# A *shell* is a grid's nodes at one index of one axis. Where the last shell holds this share of the mass of the one
# before it, or more, the mass beyond the grid is taken to be unknown.
_SLOWEST_FALL = 0.7
_FEWER_POINTS = 2  # at the first try. A law's own number is for quantiles, which need more than a smooth mean.
_SOBOL_MARGIN = 0.7  # in the standard errors of independent points, of which Sobol points have under half
_SCOUTS, _SCOUTS_REACH = 64, 3.0  # points that look for a cliff, and how many times as far out as the posterior's


class _Terms(NamedTuple):
    """At each node or point: the factor of its weight whose mean is wanted, and the two chances, if there are any."""

    log_factor: Array
    chances: tuple[Array, Array] | None


def by_nodes(density: Density, law: Law, chances: Chances, example: Row, is_seen: bool) -> Scorer | None:
    """For rows like `example`. None where the law has no nodes, or has linear parameters that cannot be summed out."""
    if density.space.linear_size > MOST_PROBED or (nodes := law.nodes(density, _unit_steps)) is None:
        return None
    has_linear = len(jax.tree.leaves(nodes.points)[0]) > 1
    if has_linear and not _is_normal(density, example):
        return None
    patterns, is_live = constant(_patterns(nodes.grid).T), nodes.weight > 0
    # A node whose weight has underflowed, or is beyond a cliff, may hold mass once the reading is out.
    dead = (~is_live).astype(float).reshape(nodes.grid.shape)
    is_beside_dead = lax.reduce_window(dead, -jnp.inf, lax.max, (3,) * dead.ndim, (1,) * dead.ndim, "SAME").ravel() > 0
    log_weight = jnp.log(nodes.weight)

    def score(row: Row) -> Summaries:
        if has_linear:
            terms = _normal_terms(density, nodes.points, row, is_seen)
        else:
            terms = _plain_terms(density, chances, take(nodes.points, 0), row, is_seen)
        log_mean, share = functionals.tilt(log_weight, terms.log_factor)
        sums = jnp.abs(jnp.matmul(share, patterns, precision="highest")).reshape(5, -1)
        is_cut_short = jnp.sum(jnp.where(is_beside_dead, share, 0)) > _NO_MASS
        unseen = _beyond(outer=sums[1:3], inner=sums[3:]) + jnp.where(is_cut_short, jnp.inf, 0)
        weight = share if is_seen else nodes.weight

        def of_chance(deviation: Array) -> Array:
            gaps = jnp.matmul(weight * deviation, patterns[:, : dead.ndim], precision="highest")
            return jnp.abs(gaps).max() / 2 + (unseen if is_seen else 0)

        return _summaries(-log_mean if is_seen else log_mean, sums[0].max() + unseen, weight, terms.chances, of_chance)

    return score


def by_points(density: Density, law: Law, chances: Chances, way: Way, is_seen: bool) -> Scorer:
    noise, is_sampled = functionals.noise_for(density, law, way), law.independent_count() is not None
    if way is Way.NODES and not is_sampled:
        noise = replace(noise, count=noise.count // _FEWER_POINTS)
    parameters, points = functionals.weighted_points(density, law, noise)
    margin = points.margin if is_sampled else _SOBOL_MARGIN
    log_weight, scouts = jnp.log(points.weight), _scouts(density, parameters) if is_seen else None

    def score(row: Row) -> Summaries:
        terms = _plain_terms(density, chances, parameters, row, is_seen)
        log_mean, share = functionals.tilt(log_weight, terms.log_factor)
        # Where the factor has a heavy tail, the points miss about as much as the heaviest has gained.
        unseen = 2 * jnp.max(share - points.weight)
        if scouts is not None:
            is_possible = host.vmap(lambda p: jnp.sum(density.model.row_log_likelihood(p, row)))(scouts) > -jnp.inf
            unseen = jnp.where(is_possible.all(), unseen, jnp.inf)
        weight = share if is_seen else points.weight

        def of_chance(deviation: Array) -> Array:
            return margin * jnp.sqrt(jnp.sum((weight * deviation) ** 2)) + (unseen / 4 if is_seen else 0)

        error = margin * jnp.sqrt(jnp.sum((share - points.weight) ** 2)) + unseen
        return _summaries(-log_mean if is_seen else log_mean, error, weight, terms.chances, of_chance)

    return score


def _plain_terms(density: Density, chances: Chances, parameters: Parameters, row: Row, is_seen: bool) -> _Terms:
    def at_point(p: Parameters) -> _Terms:
        log_likelihood = jnp.sum(density.model.row_log_likelihood(p, row)).astype(float)
        log_likelihood = jnp.where(log_likelihood < jnp.inf, log_likelihood, -jnp.inf)
        return _Terms(-log_likelihood if is_seen else log_likelihood, chances(p, row))

    return host.vmap(at_point)(parameters)


def _is_normal(density: Density, row: Row) -> bool:
    model = density.model
    if model.form.likelihood is None or jnp.size(row[str(model.response)]) != 1:
        return False
    return type(model.observation(density.space.typical, row)) in (dist.Normal, dist.LogNormal)


def _normal_terms(density: Density, probes: Parameters, row: Row, is_seen: bool) -> _Terms:
    """Given a node, the reading's mean is normal with some variance v, so the linear parameters sum out exactly.

    A new reading has the variance σ² + v. One that was seen has the leverage h = v/σ², and without it its residual and
    its variance are those with it, and σ², over 1 − h.
    """
    model = density.model
    is_lognormal = type(model.observation(density.space.typical, row)) is dist.LogNormal
    reading = jnp.sum(row[str(model.response)]).astype(float)
    reading = jnp.log(reading) if is_lognormal else reading

    def mean_and_sd(p: Parameters) -> tuple[Array, Array]:
        normal: dist.Normal = model.observation(p, row)  # type: ignore[assignment]
        return jnp.sum(normal.loc).astype(float), jnp.sum(normal.scale).astype(float)

    means, sds = host.vmap(host.vmap(mean_and_sd))(probes)
    residual, noise, of_mean = reading - means[0], sds[0] ** 2, jnp.sum((means[1:] - means[0]) ** 2, axis=0)
    if is_seen:
        freedom = 1 - of_mean / noise
        freedom = jnp.where(freedom > _LEAST_FREEDOM, freedom, jnp.nan)
        residual, variance = residual / freedom, noise / freedom
    else:
        variance = noise + of_mean
    z = residual * lax.rsqrt(variance)
    log_predictive = -(z**2 + jnp.log(2 * np.pi * variance)) / 2 - (reading if is_lognormal else 0)
    return _Terms(-log_predictive if is_seen else log_predictive, (ndtr(z),) * 2)


def _summaries(
    log_predictive: Array,
    error: Array,
    weight: Array,
    chances: tuple[Array, Array] | None,
    error_of_chance: Callable[[Array], Array],
) -> Summaries:
    """error_of_chance(its deviations from its mean) is the error of that mean."""

    def average(chance: Array) -> tuple[Array, Array]:
        # An incomplete function may fail at a point too far out to matter.
        chance = jnp.where(jnp.isnan(chance) & (weight < _NO_MASS), 0.5, chance)
        mean = jnp.sum(weight * chance)
        return jnp.clip(mean, 0, 1), jnp.where(jnp.isnan(mean) & (weight >= 0).all(), 0, error_of_chance(chance - mean))

    if chances is None:
        below = upto = jnp.full((), jnp.nan), jnp.zeros(())
    else:
        below, upto = map(average, chances)
    values, errors = (jnp.stack(three) for three in zip((log_predictive, error), below, upto, strict=True))
    return Summaries(values, jnp.where(errors >= 0, errors, jnp.inf))


def _unit_steps(size: int) -> np.ndarray:
    return np.concatenate([np.zeros((1, size)), np.eye(size)])


def _patterns(grid: Grid) -> np.ndarray:
    """For each axis: signs that give half the gap between its nested rules, its two last shells, and those within."""
    index = grid.indices
    return np.concatenate([(-1.0) ** index, *(index == place for place in (0, grid.size - 1, 1, grid.size - 2))])


def _beyond(outer: Array, inner: Array) -> Array:
    """The mass past a grid's ends, as geometric series from that in its last two shells."""
    fall = jnp.where(outer > _NO_MASS, outer / inner, 0)
    return jnp.sum(jnp.where(fall < _SLOWEST_FALL, outer / (1 - fall), jnp.inf))


def _scouts(density: Density, parameters: Parameters) -> Parameters:
    """Points well outside the posterior. A reading that is impossible at one may be what holds the posterior in."""
    few = take(parameters, slice(_SCOUTS))
    u = host.vmap(density.space.unconstrain)(few)
    centre = u.mean(axis=0)
    return few | host.vmap(lambda u: density.space.constrain(u)[0])(centre + _SCOUTS_REACH * (u - centre))
