"""The works that a budget buys, and the budget that holds a target."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from jbayes.pavement.catalogue import Treatment
from jbayes.pavement.data import dates
from jbayes.pavement.data.dates import Moment
from jbayes.pavement.model import unread
from jbayes.pavement.model.unread import Effect, Programme
from jbayes.pavement.planning import choosing
from jbayes.pavement.planning.candidates import Candidates
from jbayes.pavement.planning.choosing import IntegerProgramme
from jbayes.pavement.settings import number
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import NativeTable

_LEAST_GAIN = 1e-3  # years of a section's length: a work that gains less is not worth considering
_MISS_PENALTY = 1e4  # in usual works' costs: the price of missing a target by a usual section's length
_TARGET_TOLERANCE = 1e-4  # of the rated length, by which a target may be missed
_MARGIN = 1 - 1e-6  # of a budget, for the solver's own tolerance


def checked(
    state: NetworkState,
    catalogue: Sequence[Treatment],
    budget: float | Sequence[float] | None,
    target: float | None,
    years: int,
    by: int,
    horizon: int,
) -> np.ndarray:
    """Each year's budget, if the arguments of a plan go together."""
    if (budget is None) == (target is None):
        raise ValueError("Give either a budget or a target.")
    if not catalogue or any(stated.cost is None for stated in catalogue):
        raise ValueError("A plan needs some treatments, each with its cost.")
    if state.records.kind == "ages":
        raise ValueError("A plan needs a calendar, but the surveys hold ages.")
    if not by <= years <= horizon:
        raise ValueError(f"by, years and horizon must be in that order, not {by}, {years} and {horizon}.")
    if target is not None and not 0 < number(target, "target") < 1:
        raise ValueError(f"target must be a share between 0 and 1, such as 0.05, not {target!r}.")
    budgets = np.array([number(amount, "A budget") for amount in np.ravel(0 if budget is None else budget).tolist()])
    if len(budgets) not in (1, years) or budgets.min() < 0:
        raise ValueError(f"budget must be one number or {years}, none negative, not {budget!r}.")
    return np.resize(budgets, years)


def within_budget(found: Candidates, state: NetworkState, budgets: np.ndarray) -> Candidates:
    """Those with the most benefit, for a budget in each year."""
    useful = (found.benefit > _LEAST_GAIN * state.weights[found.section]) & (found.cost <= budgets[found.year - 1])
    if not len((found := _in_order(found.take(np.flatnonzero(useful)))).cost):
        return found
    unit, none = np.median(found.cost), np.zeros((len(budgets), 0))
    limits = np.minimum(budgets, found.cost.sum()) / unit
    problem = IntegerProgramme(
        _numbered(found),
        found.benefit / found.benefit.mean(),
        _spending(found, len(budgets)) / unit,
        limits,
        none[0],
        none,
    )
    chosen = found.take(choosing.choose(problem))
    if np.any(spent(chosen, len(budgets)) > budgets * (1 + 1e-12)):
        chosen = found.take(choosing.choose(problem._replace(limits=_MARGIN * limits - (1 - _MARGIN))))
    return chosen


def for_target(
    found: Candidates, state: NetworkState, rated: float, worst: np.ndarray, share: float, by: int
) -> Candidates:
    """Those that hold the worst band's expected share from that year on, for the least budget in the dearest year."""
    years, excess = len(worst), (worst - share * rated)[by - 1 :]
    useful = found.out_of_worst[:, by - 1 :].max(1) > _LEAST_GAIN * state.weights[found.section]
    found = _in_order(found.take(np.flatnonzero(useful & np.any(excess > 0))))
    if len(found.cost):
        unit, length, count = np.median(found.cost), np.median(state.weights[found.section]), len(excess)
        relief = sparse.csc_array(found.out_of_worst[:, by - 1 :].T.astype(float) / length)
        usage = sparse.vstack([_spending(found, years) / unit, -relief], format="csc")
        # The free variables are the yearly budget, and what the target is missed by in each year.
        free = -np.column_stack([np.arange(years + count) < years, np.eye(years + count)[:, years:]])
        thrift = -0.01 * found.cost / unit / years  # so that no year spends just because another must
        limits = np.r_[np.zeros(years), -excess / length]
        problem = IntegerProgramme(
            _numbered(found), thrift, usage, limits, -np.r_[1, np.full(count, _MISS_PENALTY)], free
        )
        found = found.take(choosing.choose(problem))
    left = (worst - found.out_of_worst.sum(0, dtype=float))[by - 1 :] / rated
    if left.max() > share + _TARGET_TOLERANCE:
        raise ValueError(
            f"No budget holds the worst band to {100 * share:g}% from year {by}: with these treatments and rules, "
            f"and one work a section, {left.max():.1%} is in it in year {by + left.argmax()}."
        )
    return found


def spent(works: Candidates, years: int) -> np.ndarray:
    return np.bincount(works.year - 1, works.cost, years).astype(float)


def _in_order(found: Candidates) -> Candidates:
    """By section, in an order that the sections' names have no part in."""
    return found.take(
        np.lexsort((found.section, np.bincount(found.section, found.benefit + found.cost)[found.section]))
    )


def _numbered(found: Candidates) -> np.ndarray:
    return np.cumsum(np.diff(found.section, prepend=-1) != 0) - 1


def _spending(found: Candidates, years: int) -> sparse.csc_array:
    return sparse.csc_array((found.cost, (found.year - 1, np.arange(len(found.cost)))), (years, len(found.cost)))


def carried_out(
    state: NetworkState, catalogue: Sequence[Treatment], section: np.ndarray, time: np.ndarray, treatment: np.ndarray
) -> NetworkState:
    """With these works planned. Each must come after its section's last visit and treatment."""
    forecaster, histories, order = state.forecaster, state.histories, np.lexsort((time, section))
    effects = [Effect.of(stated, forecaster, histories, state.settings) for stated in catalogue]
    following = np.cumsum(histories.counts)[section[order]]
    programme = Programme(section[order], time[order], treatment[order], following)
    return state._replace(forecaster=unread.with_works(forecaster, histories, state.settings.sign, effects, programme))


def tables(
    state: NetworkState, catalogue: Sequence[Treatment], works: Candidates, budgets: np.ndarray, start: Moment | None
) -> tuple[NativeTable, NativeTable]:
    """The works, with the best value first in each year, and each year's spending."""
    works, date = works.take(np.lexsort((works.section, -works.benefit / works.cost, works.year))), state.settings.date
    listed = {
        date: state.dates(works.time),
        "years_ahead": works.year,
        "treatment": ([stated.name for stated in catalogue], works.treatment),
        "length": state.weights[works.section],
        "condition": works.condition,
        "cost": works.cost,
        "benefit": works.benefit,
        "benefit_per_cost": works.benefit / works.cost,
    }
    ahead = np.arange(len(budgets)) + 1
    yearly = {
        date: state.dates(dates.anniversaries(np.array(state.year_zero(start)), ahead, state.records.kind)),
        "years_ahead": ahead,
        "budget": budgets,
        "spent": spent(works, len(budgets)),
        "works": np.bincount(works.year - 1, minlength=len(budgets)),
        "length": np.bincount(works.year - 1, state.weights[works.section], len(budgets)).astype(float),
    }
    return state.table(works.section, listed), state.table(None, yearly)
