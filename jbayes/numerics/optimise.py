"""Minimise a function of a few numbers, with SciPy's L-BFGS and least squares."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the value and its gradient

_MEMORY = 30  # pairs of steps and gradients


class Minimum(NamedTuple):
    x: np.ndarray
    value: float
    converged: bool


def minimise(objective: Objective, start: np.ndarray, tol: float, steps: int = 200) -> Minimum:
    """Stop once two steps in a row gain less than `tol`. The numbers should be of order one."""
    from scipy import optimize  # slow to import

    best = Minimum(start, np.inf, False)
    values: list[float] = []  # at the start, and after each step

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        value, gradient = objective(x)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            # The line search needs a number. This bowl about the best point sends it most of the way back.
            away = x - best.x
            return best.value + 1 + abs(best.value), 2 * (1 + abs(best.value)) * away / max(away @ away, 1e-300)
        if value < best.value:
            best = Minimum(x.copy(), float(value), False)
        values[:] = values or [best.value]
        return float(value), np.asarray(gradient, float)

    def has_levelled_off() -> bool:
        return len(values) > 2 and values[-3] - values[-2] < tol and values[-2] - values[-1] < tol

    def stop_when_level(intermediate_result: optimize.OptimizeResult) -> None:
        values.append(intermediate_result.fun)
        if has_levelled_off():
            raise StopIteration

    options = {"maxcor": _MEMORY, "maxiter": steps, "ftol": 0.0, "gtol": 0.0}
    with np.errstate(invalid="ignore"):
        optimize.minimize(evaluate, start, jac=True, method="L-BFGS-B", callback=stop_when_level, options=options)
    # It also ends early where no step gains at all.
    return best._replace(converged=best.value < np.inf and (has_levelled_off() or len(values) <= steps))


def least_squares(residuals: Callable[[np.ndarray], np.ndarray], start: ArrayLike, step: float = 1e-5) -> np.ndarray:
    """For residuals of order one, which may be rough. Slopes are differences that move them by about `step`."""
    from scipy import optimize  # slow to import

    start = np.array(start, float)
    strides = step * np.maximum(np.abs(start), 1) / 100

    def slopes(x: np.ndarray) -> np.ndarray:
        gaps = np.column_stack([residuals(x + stride) - residuals(x - stride) for stride in np.diag(strides)])
        found = np.nan_to_num(gaps / (2 * strides), posinf=0, neginf=0)
        strides[:] = step / np.maximum(np.linalg.norm(found, axis=0), 0.1 / np.maximum(np.abs(x), 1))
        return found

    with np.errstate(all="ignore"):
        if not np.isfinite(residuals(start)).all():
            return start
        slopes(start)  # to learn the strides
        return optimize.least_squares(residuals, start, slopes, x_scale="jac", ftol=step**2, xtol=1e-12, gtol=None).x
