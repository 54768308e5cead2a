"""Learn a network's priors by maximising the evidence of its histories, and filter every history under them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jbayes.pavement import filtering
from jbayes.pavement.chunks import Chunks
from jbayes.pavement.filtering import Belief, Dynamics
from jbayes.pavement.histories import Visits
from jbayes.pavement.measure import Measure
from jbayes.pavement.positions import spaced
from jbayes.pavement.search import most_probable

_MOST_VISITS = 2**15  # more would hardly move so few numbers
_CENTRE, _SD = (Dynamics(*numbers) for numbers in zip(*filtering.PRIOR, strict=True))
_FAMILY_SD, _COVARIATE_SD = 0.3, 0.3


class Learned(NamedTuple):
    dynamics: Dynamics
    rate_effects: np.ndarray  # of each column of the design
    noise_effects: np.ndarray
    converged: bool


def design(visits: Visits, families: int) -> Any:
    """A column for each family, and for each covariate's standard score. A missing covariate counts as average."""
    columns = [sparse.eye_array(families, format="csr")[visits.family] * (families > 1)]
    for covariate in visits.covariates.T:
        known = covariate[~np.isnan(covariate)]
        if len(known) and known.min() > 0:  # traffic spans orders of magnitude
            covariate, known = np.log(covariate), np.log(known)
        score = (covariate - known.mean()) / known.std() if len(known) and np.ptp(known) else np.zeros(len(covariate))
        columns.append(sparse.csr_array(np.clip(np.nan_to_num(score), -4, 4)[:, None]))
    return sparse.hstack(columns, format="csr")


def learn(visits: Visits, columns: Any, measure: Measure, stated: dict[str, tuple[float, float]]) -> Learned:
    """`stated` replaces the mean and sd of the prior of some of the dynamics."""
    informative = np.flatnonzero(np.bincount(visits.history)[visits.history] > 1)
    share = min(1, _MOST_VISITS / max(len(informative), 1))
    chosen = informative[spaced(visits.history[informative]) < share]
    visits, columns = visits.take(chosen), columns[chosen]
    chunks, size = Chunks(visits, measure), columns.shape[1]
    effect_sd = np.where(np.arange(size) < size - visits.covariates.shape[1], _FAMILY_SD, _COVARIATE_SD)
    centre = np.r_[_CENTRE._replace(**{name: pair[0] for name, pair in stated.items()}), np.zeros(2 * size)]
    sd = np.r_[_SD._replace(**{name: pair[1] for name, pair in stated.items()}), effect_sd, effect_sd]
    squares = (columns * columns).T @ np.ones(len(chosen))
    information = np.r_[np.full(len(_CENTRE), len(chosen) / 20), squares / 10, squares / 3]

    def split(numbers: np.ndarray) -> tuple[Dynamics, np.ndarray, np.ndarray]:
        dynamics, rate, noise = np.split(numbers, [len(_CENTRE), len(_CENTRE) + size])
        return Dynamics(*dynamics), rate, noise

    def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        dynamics, rate, noise = split(numbers)
        evidence, by_dynamics, by_rate, by_noise, _ = chunks.filter(dynamics, columns @ rate, columns @ noise)
        return -evidence, -np.r_[by_dynamics, columns.T @ by_rate, columns.T @ by_noise]

    numbers, converged = most_probable(loss, centre, sd, information) if len(chosen) else (centre, True)
    return Learned(*split(numbers), converged)


def believe(visits: Visits, columns: Any, measure: Measure, learned: Learned) -> Belief:
    effects = columns @ learned.rate_effects, columns @ learned.noise_effects
    return Chunks(visits, measure).filter(learned.dynamics, *effects)[-1]
