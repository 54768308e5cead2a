"""Linear algebra on matrices of a few rows, as elementwise work that XLA can fuse. LAPACK is 20 times as slow here."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

UNROLL_LIMIT = 12


def product(left: Array, right: Array) -> Array:
    """left @ right, for a matrix times a matrix or a vector."""
    if left.shape[1] > UNROLL_LIMIT:
        return jnp.matmul(left, right, precision="highest")
    columns = left if right.ndim == 1 else left[:, :, None]
    return sum((columns[:, k] * right[k] for k in range(1, left.shape[1])), columns[:, 0] * right[0])


def solve_lower(lower: Array, right: Array) -> Array:
    """lower⁻¹ right, where `right` may have further axes."""
    if len(lower) > UNROLL_LIMIT:
        return lax.linalg.triangular_solve(lower, right.reshape(len(lower), -1), left_side=True, lower=True).reshape(
            right.shape
        )
    solved: list[Array] = []
    for i in range(len(lower)):
        solved.append((right[i] - sum(lower[i, k] * solved[k] for k in range(i))) / lower[i, i])
    return jnp.stack(solved)


def cholesky(matrix: Array) -> Array:
    """The lower root of a positive semidefinite matrix. A pivot lost to rounding gives a zero column."""
    size = len(matrix)
    floor = 4 * size * jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix)
    index = np.arange(size)

    def eliminate(rest: Array, k: Any) -> tuple[Array, Array]:
        positive = ~(rest[k, k] <= floor[k])
        column = jnp.where(positive & (index >= k), rest[k] * lax.rsqrt(jnp.where(positive, rest[k, k], 1)), 0)
        return rest - column[:, None] * column[None, :], column

    return lax.scan(eliminate, matrix, index, unroll=size <= 2)[1].T


def log_determinant(triangle: Array) -> Array:
    return sum((jnp.log(jnp.abs(triangle[k, k])) for k in range(1, len(triangle))), jnp.log(jnp.abs(triangle[0, 0])))


def row_norms(matrix: Array) -> Array:
    return jnp.sqrt(jnp.sum(matrix**2, axis=-1))
