"""Choose at most one work for each section, under a few limits that all sections share, with SciPy's HiGHS.

A large network has too many candidates to hand over whole. But the limits have prices, and at those prices nearly
every section has a clear best choice. So linear programmes find the prices, and an integer one settles the close calls.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, sparse

_FEW = 12_000  # candidates, which one linear programme takes whole
_THINNING = 4  # of the sections, for a first guess at the prices
_CLOSE_CALLS = 1200  # candidates that the integer programme may still take or leave
_RIVALS = 8000  # candidates besides each section's best, in a linear programme
_MOST_ROUNDS = 10
_GAP, _MOST_NODES = 5e-3, 300  # a count and not a time, so that the same job always gives the same works
_GAP_OF_A_BUDGET = 0.01  # where that is what is sought, in a large network. Its last digits take most of the time.


class IntegerProgramme(NamedTuple):
    """Maximise value·x + free_value·y, where usage·x + free_usage·y ≤ limits. Each x is 0 or 1, and each y is ≥ 0.

    Its numbers should be of order one for a usual candidate, and the free variables must be able to meet any limit
    that doing nothing does not.
    """

    section: Int[np.ndarray, " works"]  # of each candidate
    value: Float[np.ndarray, " works"]
    usage: sparse.csc_array  # a row a limit
    limits: Float[np.ndarray, " limits"]
    free_value: Float[np.ndarray, " free"]
    free_usage: Float[np.ndarray, "limits free"]

    def take(self, chosen: np.ndarray, limits: np.ndarray) -> "IntegerProgramme":
        section = np.unique(self.section[chosen], return_inverse=True)[1]
        return self._replace(section=section, value=self.value[chosen], usage=self.usage[:, chosen], limits=limits)

    def _programme(self) -> tuple[np.ndarray, sparse.csc_array, np.ndarray]:
        count = len(self.value)
        one_each = sparse.csc_array((np.ones(count), (self.section, np.arange(count))), (self.section.max() + 1, count))
        matrix = sparse.block_array([[self.usage, sparse.csc_array(self.free_usage)], [one_each, None]], format="csc")
        return -np.r_[self.value, self.free_value], matrix, np.r_[self.limits, np.ones(one_each.shape[0])]

    def relaxed(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The best fractions of the candidates, the price of each limit, and the value that they reach."""
        found = optimize.linprog(*self._programme(), method="highs-ipm")
        if not found.success:
            raise RuntimeError(f"The solver failed: {found.message}")
        return found.x[: len(self.value)], -found.ineqlin.marginals[: len(self.limits)], -found.fun

    def exact(self) -> np.ndarray:
        """The candidates that HiGHS's branch and bound chooses, to within `_GAP` or `_MOST_NODES`."""
        loss, matrix, limits = self._programme()
        is_whole = np.arange(len(loss)) < len(self.value)
        options = {"mip_rel_gap": _GAP, "node_limit": _MOST_NODES}
        rules = optimize.LinearConstraint(matrix, ub=limits)
        found = optimize.milp(loss, integrality=is_whole, constraints=rules, options=options)
        if found.x is None:
            raise RuntimeError(f"The solver failed: {found.message}")
        return np.flatnonzero(found.x[: len(self.value)] > 0.5)

    def regrets(self, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each candidate loses against its section's best choice, and what doing nothing loses in each section."""
        gain, best = self.value - prices @ self.usage, np.zeros(self.section.max() + 1)
        np.maximum.at(best, self.section, gain)
        return best[self.section] - gain, best


def choose(problem: IntegerProgramme) -> np.ndarray:
    """The candidates that are chosen."""
    count = len(problem.value)
    if count <= _CLOSE_CALLS:
        return problem.exact() if count else np.zeros(0, int)
    shares, prices = _relaxed(problem)

    # A section is settled if it has a whole work, and neither another nor doing nothing comes close.
    regret, of_nothing = problem.regrets(prices)
    is_whole = shares > 1 - 1e-6
    closeness = np.where(is_whole, of_nothing[problem.section], np.where(shares > 1e-6, -1, regret))
    is_open = np.zeros(count, bool)
    is_open[np.argsort(closeness, kind="stable")[: _CLOSE_CALLS // 2]] = True
    is_open |= is_whole & np.isin(problem.section, problem.section[is_open])
    settled, still_open = np.flatnonzero(is_whole & ~is_open), np.flatnonzero(is_open)
    left = problem.limits - problem.usage[:, settled].sum(axis=1)
    return np.sort(np.r_[settled, still_open[problem.take(still_open, left).exact()]])


def _relaxed(problem: IntegerProgramme) -> tuple[np.ndarray, np.ndarray]:
    """As `IntegerProgramme.relaxed`, from only the candidates that the prices favour."""
    count = len(problem.value)
    if count <= _FEW or problem.section.max() < _THINNING:
        return problem.relaxed()[:2]
    sample = np.flatnonzero(problem.section % _THINNING == 0)
    prices = _relaxed(problem.take(sample, problem.limits * len(sample) / count))[1]
    is_kept, shares, regret = np.zeros(count, bool), np.zeros(count), problem.regrets(prices)[0]
    gap = _GAP_OF_A_BUDGET if len(problem.free_value) else _GAP / 2
    for _ in range(_MOST_ROUNDS):
        is_kept[np.argsort(regret, kind="stable")[: np.sum(regret == 0) + _RIVALS]] = True
        shares[is_kept], prices, value = problem.take(np.flatnonzero(is_kept), problem.limits).relaxed()
        regret, of_nothing = problem.regrets(prices)
        # No choice can gain more than what these fractions regret.
        if shares @ regret + of_nothing @ (1 - np.bincount(problem.section, shares)) <= gap * abs(value):
            break
    return shares, prices
