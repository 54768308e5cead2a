"""Summaries of a smooth function of the parameters from a few hundred nodes, where points would take thousands.

Each comes with an error estimate. That is large for a jump, a kink or a pole, and the caller then turns to points.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.conjugate.law import Exact
from jbayes.density import Density, Nodes
from jbayes.density.space import Parameters, assemble, elements
from jbayes.numerics import kernels, linalg
from jbayes.quadrature import grid_error, grid_law
from jbayes.quadrature.grid import Grid, Weighted

_EXACT_NODES = (32, 24)  # on an axis, in one and two dimensions
_EXACT_REACH = 4.6


class Lattice(NamedTuple):
    """At each node, the `linear` parameters are normal about their values here, with covariance root·rootᵀ."""

    grid: Grid
    weight: Array
    parameters: Parameters
    linear: dict[str, tuple[int, ...]]
    root: Any

    @classmethod
    def of(cls, density: Density, law: Any) -> "Lattice | None":
        if isinstance(law, grid_law.GridLaw):
            points = density.on_tensor(
                law.grid.coordinates(), lambda u: (density.point(u).parameters, density.point(u).conditional.root)
            )
            return cls(law.grid, law.weight, points[0], density.space.linear_shapes, points[1])
        if not isinstance(law, Exact) or len(law.weights) > 1:
            return None
        part, shapes = law.part(0), density.space.shapes
        dimension = len(shapes) if len(shapes) <= 2 else 1
        ends = jnp.full(dimension, _EXACT_REACH)
        grid = Grid(0 * ends, jnp.eye(dimension), -ends, ends, _EXACT_NODES[dimension - 1], stretched=False)
        normal = grid.at(grid.indices + 0.5)
        values, log_weight = part.points(jnp.pad(normal, ((0, len(shapes) - dimension), (0, 0))))
        weight = jax.nn.softmax(log_weight - jnp.sum(normal**2, axis=0) / 2)
        linear = {} if len(shapes) <= 2 else dict(list(shapes.items())[:-1])
        return cls(
            grid,
            weight,
            dict(zip(shapes, values, strict=True)),
            linear,
            values[-1][:, None, None] * part.root if linear else [],
        )

    def summarise(
        self,
        function: Callable[[Parameters], tuple[Array, Any]],
        levels: Array,
        transform: Callable[[Array], Array] | None = None,
        least_sd: float = 0.0,
    ) -> Array:
        """A row for each element: the mean, sd, quantiles and error.

        function(p) gives a vector, and the variance of normal noise on it. The summaries are of transform(that), which
        must be increasing, and takes neither noise nor linear parameters.
        """
        centre, variance, bend = jax.vmap(lambda p, root: self._at_node(function, p, root), out_axes=1)(
            self.parameters, self.root
        )
        heaviest, live = jnp.argmax(self.weight), self.weight > 1e-14
        centre, variance, bend = (
            jnp.where(live | (jnp.abs(x) < 1e30), x, x[:, heaviest, None]) for x in (centre, variance, bend)
        )
        values = centre if transform is None else transform(centre)
        found = Weighted(self.weight, Nodes(self.weight, values, values, variance), values[:, heaviest], self.weight[0])
        moments = grid_error.moments(self.grid, found, jnp.full(len(centre), 2), False)

        smooth = grid_law.node_kernels(self.grid, self.weight, centre, variance)
        quantiles, misses = kernels.quantiles([smooth], jnp.tile(levels, (len(centre), 1)))
        sd = smooth.shape()[1]
        cube, weight = centre.reshape(-1, *self.grid.shape), self.weight.reshape(self.grid.shape)
        rough = reduce(jnp.maximum, (_roughness(cube, weight, axis) for axis in range(weight.ndim)))
        error = (misses.max(axis=1) + rough + 2 * jnp.sqrt(jnp.sum(self.weight * bend**2, axis=1))) / sd
        of_moments = jnp.maximum(moments.mean_error, moments.sd_error)
        if least_sd:
            of_moments = jnp.where(moments.sd < least_sd / 100, 0, of_moments * jnp.minimum(moments.sd / least_sd, 1))
        error = jnp.where(moments.unbounded & (not least_sd), jnp.inf, jnp.maximum(error, of_moments))
        quantiles = quantiles if transform is None else transform(quantiles)
        return jnp.column_stack([moments.mean, moments.sd, quantiles, error])

    def _at_node(self, function: Any, p: Parameters, root: Any) -> tuple[Any, Any, Any]:
        """The centre and variance, and how far the function is from straight in the linear parameters."""
        centre, noise = function(p)
        if not self.linear:
            return centre, noise + jnp.zeros_like(centre), jnp.zeros_like(centre)
        mean, root = jnp.stack(elements(p, self.linear)), jnp.asarray(root, float)

        def moved(steps: Any) -> Array:
            return function(p | assemble(mean + linalg.product(root, jnp.asarray(steps)), self.linear))[0] - centre

        slopes = jnp.stack([moved(step) for step in np.eye(len(mean))])
        checks = 2.2 * np.cos(np.outer([1, 2], 0.4 + 1.3 * np.arange(len(mean)))) / np.sqrt(len(mean) / 2)
        bend = sum(jnp.abs(moved(step) - jnp.sum(slopes * step[:, None], axis=0)) for step in (*checks, *-checks))
        return centre, noise + jnp.sum(slopes**2, axis=0), bend / 4


def _roughness(cube: Array, weight: Array, axis: int) -> Array:
    """Sixth differences are small for a smooth function, and a few times the height of a jump."""
    middle = jax.lax.slice_in_dim(weight, 3, -3, axis=axis)
    return jnp.sum((jnp.abs(jnp.diff(cube, 6, axis + 1)) * middle).reshape(len(cube), -1), axis=1) / 4
