"""Forecast a network's later visits from its earlier ones, beside the simple rules that an agency would use instead."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jbayes import FitWarning
from jbayes.pavement import calibration, dates, pipeline
from jbayes.pavement.histories import Visits
from jbayes.pavement.positions import locate
from jbayes.pavement.settings import QUANTILES, levels
from jbayes.pavement.state import State

_TRAINING_SHARE = 0.7
_FEWEST_ERRORS = 30

Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from visits and the years since, to values


class Backtest(NamedTuple):
    cutoff: Any
    scores: Any  # a row a method
    by_horizon: Any  # a row a method and year ahead
    forecasts: Any  # a row a visit that was held back


def run(state: State, cutoff: Any, horizon: int, progress: bool | None) -> Backtest:
    visits, named = state.histories.visits, levels(QUANTILES)
    limit = _usual_cutoff(visits) if cutoff is None else dates.one(cutoff, state.records.kind, "cutoff")
    shown = state.dates(np.array([limit]))[0].item()
    shown = shown.date() if state.records.kind == "dates" else shown
    later = np.flatnonzero(
        (visits.time > limit) & (visits.time <= limit + horizon) & (visits.time[visits.head] <= limit)
    )
    nothing = f"Nothing can be backtested at {shown}: no history has visits by then and in the next {horizon} years."
    if not len(later):
        raise ValueError(nothing)
    segments = state.histories.keys if state.settings.chainage else None
    settings = replace(state.settings, distinct_sections=True)  # all the rows together have shown that they are
    earlier = pipeline.learn(state.records.until(limit), settings, progress, segments)
    section = locate(earlier.histories.keys, state.histories.keys.to_native(), "the surveys")[visits.section[later]]
    last = np.append(earlier.histories.last, -1)[section]
    later, section, last = (each[last >= 0] for each in (later, section, last))  # the earlier fit may leave out more
    if not len(later):
        raise ValueError(nothing)
    past, time = earlier.histories.visits, visits.time[later]
    years, actual = time - past.time[last], state.values(visits.value[later])
    ours = earlier.quantiles(earlier.forecaster.origin(section, time), time, named)
    methods = {"jbayes": np.array(list(ours.values()))}
    if past.first.all():
        warnings.warn(
            "No history has two visits by the cutoff, so the simple rules are all the last value, with no bands. "
            "The backtest tests these forecasts, but its comparison with the rules is not a fair one.",
            FitWarning,
            stacklevel=3,
        )
    for name, rule in _rules(past).items():
        errors = _past_errors(rule, past, years)
        rising = rule(last, years) + errors - (errors[len(errors) // 2] if name == "last value" else 0)
        rising = np.clip(rising, earlier.histories.measure.low, earlier.histories.measure.high)
        methods[name] = state.values(rising)[:: state.settings.sign]
    ahead = np.maximum(np.round(years), 1).astype(int)
    columns = {
        state.settings.date: state.dates(time),
        state.settings.value: actual,
        "years_ahead": years,
        **ours,
    }
    scores = _scores(methods, actual, 0 * ahead)
    del scores["years_ahead"]
    by_horizon = state.table(None, _scores(methods, actual, ahead))
    return Backtest(shown, state.table(None, scores), by_horizon, state.table(visits.section[later], columns))


def _usual_cutoff(visits: Visits) -> float:
    """The date that leaves about three tenths of the visits that continue a history, and at least one, to forecast."""
    following = np.flatnonzero(~visits.first)
    if not len(following):
        raise ValueError("Nothing can be backtested: no history has two visits.")
    held_back = np.quantile(visits.time[following], _TRAINING_SHARE, method="inverted_cdf")
    return float(visits.time[visits.time < held_back].max())


def _rules(past: Visits) -> dict[str, Rule]:
    following = np.flatnonzero(~past.first)
    rates = (past.value[following] - past.value[following - 1]) / (past.time[following] - past.time[following - 1])
    usual = np.median(rates) if len(rates) else 0.0
    t, y = past.time - past.time[past.head], past.value - past.value[past.head]

    def so_far(x: np.ndarray) -> np.ndarray:
        total = np.cumsum(x)
        return total - (total - x)[past.head]

    count = so_far(np.ones(len(t)))
    mean_t, mean_y = so_far(t) / count, so_far(y) / count
    spread = so_far(t * t) / count - mean_t**2
    slope = np.where(past.first, usual, (so_far(t * y) / count - mean_t * mean_y) / np.maximum(spread, 1e-9))
    fitted = past.value[past.head] + mean_y + slope * (t - mean_t)
    return {
        "last value": lambda visit, years: past.value[visit],
        "last value plus the usual rate": lambda visit, years: past.value[visit] + usual * years,
        "a line a section": lambda visit, years: fitted[visit] + slope[visit] * years,
    }


def _past_errors(rule: Rule, past: Visits, years: np.ndarray) -> np.ndarray:
    """The quantiles of a rule's errors before the cutoff, over the most similar spans of time."""
    earlier, later = calibration.pairs(past)
    found = np.zeros((len(QUANTILES), len(years)))
    spans = past.time[later] - past.time[earlier]
    errors = past.value[later] - rule(earlier, spans)
    for whole in np.unique(np.round(years)) if len(errors) else ():
        distance = np.abs(np.round(spans) - whole)
        near = distance <= np.sort(distance)[:_FEWEST_ERRORS][-1]
        found[:, np.round(years) == whole] = np.quantile(errors[near], QUANTILES)[:, None]
    return found


def _scores(methods: dict[str, np.ndarray], actual: np.ndarray, ahead: np.ndarray) -> dict[str, Any]:
    horizons, member, counts = np.unique(ahead, return_inverse=True, return_counts=True)
    level, miss = np.array(QUANTILES)[:, None], actual - np.array(list(methods.values()))
    measures = {
        "pinball": np.maximum(level * miss, (level - 1) * miss).mean(1),
        "mae": np.abs(miss[:, 2]),
        "bias": -miss[:, 2],
        "cover50": (miss[:, 1] >= 0) & (miss[:, 3] <= 0),
        "cover90": (miss[:, 0] >= 0) & (miss[:, 4] <= 0),
    }
    return {
        "method": (list(methods), np.repeat(np.arange(len(methods)), len(horizons))),
        "years_ahead": np.tile(horizons, len(methods)),
        "visits": np.tile(counts, len(methods)),
        **{name: np.concatenate([np.bincount(member, x) / counts for x in rows]) for name, rows in measures.items()},
    }
