"""Earlier and later visits of one history: every forecast that a network's own record could have tested."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jbayes.pavement.data.histories import Visits
from jbayes.pavement.data.positions import spaced

_HALF_LIFE = 4.0  # years
_LONGEST, _MOST_LAGS = 12.0, 24  # years, and visits, between the two of a pair


class Pairs(NamedTuple):
    earlier: Int[np.ndarray, " pairs"]
    later: Int[np.ndarray, " pairs"]

    @classmethod
    def of(cls, visits: Visits, most: int) -> "Pairs":
        """About `most` of them at most, in an order that the sections' names have no part in."""
        history = visits.history
        order = np.argsort(np.argsort(visits.in_order_of_readings())[history], kind="stable")
        history, time, found = history[order], visits.time[order], []
        for lag in range(1, _MOST_LAGS + 1):
            earlier = np.flatnonzero((history[lag:] == history[:-lag]) & (time[lag:] - time[:-lag] <= _LONGEST))
            found.append(np.stack([earlier, earlier + lag]))
        both = np.concatenate(found, axis=1)
        return cls(*order[both[:, spaced(np.arange(both.shape[1])) * both.shape[1] < most]])

    def take(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(self.earlier[chosen], self.later[chosen])

    def years(self, visits: Visits) -> np.ndarray:
        return visits.time[self.later] - visits.time[self.earlier]

    def recency(self, visits: Visits) -> np.ndarray:
        """A weight for each, since networks change their pace."""
        end = visits.time[self.later]
        return 0.5 ** np.minimum((end.max(initial=-np.inf) - end) / _HALF_LIFE, 20)
