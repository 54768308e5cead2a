"""Summaries of a smooth function of the parameters from a few hundred nodes, where points would take thousands.

They are smooth in the data too. Each comes with an error estimate, as its last number. That is large for a jump, a kink
or a pole, and the caller then turns to points.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import logit

from jbayes._jax.fusion import stack
from jbayes.engines.conjugate.law import Exact
from jbayes.engines.quadrature import grid_error, grid_law
from jbayes.engines.quadrature.grid import Grid, Weighted
from jbayes.model.density import Density, Nodes, flat_nodes
from jbayes.model.space import Parameters, assemble
from jbayes.numerics import kernels
from jbayes.numerics.gradients import only_where, tangent_of
from jbayes.numerics.roots import increasing_root
from jbayes.numerics.trees import take
from jbayes.priors.spread import centre_and_spread, moments_of

_EXACT_NODES = (32, 24)  # on an axis, in one and two dimensions
_EXACT_REACH = 4.6
_DEAD = 1e-14  # a node of less weight may hold anything


class Lattice(NamedTuple):
    """Parameters by probe and node. Probe 0 is the node itself.

    Given a node, the linear parameters are normal. Further probes are a unit step of that normal along each of its
    axes, and then `_checks`.
    """

    grid: Grid
    weight: Array
    points: Parameters
    live_points: Parameters  # the same with a gradient, and with dead nodes moved to the heaviest

    @staticmethod
    def suits(law: Any) -> bool:
        return isinstance(law, grid_law.GridLaw) or (isinstance(law, Exact) and law.weights.shape[-1] == 1)

    @classmethod
    def of(cls, density: Density, law: Any) -> "Lattice":
        grid, weight, points, again = (
            _of_exact(density, law.part(0)) if isinstance(law, Exact) else _of_grid(density, law)
        )

        def live(x: Array, moving: Array) -> Array:
            alive = (weight > _DEAD).reshape(-1, *[1] * (x.ndim - 2))
            return jnp.where(alive, x + tangent_of(moving), x[:, jnp.argmax(weight), None])

        points = lax.stop_gradient(points)
        return cls(grid, weight, points, jax.tree.map(live, points, again))

    def evaluate(self, function: Callable[[Parameters], Array]) -> Array:
        """A vector function, by probe, element and node."""
        each = jax.vmap(jax.vmap(function, out_axes=1))
        return lax.stop_gradient(each(self.points)) + tangent_of(each(self.live_points))

    def _tidy(self, rows: Array) -> Array:
        usable = (self.weight > _DEAD) | (jnp.abs(rows) < jnp.finfo(rows.dtype).max ** 0.1)
        return jnp.where(usable, rows, rows[..., jnp.argmax(self.weight), None])

    def _moments(self, values: Array, variance: Array, existing: Any = 2) -> grid_error.Moments:
        middle = lax.stop_gradient(values[:, jnp.argmax(self.weight)])
        found = Weighted(self.weight, Nodes(self.weight, values, values, variance), middle, self.weight[0])
        return grid_error.moments(self.grid, found, jnp.full(len(values), existing), False)

    def summarise(
        self,
        values: Array,
        levels: Array,
        noise: Any = 0.0,
        transform: Callable[[Array], Array] | None = None,
        least_sd: float = 0.0,
    ) -> Array:
        """From what `evaluate` gave, a row for each element: the mean, sd, quantiles and error.

        Args:
            noise: the variance of normal noise that is added at each node.
            transform: an increasing function, of whose values the summaries then are. It takes no noise or linear part.
            least_sd: moments are judged against this where their own sd is less.
        """
        centre, moves = values[0], values[1:] - values[0]
        slopes = moves[:-4]
        straight = jnp.sum(_checks(len(slopes))[:, :, None, None] * slopes, axis=1) if len(moves) else moves
        bend = lax.stop_gradient(jnp.sum(jnp.abs(moves[-4:] - straight), axis=0)) / 4
        centre, variance, bend = map(self._tidy, (centre, noise + jnp.sum(slopes**2, axis=0), bend))
        moments = self._moments(centre if transform is None else transform(centre), variance)
        smooth = grid_law.node_kernels(self.grid, self.weight, centre, variance)
        quantiles, misses, _ = kernels.quantiles([smooth], jnp.tile(levels, (len(centre), 1)))

        mean, sd = smooth.shape()[:2]
        bounded = 4 * jnp.tanh((centre - mean[:, None]) / (4 * sd[:, None]))  # far nodes may be enormous
        cube, weight = bounded.reshape(-1, *self.grid.shape), self.weight.reshape(self.grid.shape)
        rough = reduce(jnp.maximum, (_roughness(cube, weight, axis) for axis in range(weight.ndim)))
        error = rough + (misses.max(axis=1) + 2 * jnp.sqrt(jnp.sum(self.weight * bend**2, axis=1))) / sd
        of_moments = jnp.maximum(moments.mean_error, moments.sd_error)
        if least_sd:
            of_moments = jnp.where(moments.sd < least_sd / 100, 0, of_moments * jnp.minimum(moments.sd / least_sd, 1))
        error = jnp.where(moments.unbounded & (not least_sd), jnp.inf, jnp.maximum(error, of_moments))
        quantiles = quantiles if transform is None else transform(quantiles)
        return jnp.column_stack([moments.mean, moments.sd, quantiles, lax.stop_gradient(error)])

    def mix(self, response: Callable[[Parameters], Any], existing: Any, levels: Array) -> Array:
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
        cube = (terms(root) / jnp.maximum(self.weight, _DEAD)).reshape(-1, *self.grid.shape)
        rough = reduce(
            jnp.maximum, (_roughness(cube, self.weight.reshape(self.grid.shape), k) for k in range(cube.ndim - 1))
        )
        error = jnp.max((gaps + rough / 8) / (levels * (1 - levels)))

        own = jax.vmap(lambda p: moments_of(response(p)))(only_where(existing >= 1, nodes))
        means, variances = own or jnp.full((2, len(self.weight)), jnp.nan)
        means, variances = jnp.where(existing >= 1, means, 1), jnp.where(existing >= 2, variances, 1)
        moments = self._moments(means[None], variances[None], existing)
        of_moments = jnp.where(moments.unbounded, jnp.inf, jnp.maximum(moments.mean_error, moments.sd_error)[0])
        error = lax.stop_gradient(jnp.maximum(error, jnp.where(existing >= 1, of_moments, 0)))
        mean, sd = jnp.where(existing >= 1, moments.mean, jnp.inf), jnp.where(existing >= 2, moments.sd, jnp.inf)
        return jnp.hstack([mean, sd, quantiles, error])


def vouches(summaries: Any, tol: Any) -> Any:
    """Whether each set of a lattice's summaries can stand. Where not, points take over."""
    return summaries[..., -1] <= tol


