"""Linear algebra on matrices of a few rows, as elementwise work that XLA can fuse. LAPACK is 20 times as slow here."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

UNROLL_LIMIT = 12


def at(rows: Array, index: Array | int) -> Array:
    """rows[index], without the steps that would wrap a negative one."""
    return lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)


def diagonal(matrix: Array) -> Array:
    return matrix.ravel()[:: len(matrix) + 1]


# These are jitted so that JAX traces each once for a shape.
@jax.jit
def product(left: Array, right: Array) -> Array:
    """left @ right, for a matrix times a matrix or a vector."""
    if left.shape[1] > UNROLL_LIMIT:
        return jnp.matmul(left, right, precision="highest")
    columns = left if right.ndim == 1 else left[:, :, None]
    return sum((columns[:, k] * right[k] for k in range(1, left.shape[1])), columns[:, 0] * right[0])


@jax.jit
def solve_lower(lower: Array, right: Array) -> Array:
    """lower⁻¹ right, where `right` may have further axes."""
    if len(lower) > UNROLL_LIMIT:
        columns = right.reshape(len(lower), -1)
        return lax.linalg.triangular_solve(lower, columns, left_side=True, lower=True).reshape(right.shape)
    solved: list[Array] = []
    for i in range(len(lower)):
        rest = right[i]
        for k, earlier in enumerate(solved):
            rest -= lower[i, k] * earlier
        solved.append(rest / lower[i, i])
    return jnp.stack(solved)


@jax.jit
def cholesky(matrix: Array) -> Array:
    """The lower root of a positive semidefinite matrix. A pivot lost to rounding gives a zero column."""
    size = len(matrix)
    floor, index = _least_pivots(matrix), np.arange(size)

    def eliminate(rest: Array, k: Array) -> tuple[Array, Array]:
        row = at(rest, k)
        pivot = at(row, k)
        positive = ~(pivot <= at(floor, k))
        column = jnp.where(positive & (index >= k), row * lax.rsqrt(jnp.where(positive, pivot, 1)), 0)
        return rest - column[:, None] * column[None, :], column

    return lax.scan(eliminate, matrix, jnp.asarray(index), unroll=size <= 2)[1].T


def definite_cholesky(matrix: Array) -> Array:
    """As `cholesky`, but faster for a large matrix, of which a lost pivot zeroes every column."""
    if len(matrix) <= UNROLL_LIMIT:
        return cholesky(matrix)
    lower, floor = lax.linalg.cholesky(matrix, symmetrize_input=False), _least_pivots(matrix)
    return jnp.where(jnp.all(diagonal(lower) ** 2 > floor) | jnp.isnan(floor).any(), lower, 0)


def _least_pivots(matrix: Array) -> Array:
    return 4 * len(matrix) * jnp.finfo(matrix.dtype).eps * diagonal(matrix)


def solve_transposed(lower: Array, right: Array) -> Array:
    """lower⁻ᵀ right, for a vector."""
    if len(lower) > UNROLL_LIMIT:
        return lax.linalg.triangular_solve(lower, right, left_side=True, lower=True, transpose_a=True)
    return solve_lower(lower.T[::-1, ::-1], right[::-1])[::-1]


def log_determinant(triangle: Array) -> Array:
    return jnp.sum(jnp.log(jnp.abs(diagonal(triangle))))


def row_norms(matrix: Array) -> Array:
    return jnp.sqrt(jnp.sum(matrix**2, axis=-1))
