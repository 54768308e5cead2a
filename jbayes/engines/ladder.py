"""Which engines to try, cheapest first."""

import math
from typing import Any

from jbayes.engines.conjugate import Conjugate
from jbayes.engines.contract import Engine
from jbayes.engines.quadrature import MAX_DIMENSION, MAX_GRID_DIMENSION, Quadrature, Refinement, Screened
from jbayes.engines.sampling import NUTS
from jbayes.model.inspection import Plan
from jbayes.model.status import DEFAULT_TOL

METHODS = ("auto", "conjugate", "quadrature", "nuts")


def rungs(method: Any, plan: Plan, tol: float) -> list[Engine]:
    """A section goes on to the next while its answer is inaccurate. An engine as the method is a ladder of one."""
    if isinstance(method, Engine):
        return [method]
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {METHODS} or an engine such as jbayes.NUTS(), not {method!r}.")
    if method == "conjugate" or (method == "auto" and plan.has_closed_form):
        return [Conjugate()]
    if method == "nuts" or (method == "auto" and plan.dimension > MAX_DIMENSION):
        return [NUTS()]
    ladder = _quadrature(plan, tol)
    return [*ladder, NUTS()] if method == "auto" else ladder


def _quadrature(plan: Plan, tol: float) -> list[Engine]:
    """An engine that stands twice is compiled once, and tries harder the second time."""
    quick: list[Engine] = [Quadrature("quick")] * 2
    careful: list[Engine] = [Quadrature("thorough", rule="sobol")]
    if plan.dimension <= MAX_GRID_DIMENSION:
        # In three dimensions Sobol points reach the usual tol five times as fast as a finer grid.
        cheaper = plan.dimension == MAX_GRID_DIMENSION and tol >= 0.03
        quick = [quick[0], *([Quadrature("quick", rule="sobol")] * 2 if cheaper else [Refinement()])]
        grids = [Quadrature("standard")] * (plan.needs_care or not cheaper) + [Quadrature("thorough")] * (not cheaper)
        careful = grids + careful
    # Only the careful rungs follow the tails, and start from every component of a mixture.
    return careful if plan.needs_care else quick + careful


def single(method: Any, plan: Plan) -> Engine:
    """For code inside JAX, whose shapes are fixed: one rule that is enough for most posteriors."""
    first = rungs(method, plan, DEFAULT_TOL)[0]
    if not isinstance(method, str) or not isinstance(first, Quadrature):
        return first
    return Quadrature() if plan.needs_care or plan.dimension > MAX_GRID_DIMENSION else Screened()


def check_tol(tol: Any) -> None:
    if isinstance(tol, bool) or not isinstance(tol, int | float) or not 0 < tol < math.inf:
        raise ValueError(f"tol must be a positive number of posterior sds, such as 0.05, not {tol!r}.")
