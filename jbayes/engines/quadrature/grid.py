"""The midpoint rule on a tensor grid that is sheared to the posterior and stretched by sinh.

The nodes are evenly spaced in t, at u = centre + cholesky · a·sinh(t/a). For a smooth density the rule's error falls
exponentially with the spacing, and the stretch reaches far tails with few nodes.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import host
from jbayes._jax.fusion import constant, flatten
from jbayes.engines.contract import Outline
from jbayes.model.density import Density, Nodes
from jbayes.numerics import linalg
from jbayes.numerics.newton import Laplace

STRETCH = 2.2
_WIDEST_CELL = 3.0  # in a mode's sds; nested rules would not both see a narrower one
_SD_IN_T = 0.92  # of a standard normal


class Weighted(NamedTuple):
    weight: Float[Array, " nodes"]  # sums to one
    nodes: Nodes  # with those of no weight set to the middle one's values
    middle: Float[Array, " elements"]  # each element's value at the middle node
    log_evidence: Float[Array, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid:
    centre: Float[Array, " dimension"]
    cholesky: Float[Array, "dimension dimension"]
    low: Float[Array, " dimension"]  # the ends of each axis, in t
    high: Float[Array, " dimension"]
    size: int = field(metadata={"static": True})  # nodes on each axis
    stretched: bool = field(default=True, metadata={"static": True})

    @classmethod
    def around(cls, centre: Array, cholesky: Array, reach: float, size: int) -> "Grid":
        end = jnp.full(len(centre), STRETCH * np.arcsinh(reach / STRETCH), centre.dtype)
        return cls(centre, cholesky, -end, end, size)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,) * len(self.centre)

    @property
    def indices(self) -> np.ndarray:
        """Each node's index on each axis."""
        return np.indices(self.shape).reshape(len(self.shape), -1)

    @property
    def spacing(self) -> Array:
        return (self.high - self.low) / self.size

    def at(self, place: Array | np.ndarray) -> Array:
        """t at a number of cells from the low end of each axis."""
        return self.low[:, None] + self.spacing[:, None] * place

    def stretch(self, t: Array) -> tuple[Array, Array]:
        """z and dz/dt."""
        if not self.stretched:
            return t, jnp.ones_like(t)
        grown = jnp.exp(t / STRETCH)
        return STRETCH * (grown - 1 / grown) / 2, (grown + 1 / grown) / 2

    def _cells(self) -> tuple[Array, Array]:
        """The nodes of each axis in z, and the widths of their cells."""
        z, slope = self.stretch(self.at(np.arange(self.size) + 0.5))
        return z, slope * self.spacing[:, None]

    def coordinate(self, index: int) -> Array:
        """One coordinate of the nodes. It varies along only the first index + 1 axes."""
        return self.centre[index] + sum(self._along(index, self._cells()[0]))

    def coordinates(self) -> list[Array]:
        return [self.coordinate(index) for index in range(len(self.shape))]

    def step(self, index: int) -> Array:
        """How far that coordinate moves from a node to the next, along the axis where it moves most."""
        steps = self._along(index, self._cells()[1])
        for step in steps[1:]:
            steps[0] = jnp.maximum(jnp.abs(steps[0]), jnp.abs(step))
        return jnp.abs(steps[0])

    def _along(self, index: int, axes: Array) -> list[Array]:
        return [(self.cholesky[index, k] * axes[k]).reshape(-1, *[1] * (index - k)) for k in range(index + 1)]

    def evaluate(self, density: Density) -> Weighted:
        dimension = len(self.shape)
        nodes = density.tensor_nodes(self.coordinates())
        widths = self._cells()[1]
        volume = jnp.ones(())
        for axis in range(dimension):
            volume = volume[..., None] * widths[axis]
        top = lax.stop_gradient(nodes.log_density.max())
        mass = jnp.exp(nodes.log_density - top) * flatten(volume)
        total = mass.sum()

        place = jnp.clip((-self.low / self.spacing).astype(int), 0, self.size - 1)
        middle = jnp.sum(place * self.size ** np.arange(dimension)[::-1])

        def without_overflow(rows: Array) -> tuple[Array, Array]:
            """The rows with the middle node's value wherever a node of no mass is huge, and that value."""
            at_middle = lax.stop_gradient(jnp.nan_to_num(rows[:, middle], posinf=0, neginf=0))
            is_safe = (mass > 0) | (jnp.abs(rows) < jnp.finfo(rows.dtype).max ** 0.25)
            return jnp.where(is_safe, rows, at_middle[:, None]), at_middle

        values, middle_values = without_overflow(nodes.values)
        marginal, _ = without_overflow(nodes.marginal)
        variance, _ = without_overflow(nodes.variance)
        log_evidence = top + jnp.log(total) + linalg.log_determinant(self.cholesky)
        return Weighted(mass / total, Nodes(nodes.log_density, values, marginal, variance), middle_values, log_evidence)

    def spread(self, weight: Array) -> tuple[Array, Array]:
        """The mean of t, and the root of its covariance over that for a standard normal. Both exist for any tail."""
        dimension = len(self.shape)
        place = self.indices + 0.5 - self.size / 2
        patterns = np.concatenate([place, (place[:, None] * place[None, :]).reshape(dimension**2, -1)])
        sums = jnp.matmul(weight, constant(patterns.T), precision="highest")
        mean = sums[:dimension]
        covariance = sums[dimension:].reshape(dimension, dimension) - mean[:, None] * mean[None, :]
        root = self.spacing[:, None] * linalg.cholesky(covariance + np.eye(dimension) / 12) / _SD_IN_T
        return self.low + (mean + self.size / 2) * self.spacing, root

    def outline(self, mean: Array, root: Array) -> Outline:
        """The posterior's centre and Cholesky factor in the coordinates, from what `spread` gives in t."""
        shift, slope = self.stretch(mean)
        return Outline(self.centre + linalg.product(self.cholesky, shift), linalg.product(self.cholesky * slope, root))

    def standardise(self, positions: Array) -> Array:
        """z, with a column a position."""
        return linalg.solve_lower(self.cholesky, (positions - self.centre).T)

    def misses(self, places: Laplace, is_mode: np.ndarray) -> Array:
        """Whether each lies outside the grid or, for a mode, in cells that are much wider than it is."""
        z = self.standardise(places.position)
        inside = (z > self.stretch(self.low)[0][:, None]) & (z < self.stretch(self.high)[0][:, None])

        def cell_in_sds(z: Array, cholesky: Array) -> Array:
            cell = self.cholesky * (jnp.sqrt(1 + (z / STRETCH) ** 2) * self.spacing)[None, :]
            return jnp.sum(linalg.solve_lower(cholesky, cell) ** 2, axis=0).max()

        return ~inside.all(axis=0) | (is_mode & ~(host.vmap(cell_in_sds)(z.T, places.cholesky) < _WIDEST_CELL**2))
