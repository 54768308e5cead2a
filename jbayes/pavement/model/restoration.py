"""Forecasts for roads that have no reading to start from."""

import numpy as np

from jbayes.pavement.data.histories import Histories
from jbayes.pavement.model.forecaster import Forecaster


def with_unread(forecaster: Forecaster, histories: Histories) -> Forecaster:
    """With an origin at each treatment, and for each section with no reading, which is like any road."""
    visits, works = histories.visits, histories.works
    empty = np.setdiff1d(np.flatnonzero(histories.counts == 0), works.section)
    section, time = np.r_[works.section, empty], np.r_[works.time, np.full(len(empty), np.median(visits.time))]
    repaired = visits.value[visits.first & (visits.time - visits.start <= 3)]
    if len(repaired) < 5:
        repaired = visits.value[visits.value <= np.median(visits.value)]
    kinds = np.array([np.quantile(values, [0.05, 0.5, 0.95]) for values in (repaired, visits.value)])
    points = np.repeat(kinds, [len(works.time), len(empty)], axis=0).T
    treatment, (below, above) = np.r_[works.kind, np.full(len(empty), -1)], np.diff(points, axis=0) / 1.9
    unread = forecaster.like(points[1], histories.family[section], treatment, histories.covariates[section])
    unread = unread._replace(section=section, time=time, below=below, above=above)
    return forecaster._replace(origins=forecaster.origins.merged(unread, np.r_[works.visit, 0 * empty]))
