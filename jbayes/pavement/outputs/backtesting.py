"""Forecast a network's later visits from its earlier ones, beside the simple rules that an agency would use instead."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from jbayes import FitWarning
from jbayes.pavement import pipeline
from jbayes.pavement.data import dates
from jbayes.pavement.data.dates import Moment
from jbayes.pavement.data.histories import Visits
from jbayes.pavement.data.positions import locate
from jbayes.pavement.model.pairs import Pairs
from jbayes.pavement.settings import QUANTILES, levels
from jbayes.pavement.state import NetworkState, Tested, Verdict
from jbayes.tables.frames import NativeTable

HORIZON = 6  # years
_TRAINING_SHARE = 0.7
# A forecast fails if its 90% ranges hold less than this, or its loss is over so many times the best simple rule's.
# Both are judgements: ranges that miss one reading in four mislead, and so great a loss should send a user to the rule.
_LEAST_COVER, _MOST_LOSS = 0.75, 1.15
_SURE = 2.0  # standard errors past either limit
_OURS = "jbayes"
_UNFAIR = (
    "No history has two visits by the cutoff, so the forecast had only its built-in priors, and the simple rules are "
    "all the last value, with no bands. That is not a fair test of either."
)
_FEWEST_ERRORS, _MOST_PAIRS = 30, 2**16  # from which a simple rule's bands are taken

SimpleRule = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from visits and the years since, to values


class Backtest(NamedTuple):
    """How the forecast did on the visits that `Network.backtest` held back.

    Attributes:
        cutoff: The last date or year that was learned from.
        scores: A row for each `method`: `visits`, the `pinball` loss (lower is better), the median's `mae` and `bias`,
            and `cover50` and `cover90`, the shares of readings inside those intervals.
        by_horizon: The same for each method and `years_ahead` of the last visit.
        forecasts: A row for each visit that was held back: the section, the date, the value, `years_ahead` and the
            quantiles.
        verdict: The result in words.
        passing: For each `years_ahead`, the `forecast_share` and `observed_share` past the threshold, of the `visits`
            to sections that were within it at the cutoff. It is None if there was no threshold.
    """

    cutoff: date | float
    scores: NativeTable
    by_horizon: NativeTable
    forecasts: NativeTable
    verdict: str
    passing: NativeTable | None


class NoBacktest(ValueError):
    """The surveys leave nothing to forecast."""


def checked(state: NetworkState, progress: bool | None) -> NetworkState:
    """With the default backtest and its verdict, unless that is turned off."""
    if not state.settings.backtest:
        return state
    try:
        tested, verdict = held_back(state, None, HORIZON, progress)
    except NoBacktest as error:
        return state._replace(verdict=Verdict(False, f"There was no backtest. {error}"))
    return state._replace(verdict=verdict, tested=tested)


def run(
    state: NetworkState,
    cutoff: Moment | None,
    horizon: int,
    thresholds: Float[np.ndarray, " sections"] | None,
    progress: bool | None,
) -> Backtest:
    is_default = cutoff is None and horizon == HORIZON and state.tested is not None
    tested, verdict = (state.tested, state.verdict) if is_default else held_back(state, cutoff, horizon, progress)
    assert tested is not None
    if not tested.is_fair:
        warnings.warn(_UNFAIR, FitWarning, stacklevel=3)
    visits, later = state.histories.visits, tested.later
    time, actual, ahead = visits.time[later], state.values(visits.value[later]), np.maximum(np.round(tested.years), 1)
    ours = dict(zip(levels(QUANTILES), tested.methods[_OURS], strict=True))
    columns = {state.settings.date: state.dates(time), state.settings.value: actual, "years_ahead": tested.years} | ours
    scores = _scores(tested.methods, actual, np.zeros(len(later), int))
    del scores["years_ahead"]
    by_horizon = state.table(None, _scores(tested.methods, actual, ahead.astype(int)))
    passing = None if thresholds is None else _passing(state, tested, thresholds, ahead.astype(int))
    forecasts = state.table(visits.section[later], columns)
    return Backtest(tested.cutoff, state.table(None, scores), by_horizon, forecasts, verdict.text, passing)


def held_back(
    state: NetworkState, cutoff: Moment | None, horizon: int, progress: bool | None, with_works: bool = False
) -> tuple[Tested, Verdict]:
    """Fit on the rows up to the cutoff, and forecast the later visits by the model and by each simple rule.

    `with_works` takes later treatments as planned, and tests the visits after them too.
    """
    visits = state.histories.visits
    limit = usual_cutoff(visits) if cutoff is None else dates.one(cutoff, state.records.kind, "cutoff")
    shown = state.dates(np.array([limit]))[0].item()
    shown = shown.date() if state.records.kind == "dates" else shown
    is_foreseen = (visits.time[visits.head] <= limit) | (with_works & ~state.histories.found[visits.head])
    later = np.flatnonzero((visits.time > limit) & (visits.time <= limit + horizon) & is_foreseen)
    nothing = f"Nothing can be backtested at {shown}: no history has visits by then and in the next {horizon} years."
    if not len(later):
        raise NoBacktest(nothing)
    segments = state.histories.keys if state.settings.chainage else None
    settings = replace(state.settings, distinct_sections=True)  # all the rows together have shown that they are
    earlier = pipeline.learn(
        state.records.until(limit, limit + horizon * with_works), settings, progress, segments, is_trial=True
    )
    section = locate(earlier.histories.keys, state.histories.keys.to_native(), "the surveys")[visits.section[later]]
    last = np.append(earlier.histories.last, -1)[section]
    later, section, last = (each[last >= 0] for each in (later, section, last))  # the earlier fit may leave out more
    if not len(later):
        raise NoBacktest(nothing)
    past, time, measure = earlier.histories.visits, visits.time[later], earlier.histories.measure
    years, origin = time - past.time[last], earlier.forecaster.origin(section, time)
    methods = {_OURS: np.array(list(earlier.quantiles(origin, time, levels(QUANTILES)).values()))}
    for name, rule in _rules(past).items():
        errors = _past_errors(rule, past, years)
        rising = rule(last, years) + errors - (errors[len(errors) // 2] if name == "last value" else 0)
        methods[name] = state.values(np.clip(rising, measure.low, measure.high))[:: state.settings.sign]
    slack = measure.tolerance / 2 * (earlier.forecaster.moves_in_steps and not measure.grade)
    tested = Tested(shown, later, years, methods, not past.first.all(), earlier.forecaster, origin)
    return tested, _verdict(tested, state.values(visits.value[later]), visits.history[later], slack)


def _verdict(tested: Tested, actual: np.ndarray, history: np.ndarray, slack: float) -> Verdict:
    """A forecast fails by a margin that matters, and that chance would not explain among so many histories.

    A reading within `slack` of the 90% range counts as inside it.
    """
    level, (low, *_, high) = np.array(QUANTILES)[:, None], tested.methods[_OURS]
    held, count = np.mean((low - slack <= actual) & (actual <= high + slack)), len(np.unique(history))
    cutoff = str(tested.cutoff).removesuffix(".0")
    text = f"Backtested at {cutoff}, the 90% ranges held {held:.0%} of {len(actual):,} later readings."
    if not tested.is_fair:
        return Verdict(False, f"{text} {_UNFAIR}")
    losses = {name: ((actual - q) * (level - (actual < q))).mean(0) for name, q in tested.methods.items()}
    ours = losses.pop(_OURS)
    rival = min(losses, key=lambda name: losses[name].sum())
    excess = np.bincount(history, ours - _MOST_LOSS * losses[rival] - slack / 2)
    is_beaten = excess.sum() > _SURE * np.sqrt(np.sum(excess**2)) and losses[rival].any()  # or nothing ever changed
    is_narrow = held < _LEAST_COVER - _SURE * np.sqrt(_LEAST_COVER * (1 - _LEAST_COVER) / count)
    if ours.sum() > losses[rival].sum():
        text += f" A simple rule, {rival}, did better: its loss was {losses[rival].sum() / ours.sum():.0%} of ours."
    has_failed = bool(is_beaten or is_narrow)
    return Verdict(has_failed, text + " The forecast fails this test." * has_failed)


def _passing(
    state: NetworkState, tested: Tested, thresholds: Float[np.ndarray, " sections"], ahead: np.ndarray
) -> NativeTable:
    """Of the visits to sections that were within the threshold at the cutoff: the forecast and true shares past it."""
    visits, forecaster = state.histories.visits, tested.forecaster
    limit = state.settings.sign * thresholds[visits.section[tested.later]]
    is_within = forecaster.origins.reading[tested.origin] <= limit  # never, for a section with no threshold
    later, limit = tested.later[is_within], limit[is_within]
    edge = forecaster.measure.edge(limit[None], inclusive=False)
    chance = ndtr(-forecaster.scores(tested.origin[is_within], visits.time[later], edge)[0])
    years, member, counts = np.unique(ahead[is_within], return_inverse=True, return_counts=True)
    shares = {"forecast_share": chance, "observed_share": visits.value[later] > limit}
    columns = {name: np.bincount(member, x) / counts for name, x in shares.items()}
    return state.table(None, {"years_ahead": years, "visits": counts} | columns)


def usual_cutoff(visits: Visits) -> float:
    """The date that leaves about three tenths of the visits that continue a history, and at least one, to forecast."""
    following = np.flatnonzero(~visits.first)
    if not len(following):
        raise NoBacktest("Nothing can be backtested: no history has two visits.")
    first_held = np.quantile(visits.time[following], _TRAINING_SHARE, method="inverted_cdf")
    return float(visits.time[visits.time < first_held].max())


def _rules(past: Visits) -> dict[str, SimpleRule]:
    """The simple rules, by name, as fitted to the visits before the cutoff."""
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


def _past_errors(rule: SimpleRule, past: Visits, years: np.ndarray) -> np.ndarray:
    """The quantiles of a rule's errors before the cutoff, over the most similar spans of time."""
    earlier, later = Pairs.of(past, _MOST_PAIRS)
    found = np.zeros((len(QUANTILES), len(years)))
    spans = past.time[later] - past.time[earlier]
    errors = past.value[later] - rule(earlier, spans)
    for whole in np.unique(np.round(years)) if len(errors) else ():
        distance = np.abs(np.round(spans) - whole)
        near = distance <= np.sort(distance)[:_FEWEST_ERRORS][-1]
        found[:, np.round(years) == whole] = np.quantile(errors[near], QUANTILES)[:, None]
    return found


def _scores(methods: dict[str, np.ndarray], actual: np.ndarray, ahead: np.ndarray) -> dict[str, object]:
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
