"""The conjugate prior of a regression."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from jbayes._jax.graph import is_traced
from jbayes.numerics import linalg
from jbayes.priors.dependent import Given
from jbayes.priors.improper import Unnormalised
from jbayes.priors.packing import as_float


def factors(prior: Any, names: Sequence[str]) -> dict[str, Any]:
    """A regression's prior as one factor a parameter: σ, and each coefficient given σ and the later ones."""
    prior = prior.for_coefficients(names)
    found = {name: Given(("sigma", *names[k + 1 :]), partial(prior.conditional, k)) for k, name in enumerate(names)}
    return {**found, "sigma": prior.scatter()}


class CSHRP(NamedTuple):
    """p(b, s) ∝ s^(−k) exp(−(M + m(b − b0)²)/(2s²))."""

    b0: Any
    m: Any
    M: Any
    k: Any


@jax.tree_util.register_pytree_node_class
class NormalInverseGamma:
    """b | σ ~ N(mean, σ² relative_precision⁻¹) and σ² ~ InverseGamma(df/2, sum_squares/2).

    A number or a vector for `relative_precision` is the diagonal. Zeros, and a `df` of zero or less, make it improper.

    >>> NormalInverseGamma(mean=[1, 0.04], relative_precision=[[0.1, 0], [0, 10]], sum_squares=0.04, df=4)
    """

    mean: Any
    relative_precision: Any
    sum_squares: Any
    df: Any

    def __init__(self, mean: Any, relative_precision: Any, sum_squares: Any, df: Any) -> None:
        numbers = mean, relative_precision, sum_squares, df
        traced = is_traced(numbers)
        xp: Any = jnp if traced else np
        mean, precision, self.sum_squares, self.df = (as_float(xp.asarray(number)) for number in numbers)
        self.mean = xp.atleast_1d(mean)
        size = len(self.mean)
        if self.mean.ndim != 1 or precision.shape not in ((), (size,), (size, size)):
            raise ValueError(f"For {size} means, relative_precision must be {size} by {size}, not {precision.shape}.")
        if self.sum_squares.ndim or self.df.ndim:
            raise ValueError("sum_squares and df must be single numbers.")
        self.relative_precision = precision if precision.ndim == 2 else xp.diag(precision + xp.zeros(size))
        if not traced:
            for problem, passed in self._checks(np):
                if not passed:
                    raise ValueError(f"Invalid NormalInverseGamma prior: {problem}.")

    @classmethod
    def from_cshrp(cls, b0: Any, m: Any, M: Any, k: Any) -> "NormalInverseGamma":
        """The Canadian SHRP form, for one coefficient: Var(b) = M/(m(k − 4)) where k > 4."""
        for name, value, valid in (("m", m, m >= 0), ("M", M, M >= 0), ("k", k, k > 1)):
            if not is_traced(valid) and not valid:
                raise ValueError(f"The Canadian SHRP prior needs m ≥ 0, M ≥ 0 and k > 1, but {name} is {value}.")
        return cls([b0], [[m]], M, k - 2)

    @classmethod
    def diffuse(cls) -> "NormalInverseGamma":
        """p(b, σ) ∝ 1/σ for any number of coefficients, which gives least squares and its t intervals."""
        return cls.tree_unflatten(None, (None,) * 4)

    def to_cshrp(self) -> CSHRP:
        if self.mean is None or self.mean.shape[-1] != 1:
            raise ValueError("The Canadian SHRP form has exactly one coefficient.")
        return CSHRP(self.mean[..., 0], self.relative_precision[..., 0, 0], self.sum_squares, self.df + 2)

    def for_coefficients(self, names: Sequence[str]) -> "NormalInverseGamma":
        size = len(names)
        if self.mean is None:
            return NormalInverseGamma(np.zeros(size), 0, 0, -size)
        if len(self.mean) != size:
            raise ValueError(f"The prior has {len(self.mean)} means, but the coefficients are {list(names)}.")
        return self

    @property
    def root(self) -> Array:
        return linalg.cholesky(jnp.asarray(self.relative_precision))

    def is_valid(self) -> Array:
        return jnp.all(jnp.stack([passed for _, passed in self._checks(jnp)]))

    def _checks(self, xp: Any) -> list[tuple[str, Any]]:
        matrix = self.relative_precision
        finite = xp.isfinite(self.mean.sum() + matrix.sum() + self.sum_squares + self.df)
        size = xp.sqrt(xp.abs(xp.diagonal(matrix)))
        size = xp.where(size > 0, size, 1)
        scaled = xp.where(finite, matrix / size[:, None] / size[None, :], 0)
        if xp is np:
            definite = np.linalg.eigvalsh(scaled).min() > -1e-8
        else:  # an eigendecomposition a section would cost more than the fit
            root = linalg.cholesky(scaled)
            definite = jnp.abs(linalg.product(root, root.T) - scaled).max() < 1e-3
        return [
            ("its numbers must be finite", finite),
            ("sum_squares must not be negative", self.sum_squares >= 0),
            ("relative_precision must be symmetric", xp.abs(scaled - scaled.T).max() < 1e-5),
            ("relative_precision must be positive semidefinite", definite),
            ("df must be at least minus the number of coefficients", self.df >= -len(self.mean)),
        ]

    def conditional(self, k: int, sigma: Array, *later: Array) -> "_Coefficient":
        """The prior of coefficient k, given σ and the later ones."""
        root, mean = self.root, jnp.asarray(self.mean)
        pivot = jnp.where(root[k, k] == 0, 1, root[k, k])
        pull = sum(root[j, k] / pivot * (b - mean[j]) for j, b in enumerate(later, k + 1))
        return _Coefficient(mean[k] - pull, root[k, k], sigma)

    def scatter(self) -> Any:
        return InverseChi(jnp.where(self.is_valid(), self.sum_squares, jnp.nan), self.df)

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return (self.mean, self.relative_precision, self.sum_squares, self.df), None

    @classmethod
    def tree_unflatten(cls, _: None, numbers: Sequence[Any]) -> "NormalInverseGamma":
        prior = object.__new__(cls)
        prior.mean, prior.relative_precision, prior.sum_squares, prior.df = numbers
        return prior

    def __repr__(self) -> str:
        if self.mean is None:
            return "NormalInverseGamma.diffuse()"
        return "NormalInverseGamma(mean={}, relative_precision={}, sum_squares={}, df={})".format(
            *self.tree_flatten()[0]
        )


