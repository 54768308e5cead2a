"""The years until a section is past a threshold."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from jbayes.pavement.data.dates import Moment
from jbayes.pavement.outputs import listings
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import NativeTable

_FARTHEST_SCORE = 9.0


def table(
    state: NetworkState,
    thresholds: Float[np.ndarray, " sections"],
    horizon: int,
    levels: Mapping[str, float],
    start: Moment | None,
) -> NativeTable:
    """The chance that a life is over by a time is the greatest chance, up to then, of a reading past the threshold."""
    time, section = state.start(start), np.arange(len(state.histories.keys))
    origin = state.forecaster.origin(section, time)
    years = years_to(horizon)
    later = time[:, None] + years
    scores = np.maximum.accumulate(
        -state.scores_within(state.with_works_by(origin[:, None], later), later, thresholds), 1
    )
    past = scores[:, 0] > 0
    columns = {
        **listings.last_visits(state),
        "start_date": state.dates(time),
        **state.quantiles(origin, time, {"condition": 0.5}),
        "already_past": past,
        **lives(scores, years, levels),
        "horizon": np.full(len(section), horizon),
        "capped": scores[:, -1] < 0,
        "chance_within_horizon": np.where(past, 1, ndtr(scores[:, -1]).round(12)),
    }
    return state.table(section, columns)


def years_to(horizon: int) -> np.ndarray:
    """The years at which a life is tested, which are closer together in the near future."""
    years = np.r_[0:3:0.25, 3:8:0.5, 8 : horizon + 1]
    return years[years <= horizon]


def lives(
    scores: Float[np.ndarray, "sections years"], years: Float[np.ndarray, " years"], levels: Mapping[str, float]
) -> dict[str, Float[np.ndarray, " sections"]]:
    """Quantiles of each road's life, from the normal scores of the chance that it is over by these years."""
    scores, road, found = np.clip(scores, -_FARTHEST_SCORE, _FARTHEST_SCORE), np.arange(len(scores)), {}
    for name, level in levels.items():
        after = np.clip(np.sum(scores < ndtri(level), axis=1), 1, len(years) - 1)
        left, right = scores[road, after - 1], scores[road, after]
        part = np.clip((ndtri(level) - left) / np.maximum(right - left, 1e-200), 0, 1)
        found[name] = np.where(scores[:, 0] > 0, 0, years[after - 1] + part * np.diff(years)[after - 1])
    return found


def chances(
    state: NetworkState, thresholds: Float[np.ndarray, " sections"], years: int, start: Moment | None
) -> NativeTable:
    """In the outlook's years, however old a section's last survey is.

    Each falls on an anniversary of the section's own start, so it is the forecast's figure wherever both have the year.
    """
    first, ahead = state.start(start), np.arange(years + 1)
    has_own_years = start is None and state.records.kind != "ages"
    behind = np.floor(state.present()) - np.floor(first) if has_own_years else np.zeros(len(first))
    origin, time = (x.ravel() for x in state.yearly(first, np.maximum(behind[:, None].astype(int) + ahead, 0)))
    columns = {
        state.settings.date: state.dates(time),
        "years_ahead": np.tile(ahead, len(first)),
        "chance_past": ndtr(-state.scores_within(origin, time, thresholds)).round(12),
    }
    return state.table(state.forecaster.origins.section[origin], columns)
