"""The regression y = Xb + e under a normal-inverse-gamma prior. docs/mathematics.md has the formulas."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats
from jax.scipy.special import gammaln

from jbayes.conjugate.engine import heavy_tailed
from jbayes.density import Density
from jbayes.numerics import least_squares, linalg, special
from jbayes.numerics.least_squares import Squares
from jbayes.numerics.sobol import Noise
from jbayes.priors import NormalInverseGamma
from jbayes.section import Row, Section
from jbayes.solution import LEVELS, Report, Solution, existing_moments
from jbayes.status import Status

Design = Callable[[Row], list[Any]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Regression:
    """b | σ ~ N(mean, σ² root·rootᵀ) and σ² ~ InverseGamma(df/2, sum_squares/2), for an upper triangular root."""

    mean: Array
    root: Array
    sum_squares: Array
    df: Array
    prior_precision: Array
    design: Design = field(metadata={"static": True})

    point_count = 8192

    @property
    def _scales(self) -> Array:
        return linalg.row_norms(self.root) * jnp.sqrt(self.sum_squares / self.df)

    def _student_moments(self, location: Array, scale: Array) -> tuple[Array, Array]:
        df = jnp.where(self.df > 2, self.df, 3)
        return existing_moments(location, scale * jnp.sqrt(df / (df - 2)), jnp.sum(self.df > np.array([1, 2])))

    def moments(self) -> tuple[Array, Array]:
        mean, sd = self._student_moments(self.mean, self._scales)
        # With r the log of a ratio of gamma functions, E σ = √(S/(ν − 1))·exp(−r) and E σ² = S/(ν − 2).
        df = jnp.where(self.df > 1, self.df, 3)
        r = special.log_gamma_ratio((df - 1) / 2)
        sigma = jnp.sqrt(self.sum_squares / (df - 1)) * jnp.exp(-r)
        spread = sigma * jnp.sqrt(jnp.expm1(jnp.log1p(1 / jnp.where(df > 2, df - 2, 0.1)) + 2 * r))
        sigma, spread = jnp.where(self.df > 1, sigma, jnp.inf), jnp.where(self.df > 2, spread, jnp.inf)
        return jnp.append(mean, sigma), jnp.append(sd, spread)

    def quantiles(self, density: Density | None, levels: Array) -> Array:
        coefficients = self.mean[:, None] + self._scales[:, None] * special.student_quantile(self.df, levels)
        sigma = jnp.sqrt(self.sum_squares / 2) * jnp.exp(-special.log_gamma_quantile(self.df / 2, 1 - levels) / 2)
        return jnp.concatenate([coefficients, sigma[None]])

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        """σ's marginal scale is its logarithm."""
        if element < len(self.mean):
            return stats.t.pdf(x, self.df, self.mean[element], self._scales[element])
        log_gamma = jnp.log(self.sum_squares / 2) - 2 * x
        return 2 * jnp.exp(self.df / 2 * log_gamma - jnp.exp(log_gamma) - gammaln(self.df / 2))

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        normal = noise.normal()
        z, log_proposal = heavy_tailed(normal[0])
        x = z * jnp.sqrt((1 + 1 / self.df) / (2 * self.df))  # log σ, from its mode
        sigma = jnp.sqrt(self.sum_squares / self.df) * jnp.exp(x)
        b = self.mean[:, None] + sigma * linalg.product(self.root, normal[1 : len(self.mean) + 1])
        log_weight = -self.df * (x + jnp.expm1(-2 * x) / 2) - log_proposal
        return dict(zip(density.space.shapes, [*b, sigma], strict=True)), log_weight

    def mode(self) -> Array:
        return jnp.append(self.mean, jnp.sqrt(self.sum_squares / (self.df + len(self.mean) + 1)))

    def predict(self, row: Row, levels: Array) -> tuple[Array, Array, Array]:
        x = jnp.stack(self.design(row))
        location = jnp.sum(x * self.mean)
        scale = jnp.sqrt(self.sum_squares / self.df * (1 + jnp.sum(linalg.product(self.root.T, x) ** 2)))
        return *self._student_moments(location, scale), location + scale * special.student_quantile(self.df, levels)

    def as_prior(self) -> NormalInverseGamma:
        lower = linalg.solve_lower(self.root.T, jnp.eye(len(self.mean)))
        return NormalInverseGamma(self.mean, linalg.product(lower, lower.T), self.sum_squares, self.df)

    def terms(self) -> dict[str, Array]:
        """The posterior's own numbers, and the weights W and 1 − W in: mean = W·prior mean + (1 − W)·least squares."""
        posterior, size = self.as_prior(), len(self.mean)
        weight = linalg.product(self.root, linalg.product(self.root.T, self.prior_precision))
        if size == 1:
            return {**posterior.to_cshrp()._asdict(), "prior_weight": weight[0, 0], "data_weight": 1 - weight[0, 0]}
        return {**vars(posterior), "prior_weight": weight, "data_weight": jnp.eye(size) - weight}


