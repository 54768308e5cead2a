"""Survey years that move the whole network: a new profiler, a wet spring, a hard winter.

In units of the usual change at its level, and with normal effects whose two sds are learned,

    change = rate·years + passing[new year] − passing[old year] + Σ lasting[years between] + the section's own
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import softmax

from jbayes.pavement.data import repairs
from jbayes.pavement.data.histories import Visits
from jbayes.pavement.data.measure import Measure

_PASSING, _LASTING = 0.15, 0.1  # the prior medians of the two sds
_SCORES, _LOG_SD = np.linspace(-2.5, 2.5, 7), 0.7
_MOST_YEARS = 100  # beyond it, neighbouring years share an effect


class Shifts(NamedTuple):
    """The surveys' shifts at each visit, in the measure's units."""

    passing: Float[np.ndarray, " visits"]  # the part of the reading that is common to its year and gone by the next
    variances: Float[np.ndarray, "2 visits"]  # of what is common to future readings: at once, and in a year's walk


def estimate(visits: Visits, measure: Measure) -> Shifts:
    usual, linked = repairs.usual_change(visits.value, ~visits.first, measure)[1], np.flatnonzero(~visits.first)
    years, year = np.unique(np.floor(visits.time), return_inverse=True)
    merged = -(-len(years) // _MOST_YEARS)
    years, year = years[::merged], year // merged
    free = (visits.value > measure.low) & (visits.value < measure.high)
    linked = linked[free[linked] | free[linked - 1]]
    change = (visits.value[linked] - visits.value[linked - 1]) / usual[linked - 1]
    member, gap = sparse.eye_array(len(years), format="csr"), visits.time[linked] - visits.time[linked - 1]
    design = sparse.hstack([member[year[linked]] - member[year[linked - 1]], gap[:, None]], format="csr")

    scores = np.array(list(product(_SCORES, _SCORES)))
    variances = (np.array([_PASSING, _LASTING]) * np.exp(_LOG_SD * scores)) ** 2
    passing = variances[:, 0, None, None] * np.eye(len(years))
    covariance = np.zeros((len(scores), len(years) + 1, len(years) + 1))
    covariance[:, :-1, :-1] = passing + variances[:, 1, None, None] * (1 + np.minimum.outer(years, years) - years[0])
    covariance[:, -1, -1] = 1
    precision, effects = np.linalg.inv(covariance), np.zeros(len(years) + 1)
    log_prior = -(np.sum(scores**2, axis=1) + np.linalg.slogdet(covariance)[1]) / 2
    for _ in range(6):  # Huber's weights
        weight = 1 / np.maximum(np.abs(change - design @ effects), 1) / np.maximum(gap, 1)
        weighted = design.T @ sparse.diags_array(weight)
        posterior, pull = np.linalg.inv((weighted @ design).toarray() + precision), weighted @ change
        given = posterior @ pull
        chance = softmax(log_prior + (np.linalg.slogdet(posterior)[1] + given @ pull) / 2)
        effects = chance @ given
    passes = chance @ (variances[:, :1] * np.einsum("kij,kj->ki", precision, given)[:, :-1])
    # A forecast meets a passing shift at both of its ends.
    return Shifts(passes[year] * usual * free, np.outer(chance @ variances * [2, 1], usual**2))
