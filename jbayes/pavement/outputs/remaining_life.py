"""The years until a section is past a threshold."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from jbayes.pavement.outputs import listings
from jbayes.pavement.state import State

_FARTHEST_SCORE = 9.0


def table(state: State, threshold: float, horizon: int, levels: Mapping[str, float], start: Any) -> Any:
    """The chance that a life is over by a time is the greatest chance, up to then, of a reading past the threshold."""
    time, section = state.start(start), np.arange(len(state.histories.keys))
    origin = state.forecaster.origin(section, time)
    years = np.r_[0:3:0.25, 3:8:0.5, 8 : horizon + 1]
    years = years[years <= horizon]
    scores = -state.scores_within(origin[:, None], time[:, None] + years, threshold)
    scores = np.maximum.accumulate(np.clip(scores, -_FARTHEST_SCORE, _FARTHEST_SCORE), axis=1)
    past = scores[:, 0] > 0

    def life(level: float) -> np.ndarray:
        after = np.clip(np.sum(scores < ndtri(level), axis=1), 1, len(years) - 1)
        left, right = scores[section, after - 1], scores[section, after]
        part = np.clip((ndtri(level) - left) / np.maximum(right - left, 1e-200), 0, 1)
        return np.where(past, 0, years[after - 1] + part * np.diff(years)[after - 1])

    columns = {
        **listings.last_visits(state),
        "start_date": state.dates(time),
        **state.quantiles(origin, time, {"condition": 0.5}),
        "already_past": past,
        **{name: life(level) for name, level in levels.items()},
        "horizon": np.full(len(section), horizon),
        "capped": scores[:, -1] < 0,
        "chance_within_horizon": np.where(past, 1, ndtr(scores[:, -1]).round(12)),
    }
    return state.table(section, columns)


def chances(state: State, threshold: float, years: int, start: float | str | date | None) -> Any:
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
        "chance_past": ndtr(-state.scores_within(origin, time, threshold)).round(12),
    }
    return state.table(state.forecaster.origins.section[origin], columns)
