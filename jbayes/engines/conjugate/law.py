"""An exact posterior: a mixture, most often of one component."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from jbayes.engines.conjugate.forecasts import mixture_moments
from jbayes.engines.conjugate.marginals import mixture_pdf, mixture_quantiles
from jbayes.engines.contract import Law, LawNodes
from jbayes.engines.quadrature.grid import Grid
from jbayes.model.density import Density
from jbayes.model.section import Row
from jbayes.numerics.sobol import Noise
from jbayes.numerics.trees import take

_NODES = (32, 24)  # on an axis, in one and two dimensions
_REACH = 4.6  # normal scores
EVIDENCE_TOLERANCE = 0.1  # nats, so a tenth of a Bayes factor. A log evidence that rounding may move further is NaN.


class Update(NamedTuple):
    """What a ready model makes of one conjugate prior and a section. `posterior` has the methods in `scalars`."""

    posterior: Any
    log_evidence: Array
    error: Array  # of rounding, in posterior sds
    status: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Exact(Law):
    has_own_rule = False
    has_exact_quantiles = True

    weights: Float[Array, " components"]
    parts: Any  # with a component on each index of every leaf's first axis

    @property
    def moves_its_points(self) -> bool:
        return hasattr(self.parts, "root")

    @property
    def point_count(self) -> int:
        return (8192 if self.moves_its_points else 4096) << (self.weights.shape[-1] - 1).bit_length()

    def part(self, index: int) -> Any:
        return take(self.parts, index)

    def _each(self, method: str, *arguments: Array) -> PyTree:
        return jax.vmap(lambda part: getattr(part, method)(*arguments))(self.parts)

    def moments(self) -> tuple[Array, Array]:
        return mixture_moments(self.weights, *self._each("moments"))

    def quantiles(self, density: Density | None, levels: Array) -> tuple[Array, Array]:
        found = [mixture_quantiles(self.weights, group, levels) for group in self._each("marginals")]
        values = self.part(0).values(jnp.concatenate(found))
        return values, jnp.zeros_like(values)

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        return jnp.concatenate([mixture_pdf(self.weights, group, x) for group in self._each("marginals")])[element]

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        """Each component has an equal run of the points."""
        elements, log_weight = self._each("points", noise.normal())
        if len(self.weights) == 1:
            return dict(zip(density.space.shapes, take(elements, 0), strict=True)), log_weight[0]
        owner = np.arange(noise.count) * len(self.weights) // noise.count
        own = owner == np.arange(len(self.weights))[:, None]
        log_weight = jax.nn.log_softmax(jnp.where(own & jnp.isfinite(log_weight), log_weight, -jnp.inf), axis=1)
        log_weight += jnp.log(jnp.maximum(self.weights, jnp.finfo(self.weights.dtype).tiny))[:, None]
        *values, log_weight = (jnp.sum(jnp.where(own, x, 0), axis=0) for x in (*elements, log_weight))
        return dict(zip(density.space.shapes, values, strict=True)), log_weight

    def mode(self) -> Array | None:
        """None for a mixture, whose mode must be searched for."""
        return self.part(0).mode() if len(self.weights) == 1 else None

    def nodes(self, density: Density, probes: Callable[[int], np.ndarray]) -> LawNodes | None:
        """A regression of several coefficients has nodes for its sigma alone. A mixture has none."""
        if len(self.weights) > 1:
            return None
        names, part = list(density.space.shapes), self.part(0)
        dimension = len(names) if len(names) <= 2 else 1
        ends = jnp.full(dimension, _REACH)
        grid = Grid(0 * ends, jnp.eye(dimension), -ends, ends, _NODES[dimension - 1], stretched=False)
        normal, steps = grid.at(grid.indices + 0.5), jnp.asarray(probes(len(names) - dimension))
        values, log_weight = jax.vmap(
            lambda step: part.points(jnp.concatenate([normal, step[:, None] + jnp.zeros(normal.shape[1])]))
        )(steps)
        points = dict(zip(names, values, strict=True))
        return LawNodes(grid, jax.nn.softmax(log_weight[0] - jnp.sum(normal**2, axis=0) / 2), points, points)

    def prior_weight(self, density: Density) -> Array:
        """In a mixture, each component's counts as much as the component does after the data."""
        model = density.model
        weights, prior = model.family.conjugate(model.stated_prior(density.section.attributes))
        if weights is None:
            return self.part(0).weight_of(prior)
        return self.weights @ jax.vmap(lambda part, own: part.weight_of(own))(self.parts, prior)

    def closed_form(self) -> "Exact":
        return self

    def can_predict(self, density: Density, row: Row) -> bool:
        return density.model.family.forecast(self.part(0), row) is not None

    def predict(self, density: Density, row: Row, levels: Array) -> tuple[Array, Array, Array] | None:
        forecasts = jax.vmap(lambda part: density.model.family.forecast(part, row))(self.parts)
        moments = mixture_moments(self.weights, forecasts.mean, forecasts.variance)
        return *moments, forecasts.mixture_quantiles(self.weights, levels)

    def terms(self) -> dict[str, Array]:
        """A mixture's have a first axis for its components, and include their weights."""
        if len(self.weights) == 1:
            return self.part(0).terms()
        return {"weight": self.weights, **self._each("terms")}