def solve(prior: NormalInverseGamma, design: Design, response: str, section: Section) -> Solution:
    size, prior_root, mean = len(prior.mean), prior.root, jnp.asarray(prior.mean)
    if size <= least_squares.UNROLL_LIMIT:

        def absorb(squares: Squares, row: Row, real: Array) -> Squares:
            return squares.add([*design(row), row[response]], real.astype(float))

        start = jax.tree.map(lambda x: jnp.asarray(x, float), Squares.from_root(prior_root, mean))
        fit = section.fold(absorb, start).summary()
    else:
        rows = jax.vmap(lambda row: jnp.stack([*design(row), row[response]]))(section.rows)
        prior_rows = jnp.column_stack([prior_root.T, linalg.product(prior_root.T, mean)])
        fit = least_squares.by_reflections(jnp.concatenate([prior_rows, jnp.where(section.mask[:, None], rows, 0)]))

    eps, count = jnp.finfo(fit.residual.dtype).eps, section.size
    sum_squares, df = prior.sum_squares + fit.residual, prior.df + count
    exact_fit = (prior.sum_squares == 0) & (fit.residual <= (100 * eps) ** 2 * fit.response_square)
    improper = fit.singular | (df <= 0) | exact_fit
    finite = jnp.isfinite(fit.response_square + fit.column_squares.sum()) & prior.is_valid()
    status = jnp.where(finite, jnp.where(improper, Status.IMPROPER, Status.OK), Status.INVALID_DATA)
    law = Regression(fit.solution, fit.root, sum_squares, df, jnp.asarray(prior.relative_precision), design)

    proper = (prior.sum_squares > 0) & (prior.df > 0) & jnp.all(jnp.diagonal(prior_root) > 0)
    old_root, old_squares, old_df = (jnp.where(proper, x, 1) for x in (prior_root, prior.sum_squares, prior.df))
    log_evidence = (
        linalg.log_determinant(old_root)
        + linalg.log_determinant(fit.root)
        + (old_df * jnp.log(old_squares) - df * jnp.log(sum_squares) - count * np.log(np.pi)) / 2
        + gammaln(df / 2)
        - gammaln(old_df / 2)
    )
    # Rounding the largest terms of the fit moves it by this much of the noise; a poor condition adds its own.
    terms = jnp.sqrt(fit.response_square) + jnp.sum(jnp.sqrt(fit.column_squares) * jnp.abs(fit.solution))
    condition = jnp.max(jnp.sqrt(fit.column_squares) * linalg.row_norms(fit.root))
    error = 2 * eps * (terms * jnp.sqrt(df / sum_squares) + condition * jnp.sqrt(df + 1))
    quantiles = law.quantiles(None, jnp.array(LEVELS))
    report = Report(*law.moments(), quantiles, jnp.where(proper, log_evidence, jnp.nan), error, status, jnp.asarray(0))
    return Solution(law, report)