class _Coefficient(Unnormalised):
    """Normal(loc, σ/root), which stays proportional to 1/σ where the root is zero."""

    support = constraints.real

    def __init__(self, loc: Array, root: Array, sigma: Array) -> None:
        self.loc, self.root, self.sigma = loc, root, sigma
        super().__init__()

    @property
    def proper(self) -> Array:
        return self.root > 0

    @property
    def scale(self) -> Array:
        return self.sigma / self.root / 2

    def log_prob(self, value: Any) -> Array:
        z = (value - self.loc) * self.root / self.sigma
        return jnp.log(jnp.where(self.proper, self.root, 1) / self.sigma) - (z * z + np.log(2 * np.pi)) / 2


class InverseChi(Unnormalised):
    """The conjugate prior of an sd σ: σ² is InverseGamma(df/2, sum_squares/2). A zero in either makes it improper.

    >>> InverseChi(sum_squares=0.04, df=4)  # as if four readings had an sd of 0.1
    """

    support = constraints.positive
    arg_constraints = {"sum_squares": constraints.nonnegative, "df": constraints.real}  # noqa: RUF012

    def __init__(self, sum_squares: Any, df: Any) -> None:
        self.sum_squares, self.df = sum_squares, df
        super().__init__(jnp.broadcast_shapes(jnp.shape(sum_squares), jnp.shape(df)))

    @property
    def proper(self) -> Array:
        return jnp.all((self.sum_squares > 0) & (self.df > 0))

    @property
    def scale(self) -> Array:
        return jnp.sqrt(self.sum_squares / jnp.maximum(self.df, 1))

    def log_prob(self, value: Any) -> Array:
        half_df, half_sum = jnp.where(self.proper, self.df / 2, 1), jnp.where(self.proper, self.sum_squares / 2, 1)
        constant = np.log(2) + half_df * jnp.log(half_sum) - gammaln(half_df)
        return constant - (self.df + 1) * jnp.log(value) - self.sum_squares / (2 * value**2)
