"""Weigh what experts say of rates and lives against what the readings say.

Each statement is turned into one about the log pace of the roads that it names: the pace at which the forecast would
bear it out. The effects on the pace have a normal posterior from the readings, which each statement then updates.
"""

import numpy as np
from scipy.special import ndtri, softmax

from jbayes.pavement.data.histories import Histories
from jbayes.pavement.model.fans import NINETY
from jbayes.pavement.model.forecaster import RATE_YEARS, Forecaster, Paces
from jbayes.pavement.model.origins import Origins
from jbayes.pavement.settings import Settings, normal_between
from jbayes.pavement.statements import Statement, as_one

_LOG_PACES = np.linspace(-7, 7, 113)  # that are tried, relative to the road's own
_VAGUE = 5.0  # the prior sd of the network's log rate, once an expert has replaced the built-in one
_LEAST_SD = 0.03  # of a log pace, since no process is quite true
_CONFLICT = ndtri(0.995)  # sds between an expert and the readings, which chance passes once in 100
_COLUMNS = ("stated_q05", "stated_q95", "data_q05", "data_q50", "data_q95", "q05", "q50", "q95", "prior_weight")


def hear(
    forecaster: Forecaster, histories: Histories, settings: Settings, built_in: tuple[float, float | np.ndarray]
) -> tuple[Paces, dict[str, np.ndarray]]:
    """The paces with the statements in them, and a row for each. `built_in` is the prior of the log rate."""
    paces, statements = forecaster.paces, settings.statements
    numbers, conflicts = np.empty((len(statements), len(_COLUMNS))), np.zeros(len(statements), bool)
    if statements:
        # The built-in prior is divided out, so that the readings stand alone.
        precision, surplus = np.linalg.inv(paces.covariance), built_in[1] ** -2 - _VAGUE**-2
        precision[0, 0] -= surplus
        covariance = np.linalg.inv(precision)
        paces = paces._replace(shift=covariance[0] * surplus * (paces.effects[0] - built_in[0]), covariance=covariance)
    alone, heard = paces, [_PaceStatement(statement, forecaster, histories, settings) for statement in statements]
    for each in heard:
        paces = each.update(paces)
    for k, each in enumerate(heard):
        (data, data_sd), result = each.belief(alone), each.belief(paces)
        sds = np.hypot(each.sds, data_sd)
        stated = np.exp(as_one(np.log(each.statement.ranges), each.statement.weights))
        weight = each.chances(data, data_sd) @ (data_sd / sds) ** 2
        numbers[k] = *stated, *each.in_its_terms(data, data_sd), *each.in_its_terms(*result), weight
        conflicts[k] = np.all(np.abs(each.centres - data) > _CONFLICT * sds)
    return paces, dict(zip(_COLUMNS, numbers.T, strict=True)) | {
        "data_weight": 1 - numbers[:, -1],
        "conflict": conflicts,
    }


class _PaceStatement:
    """A statement, as a mixture over its experts of normal beliefs in the shift of a log pace."""

    def __init__(self, statement: Statement, forecaster: Forecaster, histories: Histories, settings: Settings) -> None:
        measure, visits = forecaster.measure, histories.visits
        family = np.array([-1 if statement.family is None else histories.families.index(statement.family)])
        covariates = np.array([[statement.covariates.get(name, np.nan) for name in settings.covariates]], float)
        members = visits.value[visits.family == family] if family >= 0 else visits.value
        start = np.median(members if len(members) else visits.value)
        start = start if statement.between is None else settings.sign * statement.between[0]
        road, design = forecaster.like(np.array([start]), family, np.array([-1]), covariates), forecaster.paces.design
        self.statement, self.row = statement, design.matrix(family, np.array([-1]), covariates).toarray()[0]
        if statement.family is None:  # the usual road of the network is a mean over its families
            slots = slice(1, 1 + design.slots.family)
            shares = np.bincount(design.family_slot[visits.family], minlength=design.slots.family) / len(visits.time)
            road = road._replace(faster=road.faster + (shares - self.row[slots]) @ forecaster.paces.effects[slots])
            self.row[slots] = shares
        typical = np.exp(np.average(np.log(statement.ranges).mean(1), weights=statement.weights))
        if statement.between is None:  # a rate, over as many years as it can last
            room = (measure.high - start) / 2 if start < measure.high else np.inf
            change = min(RATE_YEARS * typical, room)
            self.amounts = change / _lives(forecaster, road, change, change / typical)
        else:
            self.amounts = _lives(forecaster, road, settings.sign * statement.between[1] - start, typical)
        order = np.argsort(self.amounts, kind="stable")
        factors = np.interp(np.log(statement.ranges), np.log(self.amounts[order]), _LOG_PACES[order])
        self.centres, sds = normal_between(*np.sort(factors, axis=1).T)
        self.sds = np.hypot(sds, _LEAST_SD)

    def belief(self, paces: Paces) -> tuple[float, float]:
        return self.row @ paces.shift, np.sqrt(self.row @ paces.covariance @ self.row + _LEAST_SD**2)

    def chances(self, mean: float, sd: float) -> np.ndarray:
        """That each expert is the one who is right."""
        sds = np.hypot(self.sds, sd)
        return softmax(np.log(np.array(self.statement.weights) / sds) - ((self.centres - mean) / sds) ** 2 / 2)

    def update(self, paces: Paces) -> Paces:
        """To the normal that has the mixture's moments."""
        (mean, sd), link = self.belief(paces), paces.covariance @ self.row
        chances, variances = self.chances(mean, sd), self.sds**2 + sd**2
        pulls = (self.centres - mean) / variances
        pull = chances @ pulls
        narrowing = chances @ (1 / variances - (pulls - pull) ** 2)
        covariance = paces.covariance - narrowing * np.outer(link, link)
        return paces._replace(shift=paces.shift + pull * link, covariance=covariance)

    def in_its_terms(self, mean: float, sd: float) -> np.ndarray:
        """The 5%, 50% and 95% points of its rate or life."""
        return np.sort(np.exp(np.interp(mean + sd * NINETY, _LOG_PACES, np.log(self.amounts))))


def _lives(forecaster: Forecaster, road: Origins, change: float, about: float) -> np.ndarray:
    """The years that the road takes to worsen by so much, at each of the paces."""
    years = about * np.geomspace(1e-3, 1e3, 61)
    roads = road.take(np.zeros(len(_LOG_PACES) * len(years), int))
    roads = roads._replace(faster=roads.faster + np.repeat(_LOG_PACES, len(years)), doubt=0 * roads.doubt)
    worsened = forecaster.usual(roads, np.tile(years, len(_LOG_PACES))) - forecaster.usual(road, 0)
    paths = np.log(np.maximum.accumulate(worsened.reshape(len(_LOG_PACES), -1), axis=1).clip(min=1e-9 * change))
    lives = np.array([np.interp(np.log(change), path, np.log(years)) for path in paths])
    return np.exp(np.minimum.accumulate(lives) - 1e-9 * _LOG_PACES)
