"""The regression y = Xb + e under a normal-inverse-gamma prior. docs/mathematics.md has the formulas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jbayes.engines.conjugate.forecasts import Continuous
from jbayes.engines.conjugate.law import EVIDENCE_TOLERANCE, Update
from jbayes.engines.conjugate.marginals import Marginal, Student
from jbayes.engines.conjugate.scalars import Gamma
from jbayes.model import weights
from jbayes.model.section import Row, Section
from jbayes.model.status import Status
from jbayes.numerics import least_squares, linalg
from jbayes.numerics.incomplete import log1p, stirling_remainder
from jbayes.numerics.least_squares import Squares
from jbayes.priors import NormalInverseGamma

# In eps of the response. A smaller residual may be only the rounding of the sums, so that with no prior sum of squares
# sigma is improper.
_EXACT_FIT = 100


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Regression:
    """b | σ ~ N(mean, σ² root·rootᵀ) and σ² ~ InverseGamma(df/2, sum_squares/2), for an upper triangular root."""

    mean: Float[Array, " columns"]
    root: Float[Array, "columns columns"]
    sum_squares: Float[Array, ""]
    df: Float[Array, ""]
    prior_precision: Float[Array, "columns columns"]

    @property
    def _sigma(self) -> Gamma:
        return Gamma(self.df / 2, self.sum_squares / 2, -0.5)

    def _student(self, location: Array, relative_scale: Array) -> Continuous:
        return Continuous.student(Student(self.df), location, relative_scale * jnp.sqrt(self.sum_squares / self.df))

    def moments(self) -> tuple[Array, Array]:
        coefficients, (mean, variance) = self._student(self.mean, linalg.row_norms(self.root)), self._sigma.moments()
        return jnp.append(coefficients.mean, mean), jnp.append(coefficients.variance, variance)

    def marginals(self) -> list[Marginal]:
        return [self._student(self.mean, linalg.row_norms(self.root)).marginal, *self._sigma.marginals()]

    def values(self, x: Array) -> Array:
        return jnp.concatenate([x[:-1], jnp.exp(x[-1:])])

    def points(self, normal: Array) -> tuple[list[Array], Array]:
        (sigma,), log_weight = self._sigma.points(normal)
        b = self.mean[:, None] + sigma * linalg.product(self.root, normal[1 : len(self.mean) + 1])
        return [*b, sigma], log_weight

    def mode(self) -> Array:
        return jnp.append(self.mean, jnp.sqrt(self.sum_squares / (self.df + len(self.mean) + 1)))

    def forecast(self, x: Array) -> Continuous:
        return self._student(jnp.sum(x * self.mean), jnp.sqrt(1 + jnp.sum(linalg.product(self.root.T, x) ** 2)))

    def as_prior(self) -> NormalInverseGamma:
        lower = linalg.solve_lower(self.root.T, jnp.eye(len(self.mean)))
        return NormalInverseGamma(self.mean, linalg.product(lower, lower.T), self.sum_squares, self.df)

    @property
    def _weight(self) -> Array:
        return linalg.product(self.root, linalg.product(self.root.T, self.prior_precision))

    def weight_of(self, prior: NormalInverseGamma) -> Array:
        return jnp.append(jnp.diagonal(self._weight), jnp.maximum(prior.df, 0) / self.df)

    def terms(self) -> dict[str, Array]:
        """The posterior's own numbers, and the weights W and 1 − W in: mean = W·prior mean + (1 − W)·least squares."""
        posterior, size = self.as_prior(), len(self.mean)
        weight = self._weight
        if size == 1:
            return {**posterior.to_cshrp()._asdict(), "prior_weight": weight[0, 0], "data_weight": 1 - weight[0, 0]}
        return {**vars(posterior), "prior_weight": weight, "data_weight": jnp.eye(size) - weight}


def update(
    prior: NormalInverseGamma, equation: Callable[[Row], Sequence[Array | float]], section: Section, weight: str | None
) -> Update:
    """equation(row) is the row of X, and then y. `weight` is the model's."""
    size, prior_root, mean = len(prior.mean), prior.root, jnp.asarray(prior.mean)
    if size <= least_squares.UNROLL_LIMIT:

        def absorb(squares: Squares, row: Row, real: Array) -> Squares:
            return squares.add(equation(row), weights.times(weight, row, real.astype(float)))

        start = jax.tree.map(lambda x: jnp.asarray(x, float), Squares.from_root(prior_root, mean))
        fit = section.fold(absorb, start).summary()
    else:
        rows = jax.vmap(lambda row: jnp.stack(equation(row)))(section.rows)
        rows = rows if weight is None else jnp.sqrt(section.rows[weight])[:, None] * rows
        prior_rows = jnp.column_stack([prior_root.T, linalg.product(prior_root.T, mean)])
        fit = least_squares.by_reflections(jnp.concatenate([prior_rows, jnp.where(section.mask[:, None], rows, 0)]))

    eps, count = jnp.finfo(fit.residual.dtype).eps, weights.units(weight, section)
    sum_squares, df = prior.sum_squares + fit.residual, prior.df + count
    exact_fit = (prior.sum_squares == 0) & (fit.residual <= (_EXACT_FIT * eps) ** 2 * fit.response_square)
    improper = fit.singular | (df <= 0) | exact_fit
    finite = jnp.isfinite(fit.response_square + fit.column_squares.sum()) & prior.is_valid()
    status = jnp.where(finite, jnp.where(improper, Status.IMPROPER, Status.OK), Status.INVALID_DATA)
    law = Regression(fit.solution, fit.root, sum_squares, df, jnp.asarray(prior.relative_precision))

    proper = (prior.sum_squares > 0) & (prior.df > 0) & jnp.all(jnp.diagonal(prior_root) > 0)
    old_root, old_squares, old_df = (jnp.where(proper, x, 1) for x in (prior_root, prior.sum_squares, prior.df))
    old, half = old_df / 2, count / 2  # the gamma functions are written out, so that a firm prior cancels exactly
    log_evidence = (
        linalg.log_determinant(old_root)
        + linalg.log_determinant(fit.root)
        + (old - 0.5) * log1p(half / old)
        - old * log1p(fit.residual / old_squares)
        + half * (jnp.log((old + half) / (np.pi * (old_squares + fit.residual))) - 1)
        + stirling_remainder(old + half)
        - stirling_remainder(old)
    )
    # Rounding the largest terms of the fit moves it by this much of the noise; a poor condition adds its own.
    terms = jnp.sqrt(fit.response_square) + jnp.sum(jnp.sqrt(fit.column_squares) * jnp.abs(fit.solution))
    condition = jnp.max(jnp.sqrt(fit.column_squares) * linalg.row_norms(fit.root))
    error = 2 * eps * (terms * jnp.sqrt(df / sum_squares) + condition * jnp.sqrt(df + 1))
    # The residual's rounding grows as the root of the rows, and the evidence has its log once for two units.
    is_known = proper & (2 * eps * jnp.sqrt(section.size) * half <= EVIDENCE_TOLERANCE)
    return Update(law, jnp.where(is_known, log_evidence, jnp.nan), error, status)
