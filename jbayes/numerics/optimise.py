"""Minimise a function of a few numbers, with optax's L-BFGS directions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

Objective = Callable[[np.ndarray], tuple[Any, Any]]  # the value and its gradient

_LBFGS = optax.scale_by_lbfgs(memory_size=30)
_start, _turn = jax.jit(_LBFGS.init), jax.jit(_LBFGS.update)
_TRIALS = 25


class Minimum(NamedTuple):
    x: np.ndarray
    value: float
    converged: bool
    evaluations: int


def minimise(objective: Objective, start: Any, tol: float, steps: int = 200) -> Minimum:
    """Stop once two steps in a row gain less than `tol`. The numbers should be of order one.

    The line search runs on the host, so the objective is compiled once and may itself loop over chunks.
    """
    evaluations = 0

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal evaluations
        evaluations += 1
        value, gradient = objective(x)
        gradient = np.asarray(gradient, float)
        return float(value) if np.isfinite(value) and np.isfinite(gradient).all() else np.inf, gradient

    with jax.enable_x64(True):
        x = np.array(start, float)
        (value, gradient), state, calm = evaluate(x), _start(x), 0
        for _ in range(steps if value < np.inf else 0):
            turned, state = _turn(gradient, state, x)
            direction = -np.asarray(turned)
            found = _wolfe_step(evaluate, x, value, gradient, direction, tol) if direction @ gradient < 0 else None
            if found is None:
                state, calm = _start(x), calm + 1
            else:
                calm = calm + 1 if value - found[1] < tol else 0
                x, value, gradient = found
            if calm >= 2:
                break
    return Minimum(x, value, calm >= 2, evaluations)


def _wolfe_step(
    evaluate: Objective, x: np.ndarray, value: float, gradient: np.ndarray, direction: np.ndarray, tol: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Bisect for a step that gains enough and flattens the slope. None if no step gains."""
    slope, low, high, best = direction @ gradient, 0.0, np.inf, None
    length = min(1.0, 2 / np.abs(direction).max())
    for _ in range(_TRIALS):
        trial = x + length * direction
        new_value, new_gradient = evaluate(trial)
        if new_value > value + 1e-4 * length * slope:
            high = length
        else:
            best, low = (trial, new_value, new_gradient), length
            if direction @ new_gradient >= 0.9 * slope:
                break
        if -slope * (high - low) < tol / 10:
            break
        length = (low + high) / 2 if high < np.inf else 2 * length
    return best


def whitener(information: np.ndarray) -> np.ndarray:
    """A matrix W with Wᵀ·information·W near the identity, so that `minimise` sees a round bowl. It works on a stack."""
    size = np.sqrt(np.diagonal(information, axis1=-2, axis2=-1))[..., None]
    size = np.where(size > 0, size, 1)
    values, vectors = np.linalg.eigh(information / size / size.swapaxes(-1, -2))
    return vectors / size / np.sqrt(np.maximum(values, 1e-4))[..., None, :]


def least_squares(residuals: Callable[[np.ndarray], np.ndarray], start: Any, step: float = 1e-5) -> np.ndarray:
    """For NumPy residuals of order one. Slopes are central differences, each of which moves them by about `step`."""
    x, cost = np.array(start, float), np.inf
    frame = np.diag(np.maximum(np.abs(x), 1) * 0.01)

    def slopes(at: np.ndarray) -> np.ndarray:
        return np.column_stack([residuals(at + h) - residuals(at - h) for h in step * frame.T]) / (2 * step)

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        found = residuals(x + frame @ z)
        return found @ found / 2, found @ slopes(x + frame @ z)

    with np.errstate(all="ignore"):
        for _ in range(12):
            local = np.nan_to_num(slopes(x))
            frame = frame @ whitener(local.T @ local)
            best = minimise(objective, np.zeros(len(x)), step**3, 12)
            x, gain, cost = x + frame @ best.x, cost - best.value, best.value
            if not gain > step**3 + step * cost:
                break
    return x
