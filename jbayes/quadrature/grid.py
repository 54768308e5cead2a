"""The midpoint rule on a tensor grid that is sheared to the posterior and stretched by sinh.

The nodes are evenly spaced in t, at u = centre + frame · a·sinh(t/a). For a smooth density the rule's error falls
exponentially with the spacing, and the stretch reaches far tails with few nodes.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.density import Density, Nodes
from jbayes.numerics import linalg

STRETCH = 1.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid:
    centre: Array
    frame: Array
    low: Array  # the ends of each axis, in t
    high: Array
    size: int = field(metadata={"static": True})  # nodes on each axis
    stretched: bool = field(default=True, metadata={"static": True})

    @classmethod
    def around(cls, centre: Array, frame: Array, reach: float, size: int) -> "Grid":
        end = jnp.full(len(centre), STRETCH * np.arcsinh(reach / STRETCH), centre.dtype)
        return cls(centre, frame, -end, end, size)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,) * len(self.centre)

    @property
    def spacing(self) -> Array:
        return (self.high - self.low) / self.size

    @property
    def t(self) -> Array:
        """The nodes of each axis."""
        return self.at(np.arange(self.size) + 0.5)

    def at(self, place: Any) -> Array:
        """t at a number of cells from the low end."""
        return self.low[:, None] + self.spacing[:, None] * place

    def stretch(self, t: Array) -> tuple[Array, Array]:
        """z and dz/dt."""
        if not self.stretched:
            return t, jnp.ones_like(t)
        grown = jnp.exp(t / STRETCH)
        return STRETCH * (grown - 1 / grown) / 2, (grown + 1 / grown) / 2

    def evaluate(self, density: Density) -> "Weighted":
        z, slope = self.stretch(self.t)
        dimension = len(z)

        def along(axis: int, values: Array, rank: int) -> Array:
            return values.reshape([-1 if k == axis else 1 for k in range(rank)])

        axes = [
            self.centre[i] + sum(self.frame[i, k] * along(k, z[k], i + 1) for k in range(i + 1))
            for i in range(dimension)
        ]
        nodes = density.tensor_nodes(axes)
        log_cell = sum(along(k, jnp.log(slope[k] * self.spacing[k]), dimension) for k in range(dimension))
        log_mass = nodes.log_density + jnp.ravel(log_cell)
        top = lax.stop_gradient(log_mass.max())
        mass = jnp.exp(log_mass - top)
        total = mass.sum()
        return Weighted(mass / total, nodes, top + jnp.log(total) + linalg.log_determinant(self.frame))

    def moments(self, weight: Array, axes: Array) -> tuple[Array, Array]:
        """The mean and covariance of quantities that each vary along one axis."""
        dimension = len(axes)
        cube = weight.reshape(self.shape)

        def margin(*kept: int) -> Array:
            return cube.sum(tuple(k for k in range(dimension) if k not in kept))

        mean = jnp.stack([jnp.sum(margin(k) * axes[k]) for k in range(dimension)])
        offset = axes - mean[:, None]

        def covariance(i: int, j: int) -> Array:
            if i == j:
                return jnp.sum(margin(i) * offset[i] ** 2)
            return jnp.sum(margin(i, j) * offset[i][:, None] * offset[j][None, :])

        return mean, jnp.array([[covariance(*sorted((i, j))) for j in range(dimension)] for i in range(dimension)])

    def resolves(self, position: Array, frame: Array) -> Array:
        """Whether a mode lies inside the grid, in cells that are not much wider than it is."""
        t = STRETCH * jnp.arcsinh(linalg.solve_lower(self.frame, position - self.centre) / STRETCH)
        cell = linalg.solve_lower(frame, self.frame * (self.stretch(t)[1] * self.spacing)[None, :])
        return jnp.all((t > self.low) & (t < self.high)) & (linalg.row_norms(cell.T).max() < 3)


class Weighted(NamedTuple):
    weight: Array  # sums to one
    nodes: Nodes
    log_evidence: Array

    def standardised(self) -> tuple[Array, Array, Array, Array]:
        """Each element's mean and sd, and each node's part in the means of its z-score and of the square of that."""
        weight = self.weight
        values, variance = (jnp.where(weight > 0, x, 0) for x in (self.nodes.values, self.nodes.variance))
        mean = jnp.sum(weight * values, axis=1)
        first = weight * (values - mean[:, None])
        second = first * (values - mean[:, None]) + weight * variance
        square = second.sum(axis=1)
        return mean, jnp.sqrt(square), first * lax.rsqrt(square)[:, None], second / square[:, None]
