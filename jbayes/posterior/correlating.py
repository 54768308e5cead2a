"""The correlations of the parameters' elements."""

from functools import partial

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jbayes._jax import host
from jbayes.engines.contract import Law
from jbayes.model.density import Density
from jbayes.model.space import as_vector
from jbayes.posterior import functionals
from jbayes.posterior.lattice import Lattice
from jbayes.posterior.summaries import Points, Summaries, Way

_UNIT = 0.5  # in which a correlation's error is measured, so that the default `tol` allows it 0.025


def correlation(density: Density, law: Law, way: Way) -> Summaries:
    """The correlation matrix. It is NaN for an element that does not vary."""
    vector = partial(as_vector, names=density.space.shapes)
    if way is Way.NODES and (lattice := Lattice.of(density, law)) is not None:
        r, error = lattice.correlations(lattice.evaluate(vector))
    else:
        parameters, points = functionals.weighted_points(density, law, functionals.noise_for(density, law, way))
        r, error = _by_points(host.vmap(vector, out_axes=1)(parameters), points)
    return Summaries(jnp.clip((r + r.T) / 2, -1, 1), jnp.where(jnp.isnan(r), 0, error / _UNIT))


def _by_points(values: Float[Array, "elements points"], points: Points) -> Summaries:
    """A point moves the correlation r of the standard scores x and y by its weight times xy − r(x² + y²)/2."""
    weight = points.weight
    offset = values - values[:, :1]  # so that a constant has no spread at all
    offset -= jnp.sum(weight * offset, axis=1, keepdims=True)
    x = offset / jnp.sqrt(jnp.sum(weight * offset**2, axis=1, keepdims=True))

    def sums(left: Array, right: Array) -> Array:
        return jnp.matmul(left, right.T, precision="highest")

    r, squares = sums(weight * x, x), weight * x**2
    cubes, fourths = sums(squares * x, weight * x), jnp.sum(squares**2, axis=1)
    variance = sums(squares, squares) * (1 + r**2 / 2) - r * (cubes + cubes.T) + r**2 / 4 * (fourths + fourths[:, None])
    return Summaries(r, points.margin * jnp.sqrt(jnp.maximum(variance, 0)))
