"""Priors that an expert draws: a histogram, or relative likelihoods at a few values."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import constraints

if TYPE_CHECKING:
    from scipy.interpolate import PPoly


class Sketched(dist.Distribution):
    """A density that is a polynomial between knots. `below` holds its CDF's coefficients, highest power first."""

    arg_constraints = dict.fromkeys(("knots", "below", "moments"), constraints.dependent)

    def __init__(
        self,
        knots: Float[Array | np.ndarray, " knots"],
        below: Float[Array | np.ndarray, "powers knots-1"],
        moments: Float[Array | np.ndarray, " 2"],
    ) -> None:
        self.knots, self.below, self.moments = knots, below, moments
        super().__init__()

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.knots[0], self.knots[-1])

    def cdf(self, value: ArrayLike) -> Array:
        knots = jnp.asarray(self.knots)
        x = jnp.where(value < knots[0], knots[0], jnp.where(value > knots[-1], knots[-1], value))
        piece = jnp.sum(x[..., None] >= knots[1:-1], axis=-1)
        total = jnp.zeros_like(x)
        for coefficients in jnp.asarray(self.below):
            total = total * (x - knots[piece]) + coefficients[piece]
        return total

    def log_prob(self, value: ArrayLike) -> Array:
        value = jnp.asarray(value, float)
        density = jax.jvp(self.cdf, (value,), (jnp.ones_like(value),))[1]
        return jnp.where(density > 0, jnp.log(jnp.where(density > 0, density, 1)), -jnp.inf)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        x = jnp.interp(np.linspace(0, len(self.knots) - 1, 4096), np.arange(len(self.knots)), self.knots)
        return jnp.interp(jax.random.uniform(key, sample_shape), self.cdf(x), x)

    @property
    def mean(self) -> ArrayLike:
        return self.moments[0]

    @property
    def variance(self) -> ArrayLike:
        return self.moments[1]


def histogram(edges: npt.ArrayLike, weights: npt.ArrayLike) -> Sketched:
    """Smooth a histogram into a prior that gives each bin exactly its share of the weights.

    Args:
        edges: The edges of the bins, in rising order. The density is zero outside them.
        weights: A weight for each bin, on any scale.

    Returns:
        A NumPyro distribution.

    Example:
        >>> prior = jb.priors.histogram([0, 5, 10, 20, 40], [1, 4, 4, 1])
        >>> round(float(prior.cdf(10.0)), 2)
        0.5
    """
    edges, weights = _read(edges, weights, 1, "A histogram needs rising edges and a weight for each bin between them")
    return _from_cdf(_monotone_cubic(edges, np.concatenate([[0], np.cumsum(weights)])))


def relative_likelihood(values: npt.ArrayLike, heights: npt.ArrayLike) -> Sketched:
    """Draw a smooth prior through the relative likelihoods of a few values.

    Args:
        values: Values of the parameter, in rising order. The density is zero outside them.
        heights: How likely each value is, on any scale. Start and end with 0, or the density has a jump there.

    Returns:
        A NumPyro distribution.

    Example:
        >>> prior = jb.priors.relative_likelihood([0, 0.02, 0.04, 0.08, 0.15], [0, 1, 3, 1, 0])
        >>> round(float(jnp.exp(prior.log_prob(0.04) - prior.log_prob(0.02))), 2)
        3.0
    """
    values, heights = _read(values, heights, 0, "A relative likelihood needs rising values and a height for each")
    return _from_cdf(_monotone_cubic(values, heights).antiderivative())


def _read(knots: npt.ArrayLike, weights: npt.ArrayLike, fewer: int, need: str) -> tuple[np.ndarray, np.ndarray]:
    """Check that the knots rise, and outnumber the weights by `fewer`. If not, `need` starts the message."""
    knots, weights = np.asarray(knots, float), np.asarray(weights, float)
    if knots.ndim != 1 or len(knots) < 2 or weights.shape != (len(knots) - fewer,) or not np.all(np.diff(knots) > 0):
        raise ValueError(f"{need}, not {knots.tolist()} and {weights.tolist()}.")
    if not np.isfinite(knots.sum() + weights.sum()) or weights.min() < 0 or weights.sum() == 0:
        raise ValueError(f"{need}, all finite, none negative and not all zero, not {weights.tolist()}.")
    return knots, weights


def _monotone_cubic(x: np.ndarray, y: np.ndarray) -> "PPoly":
    from scipy.interpolate import PchipInterpolator  # slow to import

    return PchipInterpolator(x, y)


def _from_cdf(curve: "PPoly") -> Sketched:
    knots, total = curve.x, curve(curve.x[-1])
    nodes, weights = np.polynomial.legendre.leggauss(4)
    x = knots[:-1, None] + np.diff(knots)[:, None] * (nodes + 1) / 2
    mass = curve(x, 1) * np.diff(knots)[:, None] * weights / 2 / total
    mean = np.sum(mass * x)
    return Sketched(knots, curve.c / total, np.array([mean, np.sum(mass * (x - mean) ** 2)]))