def _checks(size: int) -> np.ndarray:
    """Four steps in no special direction, to see whether a function is straight in the linear parameters."""
    steps = 2.2 * np.cos(np.outer([1, 2], 0.4 + 1.3 * np.arange(size))) / np.sqrt(size / 2)
    return np.concatenate([steps, -steps])


def _steps(size: int) -> np.ndarray:
    return np.concatenate([np.zeros((1, size)), np.eye(size), _checks(size)]) if size else np.zeros((1, 0))


def _of_grid(density: Density, law: grid_law.GridLaw) -> tuple[Grid, Array, Parameters, Parameters]:
    space, axes = density.space, law.grid.coordinates()

    def probes(density: Density, u: Any) -> list[Parameters]:
        point = density.point(u)
        moved = (point.conditional.at(jnp.asarray(step)) for step in _steps(space.linear_size))
        return [point.parameters | assemble(linear, space.linear_shapes) for linear in moved]

    def stacked(found: list[Parameters]) -> Parameters:
        return jax.tree.map(lambda *each: stack(each), *found)

    points = again = density.frozen(lambda own: stacked(own.on_tensor(axes, partial(probes, own))), len(law.weight))
    if density.section.differentiable:
        nodes = flat_nodes(axes)
        nodes = jnp.where(law.weight > _DEAD, nodes, nodes[:, jnp.argmax(law.weight), None])
        again = stacked(jax.vmap(partial(probes, density), 1)(nodes))
    return law.grid, law.weight, points, again


def _of_exact(density: Density, part: Any) -> tuple[Grid, Array, Parameters, Parameters]:
    """A regression of several coefficients has nodes for its sigma alone."""
    names = list(density.space.shapes)
    dimension = len(names) if len(names) <= 2 else 1
    ends = jnp.full(dimension, _EXACT_REACH)
    grid = Grid(0 * ends, jnp.eye(dimension), -ends, ends, _EXACT_NODES[dimension - 1], stretched=False)
    normal, steps = grid.at(grid.indices + 0.5), jnp.asarray(_steps(len(names) - dimension))
    values, log_weight = jax.vmap(
        lambda step: part.points(jnp.concatenate([normal, step[:, None] + jnp.zeros(normal.shape[1])]))
    )(steps)
    points = dict(zip(names, values, strict=True))
    return grid, jax.nn.softmax(log_weight[0] - jnp.sum(normal**2, axis=0) / 2), points, points


def _roughness(cube: Array, weight: Array, axis: int) -> Array:
    """Sixth differences are small for a smooth function, and a few times the height of a jump."""
    order = min(6, len(weight) // 2 * 2 - 2)
    middle = lax.slice_in_dim(weight, order // 2, -order // 2, axis=axis)
    return jnp.sum((jnp.abs(jnp.diff(cube, order, axis + 1)) * middle).reshape(len(cube), -1), axis=1) / 4
