"""An exact posterior: a mixture, most often of one component."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.engines.conjugate.forecasts import mixture_moments
from jbayes.engines.conjugate.marginals import mixture_pdf, mixture_quantiles
from jbayes.model.density import Density
from jbayes.model.section import Row
from jbayes.numerics.sobol import Noise
from jbayes.numerics.trees import take


class Update(NamedTuple):
    """What a ready model makes of one conjugate prior and a section. `posterior` has the methods in `scalars`."""

    posterior: Any
    log_evidence: Array
    error: Array  # of rounding, in posterior sds
    status: Array


class Exact(NamedTuple):
    weights: Array
    parts: Any  # with a component on each index of every leaf's first axis

    @property
    def is_regression(self) -> bool:
        return hasattr(self.parts, "root")

    @property
    def point_count(self) -> int:
        return (8192 if self.is_regression else 4096) << (self.weights.shape[-1] - 1).bit_length()

    def part(self, index: int) -> Any:
        return take(self.parts, index)

    def _each(self, method: str, *arguments: Any) -> Any:
        return jax.vmap(lambda part: getattr(part, method)(*arguments))(self.parts)

    def moments(self) -> tuple[Array, Array]:
        return mixture_moments(self.weights, *self._each("moments"))

    def quantiles(self, density: Density | None, levels: Array) -> Array:
        found = [mixture_quantiles(self.weights, group, levels) for group in self._each("marginals")]
        return self.part(0).values(jnp.concatenate(found))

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

    def predict(self, density: Density, row: Row, levels: Array) -> tuple[Array, Array, Array] | None:
        forecasts = jax.vmap(lambda part: density.model.family.forecast(part, row))(self.parts)
        if forecasts is None:
            return None
        moments = mixture_moments(self.weights, forecasts.mean, forecasts.variance)
        return *moments, forecasts.mixture_quantiles(self.weights, levels)

    def terms(self) -> dict[str, Array]:
        """A mixture's have a first axis for its components, and include their weights."""
        if len(self.weights) == 1:
            return self.part(0).terms()
        return {"weight": self.weights, **self._each("terms")}
