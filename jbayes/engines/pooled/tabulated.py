"""The shared parameters' own posterior, once it is a table of weighted points."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.engines.contract import Engine, Hint, Law, Solution, unless_far
from jbayes.model.density import Density
from jbayes.model.sharing import SharedPoints
from jbayes.model.space import Parameters
from jbayes.numerics.histogram import Histogram
from jbayes.numerics.sobol import Noise
from jbayes.numerics.trees import take

TABLE_POINTS = 2**15


def spread_points(table: SharedPoints, noise: Noise) -> tuple[Array, Array]:
    """A place in the table for each of the noise's points, in no order, and its log weight.

    Wide noise gets the whole table, and other noise a stratified sample.
    """
    size = len(table.log_weight) if noise.is_wide else len(table.strata)
    if noise.key is None:
        order = jnp.asarray(np.random.default_rng(0).permutation(noise.count) * size // noise.count, jnp.int32)
    else:
        order = (noise.uniform()[-1] * size).astype(jnp.int32)
    return (order, table.log_weight[order]) if noise.is_wide else (table.strata[order], table.log_strata_weight[order])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TableLaw(Law):
    table: SharedPoints

    has_own_rule: ClassVar[bool] = False

    @property
    def point_count(self) -> int:
        return len(self.table.strata)

    @property
    def most_points(self) -> int:
        return TABLE_POINTS

    def _histogram(self, density: Density, element: int) -> tuple[Histogram, Array]:
        space, weight = density.space, jax.nn.softmax(self.table.log_weight)
        scaled = [
            space.to_marginal_scale(name, self.table.values[name]).reshape(len(weight), -1) for name in space.shapes
        ]
        return Histogram.of(jnp.where(weight > 0, jnp.hstack(scaled)[:, element], 0), weight), 1 / jnp.sum(weight**2)

    def quantiles(self, density: Density, levels: Array) -> tuple[Array, Array]:
        """It has no way but its points."""
        blank = jnp.zeros((density.space.size, len(levels)))
        return blank, unless_far(blank + jnp.inf, levels)

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        histogram, effective_count = self._histogram(density, element)
        return histogram.pdf(x, effective_count)

    def points(self, density: Density, noise: Noise) -> tuple[Parameters, Array]:
        places, log_weight = spread_points(self.table, noise)
        return take(self.table.values, places), log_weight - noise.log_weight()


@dataclass(frozen=True)
class Tabulated(Engine):
    """For a model of the shared parameters alone, which knows their points."""

    name: ClassVar[str] = "quadrature"

    def work(self, dimension: int) -> int:
        return TABLE_POINTS

    def place(self, density: Density, key: Array | None, hint: Hint) -> None:
        return None

    def build(self, density: Density, placement: None, tol: Array | float) -> Solution:
        known = density.model.known
        assert known is not None and known.points is not None
        return Solution(TableLaw(known.points), known.points.report)
