"""A polynomial that stands in for a smooth log likelihood near its peak, fitted to a few of its values."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

Terms = tuple[tuple[int, ...], ...]  # each is the variables that it multiplies, and comes after its own prefix

Warp = Callable[[np.ndarray], np.ndarray]  # how a variable enters the polynomial

# The likelihood of an sd that is near zero is smooth in its square alone, and that of a large df in its inverse.
_WARPS_OF_A_POSITIVE: tuple[Warp, ...] = np.log, np.positive, lambda x: x * np.abs(x)
_WARPS_OF_A_LOGARITHM: tuple[Warp, ...] = np.exp, lambda x: np.exp(2 * x), lambda x: np.exp(-x)
_LARGEST_LOGARITHM = 30.0
_HIGHEST_DEGREE, _LEAST_PURE_DEGREE = 6, 4
_POINTS_A_TERM = 1.6
_MOST_TERMS = 3000
_HELD = 0.5  # nats of standard error. To lower a value that is known better would only narrow the posterior.
_STANDARD_ERRORS = 3.0  # by which a value is lowered beyond that


def fewest_points(size: int) -> int:
    """For a function of so many variables."""
    return int(1.3 * _POINTS_A_TERM * len(_terms(size, 2)))


@dataclass(frozen=True)
class Surrogate:
    """The fitted polynomial. Beyond the farthest of its points it goes on as a parabola that never rises."""

    warps: tuple[Warp, ...]  # of each variable
    centre: Float[np.ndarray, " dimension"]
    whitener: Float[np.ndarray, "dimension dimension"]
    radius: float
    terms: Terms
    coefficients: Float[np.ndarray, " terms"]
    scatter: Float[np.ndarray, "terms ranks"]  # a root of the coefficients' covariance, over the misfit
    misfit: float  # the root mean square of its weighted errors, leaving out each point in turn

    @classmethod
    def fit(cls, points: np.ndarray, values: np.ndarray) -> "Surrogate":
        """To finite values, at a row a point. The warps and the degree are those that cross-validate best."""
        drop = values.max() - values
        weights = 1 / (1 + (drop / (4 + 2 * points.shape[1])) ** 2)  # far down, errors weigh nothing
        choices = [_warps_for(column) for column in points.T]
        usual = tuple(warps[0] for warps in choices)
        best = cls._fit(points, values, weights, usual, 2)
        for variable, (_, *others) in enumerate(choices):
            for warp in others:
                warps = (*best.warps[:variable], warp, *best.warps[variable + 1 :])
                best = min(best, cls._fit(points, values, weights, warps, 2), key=lambda found: found.misfit)
        # The warps that best suit a parabola need not suit a higher degree.
        degrees = _affordable_degrees(len(usual), len(points))
        for degree, warps in itertools.product(degrees, dict.fromkeys([best.warps, usual])):
            best = min(best, cls._fit(points, values, weights, warps, degree), key=lambda found: found.misfit)
        return best

    @classmethod
    def _fit(
        cls, points: np.ndarray, values: np.ndarray, weights: np.ndarray, warps: tuple[Warp, ...], degree: int
    ) -> "Surrogate":
        warped = _warp(points, warps)
        centre = np.average(warped, axis=0, weights=weights)
        offsets = (warped - centre) * np.sqrt(weights / weights.sum())[:, None]
        sds = np.linalg.norm(offsets, axis=0)
        sds = np.where(sds > 1e-12 * np.abs(centre), sds, np.inf)
        _, spreads, axes = np.linalg.svd(offsets / sds, full_matrices=False)
        # The nearest whitening to the variables' own axes, so that pure powers are nearly those of single variables.
        whitener = (axes.T / np.where(spreads > 1e-7, spreads, np.inf)) @ axes / sds[:, None]
        z, terms = (warped - centre) @ whitener, _terms(len(centre), degree)

        left, singular, right = np.linalg.svd(_monomials(z, terms) * weights[:, None], full_matrices=False)
        kept = singular > 1e-10 * singular[0]
        left, target = left[:, kept], (values - values.max()) * weights
        coefficients = right[kept].T @ (left.T @ target / singular[kept])
        coefficients[0] += values.max()
        left_out = (target - left @ (left.T @ target)) / np.maximum(1 - np.sum(left**2, axis=1), 1e-9)
        radius = np.linalg.norm(z[weights > 0.05], axis=1).max()
        scatter, misfit = right[kept].T / singular[kept], float(np.sqrt(np.mean(left_out**2)))
        return cls(warps, centre, whitener, radius, terms, coefficients, scatter, misfit)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            z = (_warp(points, self.warps) - self.centre) @ self.whitener
            beyond = np.maximum(np.linalg.norm(z, axis=1) / self.radius, 1)
            slices = np.array_split(z / beyond[:, None], len(z) * len(self.terms) // 2**20 + 1)
            inside = np.concatenate([self._at(part) for part in slices])
            found = inside + np.minimum(inside - self.coefficients[0], 0) * (beyond**2 - 1)
        return np.where(np.isfinite(found), found, -np.inf)

    def _at(self, z: np.ndarray) -> np.ndarray:
        """The polynomial, lowered where no points hold it, since there it could rise to a false mode."""
        monomials = _monomials(z, self.terms)
        standard_error = self.misfit * np.linalg.norm(monomials @ self.scatter, axis=1)
        return monomials @ self.coefficients - _STANDARD_ERRORS * np.maximum(standard_error - _HELD, 0)


def _warps_for(column: np.ndarray) -> tuple[Warp, ...]:
    """Those that a variable with these values may take, of which the first is the usual one."""
    plain = _WARPS_OF_A_POSITIVE if (column > 0).all() else (np.positive,)
    return plain + (_WARPS_OF_A_LOGARITHM if np.abs(column).max() < _LARGEST_LOGARITHM else ())


def _warp(points: np.ndarray, warps: tuple[Warp, ...]) -> np.ndarray:
    return np.column_stack([warp(column) for warp, column in zip(warps, points.T, strict=True)])


def _terms(size: int, degree: int) -> Terms:
    """All up to that degree, and the first few powers of each variable alone."""
    mixed = (term for k in range(degree + 1) for term in itertools.combinations_with_replacement(range(size), k))
    return (*mixed, *((variable,) * k for k in range(degree + 1, _LEAST_PURE_DEGREE + 1) for variable in range(size)))


def _affordable_degrees(size: int, count: int) -> Iterator[int]:
    for degree in range(3, _HIGHEST_DEGREE + 1):
        if len(_terms(size, degree)) > min(count / _POINTS_A_TERM, _MOST_TERMS):
            return
        yield degree


def _monomials(z: np.ndarray, terms: Terms) -> np.ndarray:
    found: dict[tuple[int, ...], np.ndarray] = {(): np.ones(len(z))}
    columns = np.ascontiguousarray(z.T)
    for term in terms[1:]:
        found[term] = found[term[:-1]] * columns[term[-1]]
    return np.array(list(found.values())).T
