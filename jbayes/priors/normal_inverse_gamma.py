"""The conjugate prior of a regression."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import Distribution, constraints

from jbayes._jax.graph import is_traced
from jbayes.numerics import linalg
from jbayes.priors.dependent import Given
from jbayes.priors.improper import Unnormalised
from jbayes.priors.packing import as_float

if TYPE_CHECKING:
    from jbayes.priors.mixtures import JointPrior

# What rounding is forgiven in a precision matrix, once that is scaled to a unit diagonal so that units do not matter.
_EIGENVALUE_SLACK = 1e-8  # below zero
_CHOLESKY_SLACK = 1e-3  # between it and the product of its factors
_SYMMETRY_SLACK = 1e-5  # between it and its transpose


def factors(prior: "JointPrior", names: Sequence[str]) -> dict[str, Distribution | Given]:
    """A regression's prior as one factor a parameter: σ, and each coefficient given σ and the later ones."""
    prior = prior.for_coefficients(names)
    found = {name: Given(("sigma", *names[k + 1 :]), partial(prior.conditional, k)) for k, name in enumerate(names)}
    return {**found, "sigma": prior.scatter()}


class CSHRP(NamedTuple):
    """The Canadian SHRP numbers for a slope b and an sd s: p(b, s) ∝ s^(−k) exp(−(M + m(b − b0)²)/(2s²))."""

    b0: Array | np.ndarray
    m: Array | np.ndarray
    M: Array | np.ndarray
    k: Array | np.ndarray


@jax.tree_util.register_pytree_node_class
class NormalInverseGamma:
    """The conjugate prior of a regression's coefficients b and its sd σ.

    It is b | σ ~ Normal(mean, σ² relative_precision⁻¹) and σ² ~ InverseGamma(df/2, sum_squares/2). It is improper
    if `relative_precision` is singular, `sum_squares` is zero, or `df` is zero or less.

    Args:
        mean: The mean of each coefficient, with any intercept first.
        relative_precision: The precision matrix of the coefficients, times σ². A number or a vector is its diagonal.
        sum_squares: The sum of squared residuals that the opinion of σ is worth.
        df: The degrees of freedom of that sum.

    Attributes:
        mean: The means, as a vector.
        relative_precision: The whole matrix.
        sum_squares: The sum of squares.
        df: The degrees of freedom.

    Example:
        >>> prior = jb.priors.NormalInverseGamma(mean=[1, 0.04], relative_precision=[0.1, 10], sum_squares=0.04, df=4)
        >>> prior.relative_precision.tolist()
        [[0.1, 0.0], [0.0, 10.0]]
    """

    # Each is None in `diffuse()`, whose size `for_coefficients` settles. A stack of priors has a further, first axis.
    mean: Float[Array | np.ndarray, " coefficients"]
    relative_precision: Float[Array | np.ndarray, "coefficients coefficients"]
    sum_squares: Float[Array | np.ndarray, ""]
    df: Float[Array | np.ndarray, ""]

    def __init__(
        self,
        mean: ArrayLike | Sequence[ArrayLike],
        relative_precision: ArrayLike | Sequence[ArrayLike | Sequence[ArrayLike]],
        sum_squares: ArrayLike,
        df: ArrayLike,
    ) -> None:
        numbers = mean, relative_precision, sum_squares, df
        traced = is_traced(numbers)
        xp: ModuleType = jnp if traced else np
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
    def from_cshrp(
        cls, b0: float | Array, m: float | Array, M: float | Array, k: float | Array
    ) -> "NormalInverseGamma":
        """State the prior of one slope b in the Canadian SHRP form, p(b, σ) ∝ σ^(−k) exp(−(M + m(b − b0)²)/(2σ²)).

        The variance of b is M/(m(k − 4)) where k > 4.

        Args:
            b0: The centre of the slope.
            m: Its relative precision, which must not be negative.
            M: The sum of squares, which must not be negative.
            k: The degrees of freedom plus 2, which must be above 1.

        Returns:
            The prior, for a regression with one coefficient.

        Example:
            >>> jb.priors.NormalInverseGamma.from_cshrp(b0=0.08, m=500, M=30, k=20)
            NormalInverseGamma(mean=[0.08], relative_precision=[[500.]], sum_squares=30.0, df=18.0)
        """
        for name, value, valid in (("m", m, m >= 0), ("M", M, M >= 0), ("k", k, k > 1)):
            if not is_traced(valid) and not valid:
                raise ValueError(f"The Canadian SHRP prior needs m ≥ 0, M ≥ 0 and k > 1, but {name} is {value}.")
        return cls([b0], [[m]], M, k - 2)

    @classmethod
    def diffuse(cls) -> "NormalInverseGamma":
        """State the improper prior p(b, σ) ∝ 1/σ, which gives least squares and its t intervals.

        Returns:
            A prior for any number of coefficients. Its four numbers are None.

        Example:
            >>> line = jb.models.linear("iri", "age", prior=jb.priors.NormalInverseGamma.diffuse())
            >>> jb.fit(line, surveys, by="section").closed_form()["df"].tolist()
            [2.0, 1.0]
        """
        return cls.tree_unflatten(None, (None,) * 4)

    def to_cshrp(self) -> CSHRP:
        """Give a prior with one coefficient in the Canadian SHRP form, as `from_cshrp` takes it.

        Returns:
            A named tuple of `b0`, `m`, `M` and `k`.

        Example:
            >>> numbers = jb.priors.NormalInverseGamma(0.08, 500, sum_squares=30, df=18).to_cshrp()
            >>> [float(number) for number in numbers]
            [0.08, 500.0, 30.0, 20.0]
        """
        if self.mean is None or self.mean.shape[-1] != 1:
            raise ValueError("The Canadian SHRP form has exactly one coefficient.")
        return CSHRP(self.mean[..., 0], self.relative_precision[..., 0, 0], self.sum_squares, self.df + 2)

    def for_coefficients(self, names: Sequence[str]) -> "NormalInverseGamma":
        """This prior, checked against the coefficients or, if it is diffuse, sized for them."""
        size = len(names)
        if self.mean is None:
            return NormalInverseGamma(np.zeros(size), 0, 0, -size)
        if len(self.mean) != size:
            raise ValueError(f"The prior has {len(self.mean)} means, but the coefficients are {list(names)}.")
        return self

    @property
    def root(self) -> Float[Array, "coefficients coefficients"]:
        """The lower Cholesky factor of the relative precision."""
        return linalg.cholesky(jnp.asarray(self.relative_precision))

    def is_valid(self) -> Array:
        return jnp.all(jnp.stack([passed for _, passed in self._checks(jnp)]))

    def _checks(self, xp: ModuleType) -> list[tuple[str, ArrayLike]]:
        """Each condition on the numbers, and whether it is met."""
        matrix = self.relative_precision
        finite = xp.isfinite(self.mean.sum() + matrix.sum() + self.sum_squares + self.df)
        size = xp.sqrt(xp.abs(xp.diagonal(matrix)))
        size = xp.where(size > 0, size, 1)
        scaled = xp.where(finite, matrix / size[:, None] / size[None, :], 0)
        if xp is np:
            definite = np.linalg.eigvalsh(scaled).min() > -_EIGENVALUE_SLACK
        else:  # an eigendecomposition a section would cost more than the fit
            root = linalg.cholesky(scaled)
            definite = jnp.abs(linalg.product(root, root.T) - scaled).max() < _CHOLESKY_SLACK
        return [
            ("its numbers must be finite", finite),
            ("sum_squares must not be negative", self.sum_squares >= 0),
            ("relative_precision must be symmetric", xp.abs(scaled - scaled.T).max() < _SYMMETRY_SLACK),
            ("relative_precision must be positive semidefinite", definite),
            ("df must be at least minus the number of coefficients", self.df >= -len(self.mean)),
        ]

    def conditional(self, k: int, sigma: Array, *later: Array) -> "_Coefficient":
        """The prior of coefficient k, given σ and the later ones."""
        root, mean = self.root, jnp.asarray(self.mean)
        pivot = jnp.where(root[k, k] == 0, 1, root[k, k])
        shift = sum(root[j, k] / pivot * (b - mean[j]) for j, b in enumerate(later, k + 1))
        return _Coefficient(mean[k] - shift, root[k, k], sigma)

    def scatter(self) -> "InverseChi":
        """The marginal prior of σ, whose density is NaN if the numbers are not valid."""
        return InverseChi(jnp.where(self.is_valid(), self.sum_squares, jnp.nan), self.df)

    def tree_flatten(self) -> tuple[tuple[Array | np.ndarray, ...], None]:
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

    def log_prob(self, value: Array) -> Array:
        z = (value - self.loc) * self.root / self.sigma
        return jnp.log(jnp.where(self.proper, self.root, 1) / self.sigma) - (z * z + np.log(2 * np.pi)) / 2


