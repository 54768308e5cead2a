"""Survey years that move the whole network: a new profiler, a wet spring, a hard winter."""

import numpy as np
from scipy import sparse

from jbayes.pavement import repairs
from jbayes.pavement.histories import Visits
from jbayes.pavement.measure import Measure

_PASSING, _LASTING = 0.25, 0.15  # prior sds of a year's effects, in usual changes
_MOST_YEARS = 300


def passing(visits: Visits, measure: Measure) -> np.ndarray:
    """The part of each reading that is common to its year and gone by the next.

    change = rate·years + passing[new year] − passing[old year] + Σ lasting[years between], by robust ridge regression.
    """
    linked = np.flatnonzero(~visits.first)
    years, year = np.unique(np.floor(visits.time), return_inverse=True)
    if len(linked) < 2 or len(years) > _MOST_YEARS:
        return np.zeros(len(year))
    usual = repairs.usual_change(visits.value, ~visits.first, measure)
    change = (visits.value[linked] - visits.value[linked - 1]) / usual[linked - 1]
    member = sparse.eye_array(len(years), format="csr")
    gap = visits.time[linked] - visits.time[linked - 1]
    design = sparse.hstack([member[year[linked]] - member[year[linked - 1]], gap[:, None]], format="csr")
    passing_part = _PASSING**2 * np.eye(len(years))
    covariance = np.zeros((len(years) + 1,) * 2)
    covariance[:-1, :-1] = passing_part + _LASTING**2 * (1 + np.minimum.outer(years, years) - years[0])
    covariance[-1, -1] = 100
    precision, effects = np.linalg.inv(covariance), np.zeros(len(covariance))
    for _ in range(8):
        weight = 1 / np.maximum(np.abs(change - design @ effects), 1) / np.maximum(gap, 1)
        weighted = design.T @ sparse.diags_array(weight)
        effects = np.linalg.solve((weighted @ design).toarray() + precision, weighted @ change)
    shift = (passing_part @ (precision @ effects)[:-1])[year]
    return np.where((visits.value > measure.low) & (visits.value < measure.high), shift * usual, 0)
