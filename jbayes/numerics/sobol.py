"""Fixed quasi-random points, made on the host while a program is traced."""

from dataclasses import dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jbayes._jax import host
from jbayes._jax.fusion import constant

_WIDENING = 2.5


@dataclass(frozen=True)
class Noise:
    """`count` points, a row a dimension: scrambled Sobol points or, with a key, random ones."""

    count: int
    dimension: int
    key: Array | None = None  # as `raw_key` gives it
    # In half the points these rows are wider than normal, for what lies far in a tail. The last row chooses the half.
    wide_rows: tuple[int, int] | None = None

    @property
    def is_wide(self) -> bool:
        return self.wide_rows is not None

    def uniform(self) -> Array:
        if (key := self.key) is not None:
            shape = self.dimension, self.count
            return host.kernel(lambda: jax.random.uniform(key, shape, minval=1e-7, maxval=1 - 1e-7))
        eps = float(jnp.finfo(jnp.result_type(float)).eps)
        found = special.ndtr(self._normal()) if self.is_wide else uniform(self.count, self.dimension)
        return constant(np.clip(found, 1e-30, 1 - eps))

    def normal(self) -> Array:
        return constant(self._normal()) if self.key is None else jax.scipy.special.ndtri(self.uniform())

    def _normal(self) -> np.ndarray:
        found = special.ndtri(uniform(self.count, self.dimension))
        if self.wide_rows is not None:
            found[slice(*self.wide_rows)] *= np.where(found[-1] > 0, _WIDENING, 1)
        return found

    def log_weight(self) -> Array | float:
        """What makes wide points count as normal ones."""
        if self.wide_rows is None:
            return 0.0
        rows = self._normal()[slice(*self.wide_rows)]
        log_ratio = np.sum(rows**2 / 2 * (1 - _WIDENING**-2) - np.log(_WIDENING), axis=0)
        return constant(-np.logaddexp(0, log_ratio))

    def student(self, rows: int, df: int) -> Array:
        """The first rows as a spherical Student t, for an even df."""
        if self.key is None:
            return constant(_student(self.count, self.dimension, rows, df))
        key, shape = self.key, (df // 2, self.count)
        chi_square = 2 * host.kernel(lambda: jax.random.exponential(jax.random.fold_in(key, 1), shape)).sum(axis=0)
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
    matrices, triangles = np.linalg.qr(np.random.default_rng(0).normal(size=(count, dimension, dimension)))
    matrices *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None, :]
    matrices[0] = np.eye(dimension)
    return constant(matrices)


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