class InverseChi(Unnormalised):
    """The conjugate prior of a normal's sd σ, under which σ² is InverseGamma(df/2, sum_squares/2).

    It is improper if either argument is zero.

    Args:
        sum_squares: The sum of squared deviations that the opinion is worth.
        df: The degrees of freedom of that sum.

    Example:
        The prior is as if four readings had an sd of 0.1, and seven real ones are added.

        >>> scatter = jb.models.normal("iri", mu=1.2, prior={"sigma": jb.priors.InverseChi(sum_squares=0.04, df=4)})
        >>> jb.fit(scatter, surveys).closed_form()[["sum_squares", "df"]].round(2)
           sum_squares    df
        0         0.44  11.0
    """

    support = constraints.positive
    arg_constraints = {"sum_squares": constraints.nonnegative, "df": constraints.real}  # noqa: RUF012

    def __init__(self, sum_squares: Array | np.ndarray | float, df: Array | np.ndarray | float) -> None:
        self.sum_squares, self.df = sum_squares, df
        super().__init__(jnp.broadcast_shapes(jnp.shape(sum_squares), jnp.shape(df)))

    @property
    def proper(self) -> Array:
        return jnp.all((self.sum_squares > 0) & (self.df > 0))

    @property
    def scale(self) -> Array:
        return jnp.sqrt(self.sum_squares / jnp.maximum(self.df, 1))

    def log_prob(self, value: Array) -> Array:
        half_df, half_sum = jnp.where(self.proper, self.df / 2, 1), jnp.where(self.proper, self.sum_squares / 2, 1)
        constant = np.log(2) + half_df * jnp.log(half_sum) - gammaln(half_df)
        return constant - (self.df + 1) * jnp.log(value) - self.sum_squares / (2 * value**2)
