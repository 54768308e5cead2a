"""Summaries of a smooth function of the parameters from a few hundred nodes, where points would take thousands.

They are smooth in the data too. Their error estimates are large for a jump, a kink or a pole, and the caller then
turns to points.

A *probe* is a node with its linear parameters moved by a fixed step, which shows how a function changes with them. A
*dead* node is one whose weight is too small to count.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import logit
from jaxtyping import Float

from jbayes._jax import host
from jbayes.engines.contract import Law, level_error, unless_far
from jbayes.engines.quadrature import grid_error, grid_law
from jbayes.engines.quadrature.grid import Grid, Weighted
from jbayes.model.density import Density, Nodes
from jbayes.model.space import Parameters
from jbayes.numerics import kernels
from jbayes.numerics.gradients import only_where, tangent_of
from jbayes.numerics.roots import increasing_root
from jbayes.numerics.trees import take
from jbayes.posterior.summaries import Summaries, bulk_sd, moment_errors, with_heavy_tails
from jbayes.priors.spread import centre_and_spread, moments_of

_MOST_PROBED = 16  # linear elements. The probes hold the square of their number at each node.
_CHECK_COUNT = 4  # the steps that `_checks` gives


class Lattice(NamedTuple):
    """Parameters by probe and node. Probe 0 is the node itself.

    Given a node, the linear parameters are normal. Further probes are a unit step of that normal along each of its
    axes, and then `_checks`.
    """

    grid: Grid
    weight: Float[Array, " nodes"]
    points: Parameters
    live_points: Parameters  # the same with a gradient, and with dead nodes moved to the heaviest

    @classmethod
    def of(cls, density: Density, law: Law) -> "Lattice | None":
        if density.space.linear_size > _MOST_PROBED or (nodes := law.nodes(density, _steps)) is None:
            return None
        grid, weight, points, moving_points = nodes

        def live(x: Array, moving: Array) -> Array:
            alive = (weight > grid_law.DEAD).reshape(-1, *[1] * (x.ndim - 2))
            return jnp.where(alive, x + tangent_of(moving), x[:, jnp.argmax(weight), None])

        points = lax.stop_gradient(points)
        return cls(grid, weight, points, jax.tree.map(live, points, moving_points))

    def evaluate(self, function: Callable[[Parameters], Array]) -> Float[Array, "probes elements nodes"]:
        """A vector function of the parameters, at every probe of every node."""
        each = host.vmap(host.vmap(function, out_axes=1))
        if host.is_tracing():  # no gradient is taken there
            return each(self.points)
        return lax.stop_gradient(each(self.points)) + tangent_of(each(self.live_points))

    def _without_overflow(self, rows: Array) -> Array:
        """With the heaviest node's value in place of a huge or NaN one at a dead node."""
        usable = (self.weight > grid_law.DEAD) | (jnp.abs(rows) < jnp.finfo(rows.dtype).max ** 0.1)
        return jnp.where(usable, rows, rows[..., jnp.argmax(self.weight), None])

    def _moments(self, values: Array, variance: Array, existing: Array | int = 2) -> grid_error.Moments:
        middle = lax.stop_gradient(values[:, jnp.argmax(self.weight)])
        found = Weighted(self.weight, Nodes(self.weight, values, values, variance), middle, self.weight[0])
        return grid_error.moments(self.grid, found, jnp.full(len(values), existing), False)

    def _in_tails(self, errors: Array, moments: grid_error.Moments, values: Array, variance: Array) -> Array:
        squares = lax.stop_gradient((values - moments.mean[:, None]) ** 2 + variance)
        return jnp.where(moments.unbounded, jnp.inf, with_heavy_tails(errors, lax.stop_gradient(self.weight), squares))

    def summarise(
        self,
        values: Float[Array, "probes elements nodes"],
        levels: Float[Array, " levels"],
        noise: Array | float = 0.0,
        transform: Callable[[Array], Array] | None = None,
    ) -> Summaries:
        """From what `evaluate` gave, a row for each element.

        Args:
            noise: the variance of normal noise that is added at each node.
            transform: an increasing function, of whose values the summaries then are. It takes no noise or linear part.
        """
        centre, moves = values[0], values[1:] - values[0]
        slopes = moves[:-_CHECK_COUNT]
        straight = jnp.sum(_checks(len(slopes))[:, :, None, None] * slopes, axis=1) if len(moves) else moves
        nonlinearity = lax.stop_gradient(jnp.sum(jnp.abs(moves[-_CHECK_COUNT:] - straight), axis=0)) / _CHECK_COUNT
        centre, variance, nonlinearity = map(
            self._without_overflow, (centre, noise + jnp.sum(slopes**2, axis=0), nonlinearity)
        )
        quantity = centre if transform is None else transform(centre)
        moments = self._moments(quantity, variance)
        smooth = grid_law.node_kernels(self.grid, self.weight, centre, variance)
        quantiles, misses, _ = kernels.quantiles([smooth], jnp.tile(levels, (len(centre), 1)))

        offset = centre - centre[:, jnp.argmax(self.weight), None]
        sd = bulk_sd(self.weight, jnp.abs(offset) + 1 / smooth.inverse_width, smooth.shape()[1])
        bounded = 4 * jnp.tanh(offset / (4 * sd[:, None]))  # far nodes may be enormous
        cube, weight = bounded.reshape(-1, *self.grid.shape), self.weight.reshape(self.grid.shape)
        rough = reduce(jnp.maximum, (_roughness(cube, weight, axis) for axis in range(weight.ndim)))
        shape_error = rough + 2 * jnp.sqrt(jnp.sum(self.weight * nonlinearity**2, axis=1)) / sd
        of_quantiles = unless_far(shape_error[:, None] + misses / sd[:, None], levels)
        is_chance = jnp.all((quantity >= 0) & (quantity <= 1) & (variance == 0), axis=1)
        # A transform leaves the nested rules to speak for the moments; roughness before it is the quantiles' concern.
        floor = shape_error if transform is None else 0
        own = [moments.sd * jnp.maximum(floor, x) for x in (moments.mean_error, moments.sd_error)]
        of_moments = moment_errors(moments.mean, moments.sd, own, is_chance)
        of_moments = jnp.where(is_chance[:, None], of_moments, self._in_tails(of_moments, moments, quantity, variance))
        values = jnp.column_stack([moments.mean, moments.sd, quantiles if transform is None else transform(quantiles)])
        return Summaries(values, lax.stop_gradient(jnp.hstack([of_moments, of_quantiles])))

    def correlations(self, values: Float[Array, "probes elements nodes"]) -> Summaries:
        """The correlation matrix, from what `evaluate` gave for elements that are straight in the linear parameters."""
        centre, slopes = self._without_overflow(values[0]), self._without_overflow(values[1:-_CHECK_COUNT] - values[0])
        variance = jnp.sum(slopes**2, axis=0)
        moments = self._moments(centre, variance)
        scores = jnp.concatenate([(centre - moments.mean[:, None])[None], slopes]) / moments.sd[:, None]
        found = jnp.einsum("pin,pjn->ij", self.weight * scores, scores, precision="highest")
        errors = jnp.column_stack([moments.mean_error, moments.sd_error])
        of_sd = self._in_tails(errors, moments, centre, variance)[:, 1]
        return Summaries(found, of_sd + of_sd[:, None])

    def mix(
        self, response: Callable[[Parameters], dist.Distribution], existing: Array | int, levels: Array
    ) -> Summaries:
        """The summaries of a response whose CDF is the sum of the nodes' own. `existing` counts its moments."""
        nodes = take(self.live_points, 0)
        heaviest = response(take(nodes, jnp.argmax(self.weight)))
        transform, (centre, spread) = dist.biject_to(heaviest.support), map(jnp.sum, centre_and_spread(heaviest))

        def terms(x: Array) -> Array:
            return self.weight * jax.vmap(lambda p: response(p).cdf(transform(x)), out_axes=1)(nodes)

        wanted = logit(levels)
        root, _ = increasing_root(
            lambda x: logit(terms(x).sum(axis=1)) - wanted, centre + spread * wanted / 2, 2 / spread, 1e-3 * spread
        )
        cdf, pdf = jax.jvp(lambda x: terms(x).sum(axis=1), (root,), (jnp.ones_like(root),))
        quantiles = transform(root + tangent_of((levels - cdf) / lax.stop_gradient(pdf)))

        # The nested rules of each axis must agree on the CDF, and it must not be a staircase.
        signs = jnp.asarray(((-1.0) ** self.grid.indices).tolist())
        gaps = jnp.abs(jnp.sum((terms(root) - levels[:, None] * self.weight)[:, None] * signs, axis=-1)).max(axis=1)
        cube = (terms(root) / jnp.maximum(self.weight, grid_law.DEAD)).reshape(-1, *self.grid.shape)
        rough = reduce(
            jnp.maximum, (_roughness(cube, self.weight.reshape(self.grid.shape), k) for k in range(cube.ndim - 1))
        )
        of_quantiles = unless_far(level_error(2 * (gaps + rough / 8), levels), levels)

        moving_nodes = only_where(existing >= 1, nodes)
        own = jax.vmap(lambda p: moments_of(response(p)))(moving_nodes)
        means, variances = own or jnp.full((2, len(self.weight)), jnp.nan)
        means, variances = jnp.where(existing >= 1, means, 1), jnp.where(existing >= 2, variances, 1)
        moments = self._moments(means[None], variances[None], existing)
        exists = existing > np.arange(2)
        of_moments = jnp.column_stack([moments.mean_error, moments.sd_error])
        of_moments = self._in_tails(of_moments, moments, means[None], variances[None])[0]
        values = jnp.hstack([jnp.where(exists, jnp.hstack([moments.mean, moments.sd]), jnp.inf), quantiles])
        return Summaries(values, lax.stop_gradient(jnp.hstack([jnp.where(exists, of_moments, 0), of_quantiles])))


def _checks(size: int) -> np.ndarray:
    """Four steps in no special direction, to see whether a function is straight in the linear parameters."""
    steps = 2.2 * np.cos(np.outer([1, 2], 0.4 + 1.3 * np.arange(size))) / np.sqrt(size / 2)
    return np.concatenate([steps, -steps])


def _steps(size: int) -> np.ndarray:
    return np.concatenate([np.zeros((1, size)), np.eye(size), _checks(size)]) if size else np.zeros((1, 0))


def _roughness(cube: Array, weight: Array, axis: int) -> Array:
    """Sixth differences are small for a smooth function, and a few times the height of a jump."""
    order = min(6, len(weight) // 2 * 2 - 2)
    middle = lax.slice_in_dim(weight, order // 2, -order // 2, axis=axis)
    return jnp.sum((jnp.abs(jnp.diff(cube, order, axis + 1)) * middle).reshape(len(cube), -1), axis=1) / 4
