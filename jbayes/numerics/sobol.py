"""Fixed quasi-random points, made on the host while a program is traced."""

from dataclasses import dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jbayes._jax.fusion import constant


@dataclass(frozen=True)
class Noise:
    """`count` points, a row a dimension: scrambled Sobol points or, with a key, random ones."""

    count: int
    dimension: int
    key: Array | None = None

    def uniform(self) -> Array:
        if self.key is not None:
            return jax.random.uniform(self.key, (self.dimension, self.count), minval=1e-7, maxval=1 - 1e-7)
        return constant(np.clip(uniform(self.count, self.dimension), 1e-7, 1 - 1e-7))

    def normal(self) -> Array:
        if self.key is not None:
            return jax.scipy.special.ndtri(self.uniform())
        return constant(special.ndtri(uniform(self.count, self.dimension)))

    def student(self, rows: int, df: int) -> Array:
        """The first rows as a spherical Student t, for an even df."""
        if self.key is None:
            return constant(_student(self.count, self.dimension, rows, df))
        chi_square = 2 * jax.random.exponential(jax.random.fold_in(self.key, 1), (df // 2, self.count)).sum(axis=0)
        return self.normal()[:rows] * jnp.sqrt(df / chi_square)


def scattered(count: int, dimension: int) -> np.ndarray:
    """A few well-spread normal points, from the additive sequence of the generalised golden ratio.

    They do for probes, and spare a fit that needs no Sobol points half a second of importing.
    """
    golden = 2.0
    for _ in range(40):
        golden = (1 + golden) ** (1 / (dimension + 1))
    return special.ndtri((0.5 + np.outer(golden ** -np.arange(1.0, dimension + 1), np.arange(count))) % 1)


def rotations(count: int, dimension: int) -> Array:
    """Orthogonal matrices, which turn one set of spherical points into many."""
    turns, triangles = np.linalg.qr(np.random.default_rng(0).normal(size=(count, dimension, dimension)))
    turns *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None, :]
    turns[0] = np.eye(dimension)
    return constant(turns)


@lru_cache(maxsize=32)
def uniform(count: int, dimension: int) -> np.ndarray:
    """Scrambled Sobol points, a row a dimension."""
    from scipy.stats import qmc  # slow to import

    points = qmc.Sobol(dimension, rng=dimension).random_base2((count - 1).bit_length())[:count]
    return points.T + 2.0**-31


@lru_cache(maxsize=8)
def _student(count: int, dimension: int, rows: int, df: int) -> np.ndarray:
    """Normal points, each moved along its ray to the same quantile of the radius."""
    points = special.ndtri(uniform(count, dimension)[:rows])
    square = np.sum(points**2, axis=0)
    share = special.betaincinv(df / 2, rows / 2, special.chdtrc(rows, square))
    return points * np.sqrt(df * (1 / share - 1) / square)
