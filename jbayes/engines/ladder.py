"""The *ladder*: which engines to try, cheapest first, and which sections go on to the next. Each is a *rung*."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes._jax import loops
from jbayes.engines.conjugate import Conjugate
from jbayes.engines.contract import Engine, Hint, Report, Solution, conclude
from jbayes.engines.quadrature import MAX_DIMENSION, MAX_GRID_DIMENSION, Quadrature, Refinement
from jbayes.engines.quadrature.engine import Placement
from jbayes.engines.sampling import NUTS
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.inspection import Layout
from jbayes.model.status import DEFAULT_TOL, Status

METHODS = ("auto", "conjugate", "quadrature", "nuts")
_MOST_ROW_EVALUATIONS = 2e10  # for one section on one later rung: about a minute
_FINE_AXIS = 96  # nodes on an axis of the standard grid, in two dimensions
_TIGHT_TOL = 0.03  # under this, three dimensions take grids too
_MOST_DIMENSIONS_FOR_MANY_LINEAR = 2  # that may be left, where there are too many linear elements to unroll
_MOST_FOUND_LINEAR = 128  # elements; with more, NUTS may be faster


def simplified(method: str | Engine, model: Model, layout: Layout) -> tuple[Model, Layout]:
    """With the parameters integrated out that are proven linear, where that is faster and no rule was asked for."""
    linear = layout.linear
    is_open = method in ("auto", "quadrature") or (type(method) is Quadrature and method == Quadrature(method.effort))
    if linear.is_unrolled:
        is_faster = linear.dimension <= MAX_DIMENSION
    else:  # its normal equations also need float64
        is_small = linear.dimension <= _MOST_DIMENSIONS_FOR_MANY_LINEAR and linear.size <= _MOST_FOUND_LINEAR
        is_faster = is_small and jnp.result_type(float) == np.float64
    if not (linear.names and is_open and is_faster):
        return model, layout
    return model.with_proven_linear(linear.names), replace(layout, dimension=linear.dimension)


def rungs(method: str | Engine, layout: Layout, tol: float) -> list[Engine]:
    """A section goes on to the next while its answer is inaccurate. An engine as the method is a ladder of one."""
    if isinstance(method, Engine):
        return [method]
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {METHODS} or an engine such as jbayes.NUTS(), not {method!r}.")
    if method == "conjugate" or (method == "auto" and layout.has_closed_form):
        return [Conjugate()]
    if method == "nuts" or (method == "auto" and layout.dimension > MAX_DIMENSION):
        return [NUTS()]
    ladder = _quadrature(layout, tol)
    return [*ladder, NUTS()] if method == "auto" else ladder


def _quadrature(layout: Layout, tol: float) -> list[Engine]:
    thorough = Quadrature("thorough", rule="sobol")
    # In three dimensions Sobol points reach the usual tol several times as fast as a grid.
    if layout.dimension < MAX_GRID_DIMENSION or (layout.dimension == MAX_GRID_DIMENSION and tol < _TIGHT_TOL):
        quick = [Quadrature("quick"), Refinement()]
        # What failed on the refined grid needs more nodes than that had, and the thorough search is dear.
        standard = Quadrature("standard", nodes=_FINE_AXIS if layout.dimension == 2 else None)
        careful = [standard, Quadrature("thorough"), thorough]
    else:
        quick = [Quadrature("quick", rule="sobol")]
        has_grid = layout.needs_care and layout.dimension == MAX_GRID_DIMENSION
        careful = [Quadrature("standard", rule="auto" if has_grid else "sobol"), thorough]
    # Only the careful rungs follow the tails, and start from every component of a mixture.
    return [*([] if layout.needs_care else quick), *careful]


def wants_more(report: Report) -> Any:
    """Which sections go on to the next rung. A fault that an engine has named is never overturned by a later one."""
    return report.status == Status.INACCURATE


def can_afford(engine: Engine, layout: Layout, rows: np.ndarray) -> np.ndarray:
    """Which sections are cheap enough for the engine, so that a hopeless one of many rows cannot hold up a table."""
    return rows * float(engine.work(layout.dimension)) <= _MOST_ROW_EVALUATIONS


def improves(new: Report, old: Report) -> np.ndarray:
    """For which sections a new answer should replace the old one."""
    is_first_answer = np.isinf(old.error) & np.isfinite(new.quantiles).all(axis=(1, 2))
    return ~wants_more(new) | (new.error < old.error) | is_first_answer


@dataclass(frozen=True)
class Screened(Quadrature):
    """The standard grid, with the standard search only where a quick one falls short: a ladder for use inside JAX."""

    def settle(self, density: Density, key: Array | None, tol: Array | float) -> tuple[Placement, Solution | None]:
        def solve(density: Density, attempt: Array) -> tuple[tuple[Placement, Solution], Array]:
            placement = loops.cond(attempt == 0, lambda: self.screen(density), lambda: self.place(density, key, Hint()))
            found = self.build(density, placement, tol)
            return (placement, found), ~wants_more(conclude(found.report, tol / 2))

        return density.attempt(solve, self.work(density.space.dimension), 2)


def single(method: str | Engine, layout: Layout) -> Engine:
    """For code inside JAX, whose shapes are fixed: one rule that is enough for most posteriors."""
    first = rungs(method, layout, DEFAULT_TOL)[0]
    if not isinstance(method, str) or not isinstance(first, Quadrature):
        return first
    return Quadrature() if layout.needs_care or layout.dimension > MAX_GRID_DIMENSION else Screened()


def check_tol(tol: object) -> None:
    if isinstance(tol, bool) or not isinstance(tol, int | float) or not 0 < tol < math.inf:
        raise ValueError(f"tol must be a positive number of posterior sds, such as 0.05, not {tol!r}.")
