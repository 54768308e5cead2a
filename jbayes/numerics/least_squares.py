"""Weighted least squares in square-root form, updated a row at a time.

Normal equations square the condition number, and lose a slope against calendar years. This is Gentleman's form of
Givens rotations, which takes no square root: for b with p elements it keeps the sum of squares

    Σ w (y − x·b)² = Σₖ weight[k] · (rows[k][-1] − b[k] − Σⱼ rows[k][j]·b[k + 1 + j])² + residual.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float

Scalar = Float[Array, ""] | float

UNROLL_LIMIT = 8  # the code grows as p², and compiling it takes seconds beyond this
_SINGULAR = 30  # in eps of a column's norm; a column with less of its own is a combination of the others


class LeastSquares(NamedTuple):
    solution: Float[Array, " columns"]
    root: Float[Array, "columns columns"]  # upper triangular, with root·rootᵀ = (XᵀWX)⁻¹
    residual: Float[Array, ""]  # the weighted sum of squared residuals
    column_squares: Float[Array, " columns"]  # the diagonal of XᵀWX
    response_square: Float[Array, ""]  # yᵀWy
    singular: Bool[Array, ""]


def by_reflections(rows: Array) -> LeastSquares:
    """From all the rows (*x, y) at once, for more columns than are worth unrolling."""
    triangle = jnp.linalg.qr(rows, mode="r")
    upper, squares = triangle[:-1, :-1], jnp.sum(rows**2, axis=0)
    solved = solve_triangular(upper, jnp.column_stack([triangle[:-1, -1], jnp.eye(len(upper))]))
    singular = _is_singular(jnp.diagonal(upper) ** 2, squares[:-1])
    return LeastSquares(solved[:, 0], solved[:, 1:], triangle[-1, -1] ** 2, squares[:-1], squares[-1], singular)


def _is_singular(pivots: Array, column_squares: Array) -> Array:
    """Whether some column is, to rounding, a combination of the earlier ones."""
    return jnp.any(pivots <= (_SINGULAR * jnp.finfo(pivots.dtype).eps) ** 2 * column_squares)


class Squares(NamedTuple):
    """Tuples of scalars, so that under `vmap` each is one contiguous vector."""

    weight: tuple[Array, ...]
    rows: tuple[tuple[Array, ...], ...]
    residual: Array

    @classmethod
    def empty(cls, size: int) -> "Squares":
        zero = jnp.zeros(())
        return cls((zero,) * size, tuple((zero,) * (size - k) for k in range(size)), zero)

    @classmethod
    def from_root(cls, root: Array, mean: Array) -> "Squares":
        """|rootᵀ(b − mean)|² for a lower triangular root, which may have zero columns."""
        size = len(mean)
        rows = []
        for k in range(size):
            pivot = jnp.where(root[k, k] == 0, 1, root[k, k])
            ratios = [root[j, k] / pivot for j in range(k + 1, size)]
            rows.append((*ratios, mean[k] + sum(r * mean[k + 1 + j] for j, r in enumerate(ratios))))
        return cls(tuple(root[k, k] ** 2 for k in range(size)), tuple(rows), jnp.zeros(()))

    def add(self, row: Sequence[Scalar], weight: Scalar) -> "Squares":
        """Add weight·(y − x·b)² for row = (*x, y). A shorter row has zeros in front."""
        weights, rows, rest = list(self.weight), list(self.rows), list(row)
        for k in range(len(weights) + 1 - len(rest), len(weights)):
            lead, *rest = rest
            total = weights[k] + weight * lead * lead
            inverse = 1 / jnp.where(total == 0, 1, total)
            keep, take = jnp.where(total == 0, 1, weights[k] * inverse), weight * lead * inverse
            weights[k], weight = total, weight * keep
            pairs = list(zip(rows[k], rest, strict=True))
            rows[k] = tuple(keep * old + take * new for old, new in pairs)
            rest = [new - lead * old for old, new in pairs]
        return Squares(tuple(weights), tuple(rows), self.residual + weight * rest[0] ** 2)

    def merge(self, other: "Squares", scale: Scalar = 1.0) -> "Squares":
        """This sum of squares plus `scale` times the other."""
        merged = self._replace(residual=self.residual + scale * other.residual)
        for weight, row in zip(other.weight, other.rows, strict=True):
            merged = merged.add((1.0, *row), scale * weight)
        return merged

    def summary(self) -> LeastSquares:
        own = [*self.weight, self.residual]
        squares = jnp.stack(
            [w + sum(own[j] * self.rows[j][k - j - 1] ** 2 for j in range(k)) for k, w in enumerate(own)]
        )
        singular = _is_singular(jnp.stack(self.weight), squares[:-1])
        solution, root = jnp.stack(self.solve()), jnp.array(self.inverse_root())
        return LeastSquares(solution, root, self.residual, squares[:-1], squares[-1], singular)

    def solve(self, right: Sequence[Any] | None = None) -> list[Array]:
        """The b that minimises the sum, or U⁻¹·right for the unit upper triangle U of the rows."""
        solved: list[Array] = []
        for k in reversed(range(len(self.rows))):
            *ratios, target = self.rows[k]
            known = sum(ratio * later for ratio, later in zip(ratios, solved, strict=True))
            solved.insert(0, (target if right is None else right[k]) - known)
        return solved

    def inverse_root(self) -> list[list[Array]]:
        """The rows of an upper triangle R for which R·Rᵀ = (XᵀWX)⁻¹."""
        size = len(self.weight)
        columns = [
            self.solve([1 / jnp.sqrt(self.weight[k]) if j == k else 0.0 for j in range(size)]) for k in range(size)
        ]
        return [list(row) for row in zip(*columns, strict=True)]
