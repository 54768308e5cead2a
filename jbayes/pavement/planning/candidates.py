"""Every work that the rules allow, with its cost and what it is expected to gain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr

from jbayes.pavement.catalogue import Treatment
from jbayes.pavement.data.dates import Moment
from jbayes.pavement.model import unread
from jbayes.pavement.model.fans import NINETY
from jbayes.pavement.model.unread import Effect
from jbayes.pavement.outputs import outlook
from jbayes.pavement.outputs.bands import StatedBands
from jbayes.pavement.state import NetworkState

_LEAST_RESTORED = 0.5  # usual changes, by a treatment that does not slow a road either
_MOST_FORECASTS = 10**8  # which take some minutes


class Candidates(NamedTuple):
    section: Int[np.ndarray, " works"]
    year: Int[np.ndarray, " works"]  # from 1
    time: Float[np.ndarray, " works"]
    treatment: Int[np.ndarray, " works"]  # a place in the catalogue
    cost: Float[np.ndarray, " works"]
    condition: Float[np.ndarray, " works"]  # the median forecast just before it
    benefit: Float[np.ndarray, " works"]  # length times years, for each band that the road is better
    out_of_worst: Float[np.ndarray, "works years"]  # the length that it keeps out of the worst band, by year from 1

    def take(self, chosen: np.ndarray) -> "Candidates":
        return Candidates(*(column[chosen] for column in self))


def find(
    state: NetworkState,
    catalogue: Sequence[Treatment],
    bands: StatedBands,
    years: int,
    horizon: int,
    start: Moment | None,
) -> tuple[Candidates, float, np.ndarray]:
    """The candidates, the rated length, and the length in the worst band in each year from 1 if none is chosen.

    A section that has a planned work has no candidates.
    """
    histories, forecaster, sign, length = state.histories, state.forecaster, state.settings.sign, state.weights
    if len(length) * len(catalogue) * years * horizon > 2 * _MOST_FORECASTS:
        raise ValueError(f"{len(length):,} sections are too many for so many treatments and years. Plan by district.")
    origin, time = state.together(start, state.present(), horizon)
    edges = outlook.band_edges(state, bands)[1]
    untreated = ndtr(outlook.band_scores(state, bands, origin, time)[1])
    is_free = (origin[:, -1] == origin[:, 0]) & (length > 0) & ~np.isnan(edges[:, 0]) & (histories.counts > 0)
    is_free &= origin[:, 0] >= state.last_origins
    if start is not None and state.year_zero(start) < state.present():
        latest = state.dates(np.array([state.present()])).astype("M8[D]" if state.records.kind == "dates" else float)[0]
        raise ValueError(
            f"A plan cannot start before the latest survey, {latest}. Leave out start, or give a later one."
        )
    effects, found = [Effect.of(stated, forecaster, histories, state.settings) for stated in catalogue], []
    for year in range(1, years + 1):
        now = forecaster.origins.take(origin[:, 0])
        before = forecaster.at(now, time[:, year] - now.time, NINETY)
        condition = state.values(forecaster.measure.as_read(before[1]))
        for place, (stated, effect) in enumerate(zip(catalogue, effects, strict=True)):
            section = np.flatnonzero(is_free & _is_allowed(stated, state, condition))
            roads = unread.treated(forecaster, histories, sign, effect, now.take(section), before[:, section])
            if effect.stated.states_its_effect and (effect.stated.ageing or 1) >= 1:  # else it would buy mere doubt
                is_restored = before[1, section] - roads.reading > _LEAST_RESTORED * forecaster.measure.step
                section, roads = section[is_restored], roads.take(is_restored)
            own, later = np.arange(len(section))[:, None], np.arange(horizon - year + 1.0)
            scores = forecaster._replace(origins=roads).scores(own, later, edges[section].T[..., None])
            gains = (ndtr(outlook.never_better(scores, own)) - untreated[:, section, year:]) * length[section, None]
            out_of_worst = np.pad(gains[-1], [(0, 0), (year - 1, 0)])[:, :years].astype(np.float32)
            columns = 0 * section + year, time[section, year], 0 * section + place, length[section] * (stated.cost or 0)
            found.append(Candidates(section, *columns, condition[section], gains.sum((0, 2)), out_of_worst))
    worst = length @ np.nan_to_num(1 - untreated[-1, :, 1 : years + 1])
    return Candidates(*map(np.concatenate, zip(*found, strict=True))), length @ ~np.isnan(edges[:, 0]), worst


def _is_allowed(stated: Treatment, state: NetworkState, condition: np.ndarray) -> np.ndarray:
    families = state.histories.families
    if unknown := set(stated.families or ()) - set(families):
        raise ValueError(f"{stated.name!r} is for the family {unknown.pop()!r}, but the families are {families}.")
    (low, high), own = stated.between or (-np.inf, np.inf), stated.families or families
    return (low <= condition) & (condition <= high) & np.isin(families, own)[state.histories.family]
