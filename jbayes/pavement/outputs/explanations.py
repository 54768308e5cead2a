"""Why a network, and each of its sections, got its forecast."""

import numpy as np

from jbayes.pavement.model.fans import NINETY
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import NativeTable

_NINETY = dict(zip(("q05", "q50", "q95"), NINETY, strict=True))


def processes(state: NetworkState) -> NativeTable:
    return state.table(None, state.account.processes)


def calibration(state: NetworkState) -> NativeTable:
    forecaster = state.forecaster
    better, worse = forecaster.widening
    numbers = {"widening towards better": better, "widening towards worse": worse}
    numbers["doubt about the network's pace"] = forecaster.paces.period_doubt
    return state.table(None, {"adjustment": list(numbers), "size": np.array(list(numbers.values()))})


def effects(state: NetworkState) -> NativeTable:
    """Each family's rate at its own median reading, and then what each covariate does to a rate."""
    forecaster, visits, paces = state.forecaster, state.histories.visits, state.forecaster.paces
    families, member, counts = np.unique(visits.family, return_inverse=True, return_counts=True)
    ordered = visits.value[np.lexsort((visits.value, member))]
    median, names = ordered[np.cumsum(counts) - counts // 2 - 1], state.settings.covariates
    roads = forecaster.like(median, families, 0 * families - 1, np.full((len(families), len(names)), np.nan))
    sd = np.sqrt(paces.variance(families, 0 * families - 1))
    rates = {key: forecaster.rate(roads._replace(faster=roads.faster + z * sd)) for key, z in _NINETY.items()}
    places = len(paces.effects) - paces.design.slots.covariates + np.arange(len(names))
    is_logged, spread = paces.design.is_logged, paces.design.spread
    per = np.where(is_logged, np.log(2), 1) / spread
    mean, sd = (paces.effects + paces.shift)[places] * per, np.sqrt(paces.covariance[places, places]) * per
    terms = ["ratio of rates for twice as much" if logged else "ratio of rates for one more" for logged in is_logged]
    columns = {
        "effect": ["yearly rate"] * len(families) + terms,
        "of": [state.histories.families[k] for k in families] + names,
        **{key: np.r_[rates[key], np.exp(mean + z * sd)] for key, z in _NINETY.items()},
    }
    return state.table(None, columns)


def experts(state: NetworkState) -> NativeTable:
    statements = state.settings.statements
    about = [
        ("rate" if x.between is None else "life from {:.4g} to {:.4g}".format(*x.between))
        + "".join(f", {name} {value:g}" for name, value in x.covariates.items())
        for x in statements
    ]
    own = np.arange(len(statements))
    labels = {"statement": (about, own), "family": ([x.family or "all" for x in statements], own)}
    return state.table(
        None, labels | {"experts": np.array([len(x.ranges) for x in statements], int)} | state.account.experts
    )


def influence(state: NetworkState) -> NativeTable:
    forecaster, visits = state.forecaster, state.histories.visits
    origins = forecaster.origins.take(state.current)
    is_read, history = origins.visit >= 0, visits.history

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(history, values) / np.bincount(history)

    years = visits.time - mean(visits.time)[history]
    spread = mean(years**2)
    slope = mean(years * visits.value) / np.where(spread > 0, spread, np.nan)
    learned = (1 - forecaster.rule_weight) * (forecaster.own_pace(origins) - origins.inherited)
    alone = origins._replace(faster=origins.faster - learned)
    rate, weight = forecaster.rate(origins), np.where(is_read, forecaster.prior_weight(origins.row), 1)
    count = np.bincount(history)[history[origins.visit]] * is_read
    columns = {
        "readings": count,
        "prior_rate": np.where(count > 1, forecaster.rate(alone), rate),
        "data_rate": np.where(is_read, slope[history[origins.visit]], np.nan),
        "rate": rate,
        "prior_weight": np.where(count > 1, weight, 1),
        "data_weight": np.where(count > 1, 1 - weight, 0),
    }
    return state.table(np.arange(len(rate)), columns)
