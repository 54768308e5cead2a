"""From a network's histories to its forecasts: fit the processes that suit it, weigh them, and hear the experts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jbayes.pavement.data.histories import Histories, Visits
from jbayes.pavement.data.measure import without_gross_errors
from jbayes.pavement.model import blend, experts, fans, fitting, rule, unread
from jbayes.pavement.model.drift import DRIFT
from jbayes.pavement.model.forecaster import PROCESSES, Fitted, Forecaster, Paces
from jbayes.pavement.model.origins import Origins, References
from jbayes.pavement.model.pairs import Pairs
from jbayes.pavement.model.rows import Design
from jbayes.pavement.model.rule import Rule
from jbayes.pavement.settings import MOST_YEARS, Settings

_RULE_PAIRS, _BLEND_PAIRS = 2**17, 2**14
# A whole network's log pace moves by about this much from one period to the next: after a long record, and after a
# short one, whose few calm years may look like a slow network.
_PERIOD_DOUBT, _RECORD_YEARS = (0.5, 0.18), (3.0, 8.0)
_RULE_PRIOR = 0.2  # its weight, until the readings say otherwise
_SAMPLE = 64  # origins, on which the errors that sections have in common are measured


class Account(NamedTuple):
    """How the forecast came about."""

    processes: dict[str, np.ndarray]  # columns, with a row a process
    experts: dict[str, np.ndarray]  # and with a row a statement


def learn(histories: Histories, settings: Settings, announce: Callable[[str], None]) -> tuple[Forecaster, Account]:
    measure, read = histories.measure, histories.visits
    read = read._replace(value=without_gross_errors(read.value, read.history, measure.step))
    design, references = Design.of(read, len(histories.families), len(histories.treatments)), References.of(histories)
    reference_visits = references.visits(len(settings.covariates))
    announce("Fitting the processes")
    sigma = None if settings.curve else settings.prior.get("sigma")
    learned = {
        name: fitting.fit(process, read, reference_visits, measure, design, sigma)
        for name, process in PROCESSES.items()
        if process.suits(read, measure)
    }

    announce("Weighing them")
    none, own = np.zeros(len(read.time)), np.arange(len(read.time))
    levels = np.r_[read.value, reference_visits.value]
    if list(learned) == [DRIFT.name]:  # no reading is then a repeat, and each has noise that the filter tells apart
        levels = DRIFT.level(learned[DRIFT.name].estimate.mode, learned[DRIFT.name].known, measure)
    pairs, nothing = Pairs.of(read, _RULE_PAIRS), np.zeros(0)
    period_doubt = np.interp(np.ptp(np.quantile(read.time, [0.01, 0.99])), _RECORD_YEARS, _PERIOD_DOUBT)
    forecaster = Forecaster(
        measure=measure,
        origins=Origins(read.section, read.time, own, own, read.value, none, none, none, none, none, none, 0 * own - 1),
        references=references,
        processes={name: Fitted(x.estimate.mode, x.known, np.ones(())) for name, x in learned.items()},
        levels=levels,
        rule=Rule.of(read, levels, pairs, measure.grade),
        rule_weight=np.zeros(()),
        widening=np.ones(2),
        paces=Paces(design, nothing, nothing, nothing, np.array(period_doubt)),
        common=nothing,
        restoration=None,
        curves=None,
    )
    forecaster, table = _weighed(forecaster, read, pairs)
    table["converged"] = np.array([name == rule.NAME or learned[name].estimate.converged for name in table["process"]])

    heaviest = max(forecaster.processes, key=lambda name: float(forecaster.processes[name].weight))
    effects, covariance = learned[heaviest].effects()
    forecaster = forecaster._replace(
        paces=forecaster.paces._replace(effects=effects, shift=0 * effects, covariance=covariance)
    )
    paces, heard = experts.hear(forecaster, histories, settings, PROCESSES[heaviest].priors["rate"])
    shift = design.matrix(read.family, read.treatment, read.covariates) @ paces.shift
    origins = forecaster.origins._replace(
        faster=shift * forecaster.prior_weight(own), doubt=paces.doubt(read.family, read.treatment)
    )
    forecaster = forecaster._replace(paces=paces, origins=origins)
    surveys = sum(fitted.weight * learned[name].survey_variances for name, fitted in forecaster.processes.items())
    forecaster = forecaster._replace(common=_common(forecaster, read, np.asarray(surveys)))
    forecaster = unread.with_restoration(forecaster, histories)
    return unread.with_recorded(forecaster, histories, settings), Account(table, heard)


def _weighed(forecaster: Forecaster, read: Visits, all_pairs: Pairs) -> tuple[Forecaster, dict[str, np.ndarray]]:
    """With its weights and calibration, and without the processes that got no weight."""
    measure, names, pairs = forecaster.measure, list(forecaster.processes), Pairs.of(read, _BLEND_PAIRS)
    if forecaster.rule is not None:
        pairs = pairs.take(pairs.years(read) < forecaster.rule.reach + 0.5)
    origins, years = forecaster.origins.take(pairs.earlier), pairs.years(read)
    quantiles, weights = forecaster.by_process(origins, years, blend.SCORES), np.full(len(names), 1 / len(names))
    if (
        forecaster.rule is not None
        and (held_out := _held_out(read, forecaster.levels, all_pairs, pairs, measure.grade)) is not None
    ):
        names, quantiles = [*names, rule.NAME], np.concatenate([quantiles, held_out[None]])
        weights = np.append((1 - _RULE_PRIOR) * weights, _RULE_PRIOR)
    count, losses = len(np.unique(read.history[pairs.earlier])), np.full(len(names), np.nan)
    trial = blend.Trial(read.value[pairs.later], pairs.recency(read), count, measure)
    if count:
        weights = blend.weigh(trial, quantiles, weights, float(forecaster.paces.period_doubt))
        losses = np.array([trial.pinball(own) for own in quantiles])
    shares = weights[: len(forecaster.processes)]
    if not shares.any():  # one must carry the rule on past its reach
        shares = np.eye(len(shares))[np.argmin(losses[: len(shares)])]
    processes = {
        name: fitted._replace(weight=np.array(share / shares.sum()))
        for (name, fitted), share in zip(forecaster.processes.items(), shares, strict=True)
        if share
    }
    forecaster = forecaster._replace(processes=processes, rule_weight=np.array(weights[-1] * (rule.NAME in names)))
    widening = blend.calibrate(trial, forecaster.blended(origins, years)) if count else np.ones(2)
    # The processes' numbers are taken at their modes, which few changes leave in doubt.
    widening *= np.sqrt(1 + 2 / (np.sum(~read.first) + 4))
    return forecaster._replace(widening=widening), {"process": np.array(names), "weight": weights, "pinball": losses}


def _held_out(read: Visits, levels: np.ndarray, all_pairs: Pairs, pairs: Pairs, grade: float) -> np.ndarray | None:
    """The rule has many numbers, so each half of the histories is forecast by the rule of the other half."""
    half, found = (np.argsort(read.in_order_of_readings()) % 2)[read.history], np.empty((5, len(pairs.earlier)))
    for side in (0, 1):
        other, own = (
            Rule.of(read, levels, all_pairs.take(half[all_pairs.earlier] != side), grade),
            half[pairs.earlier] == side,
        )
        if other is None:
            return None
        found[:, own] = other.quantiles(levels[pairs.earlier[own]], pairs.years(read)[own], blend.SCORES)
    return found


def _common(forecaster: Forecaster, read: Visits, surveys: np.ndarray) -> np.ndarray:
    """The share of a forecast's variance that comes from the network's pace and from the surveys' shifts, by year."""
    tails = np.flatnonzero(np.roll(read.first, -1))[read.in_order_of_readings()]
    years = np.array([0, 1, 2, 4, 7, 12, 20, 40])
    origins = forecaster.origins.take(np.repeat(tails[np.arange(_SAMPLE) * len(tails) // _SAMPLE], len(years)))
    span, weight = np.tile(years, _SAMPLE).astype(float), np.exp(-(fans.SCORES**2) / 2) * np.gradient(fans.SCORES)
    slow, usual, fast = (
        forecaster.blended(origins._replace(faster=origins.faster + side * origins.doubt), span) for side in (-1, 0, 1)
    )
    mean, moved = (np.average(x, axis=0, weights=weight) for x in (usual, (fast - slow) / 2))
    whole = np.average((usual - mean) ** 2, axis=0, weights=weight).reshape(_SAMPLE, -1)
    shared = (moved**2 + surveys[0] + surveys[1] * span).reshape(_SAMPLE, -1)
    share = np.median(shared / (whole + 1e-12 * forecaster.measure.step**2), axis=0)
    return np.interp(np.arange(MOST_YEARS + 1), years, np.clip(share, 0.01, 0.9))
