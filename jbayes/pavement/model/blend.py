"""Weigh the processes, and calibrate the result, by how they would have forecast the network's own readings.

A forecast's quantile is the weighted mean of the processes' quantiles. Calibration then has two numbers, which widen or
narrow the blend on each side of its median. The median is left alone: only slow roads go untreated for long, so pairs
of visits would pull it towards the better.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from jbayes.pavement.data.measure import Measure
from jbayes.pavement.model import fans
from jbayes.pavement.settings import QUANTILES

LEVELS = np.array(QUANTILES)
SCORES = ndtri(LEVELS)
_PARTS = 10  # weights are in tenths, so that a process that adds little has none
# A weight or a widening leaves its prior value only where that saves this share of the loss, for a change of one. The
# first number is shared among the histories. The second is not, since the future will differ from them all. For a
# weight it is multiplied by the variance of the network's future pace.
_COST_OF_WEIGHT, _COST_OF_WIDENING = (3.0, 0.25), (10.0, 0.3)
_WIDENINGS = np.linspace(0.85, 1.5, 27)


class Trial(NamedTuple):
    """Readings that were forecast from earlier ones."""

    actual: Float[np.ndarray, " pairs"]
    weight: Float[np.ndarray, " pairs"]
    histories: int  # that they come from
    measure: Measure

    def cost(self, shared: float, fixed: float) -> float:
        return shared / self.histories + fixed

    def pinball(self, quantiles: np.ndarray, levels: np.ndarray = LEVELS) -> float:
        """The mean loss, with a row of quantiles for each level."""
        miss = self.actual - self.measure.as_read(quantiles)
        return float(np.mean(miss * (levels[:, None] - (miss < 0)) @ self.weight) / self.weight.sum())


def weigh(
    trial: Trial,
    quantiles: Float[np.ndarray, "processes levels pairs"],
    prior: Float[np.ndarray, " processes"],
    doubt: float,
) -> Float[np.ndarray, " processes"]:
    """The weights, in tenths, with the least pinball loss plus the cost of leaving the `prior` ones."""
    choices = np.array([w for w in product(range(_PARTS + 1), repeat=len(prior)) if sum(w) == _PARTS]) / _PARTS
    losses = np.array([trial.pinball(np.tensordot(w, quantiles, 1)) for w in choices])
    cost = trial.cost(_COST_OF_WEIGHT[0], _COST_OF_WEIGHT[1] * doubt**2) * np.sum((choices - prior) ** 2, axis=1)
    return choices[np.argmin(losses / (losses.min() or 1) + cost)]


def calibrate(trial: Trial, knots: np.ndarray) -> np.ndarray:
    """What the normal scores are multiplied by, below the median and above it."""
    found = []
    for side in (np.flatnonzero(SCORES < 0), np.flatnonzero(SCORES > 0)):
        tried = (fans.quantiles(knots, SCORES[side] * widening) for widening in _WIDENINGS)
        losses = np.array([trial.pinball(quantiles, LEVELS[side]) for quantiles in tried])
        cost = trial.cost(*_COST_OF_WIDENING) * (_WIDENINGS - 1) ** 2
        found.append(_WIDENINGS[np.argmin(losses / (losses.min() or 1) + cost)])
    return np.array(found)
