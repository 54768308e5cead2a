"""The default model: take out the survey years' shifts, learn the priors, filter, and calibrate."""

from collections.abc import Callable

import numpy as np

from jbayes.pavement import calibration, fans, learning, repairs, shifts
from jbayes.pavement.fans import Shape
from jbayes.pavement.forecaster import Forecaster
from jbayes.pavement.histories import Histories, Visits
from jbayes.pavement.measure import Measure, without_gross_errors
from jbayes.pavement.settings import MOST_YEARS, Settings, normal_between

_RATE_DOUBT = 0.25  # a whole network's rate moves by about this share from one period to the next
_SHORT_RECORD, _PACE_DOUBT = 6.0, 1 / 3  # years; and usual changes a year, for a record of half as many or fewer
_WORSE = 1.1  # widens the upper drift, which held less well in backtests than in the years that it was fitted to
_SAMPLE = 500


def learn(histories: Histories, settings: Settings, announce: Callable[[str], None]) -> Forecaster:
    read, measure = histories.visits, histories.measure
    unread, following, unread_spreads = _unread(histories)
    passing, shared = shifts.estimate(read, measure)
    steady = read._replace(value=read.value - passing)
    visits = Visits(*(np.concatenate(pair) for pair in zip(steady, unread, strict=True)))
    columns, seen = learning.design(visits, len(histories.families)), len(read.time)

    announce("Learning the network's priors")
    stated = _stated(settings, measure)
    learned = learning.learn(steady, columns[:seen], measure, stated)
    belief = learning.believe(visits, columns, measure, learned)

    announce("Calibrating the forecasts")
    walk, effect = np.exp(learned.dynamics.walk), columns @ learned.rate_effects
    origins = calibration.Origins.of(visits, belief, walk, effect, measure)
    targets = steady._replace(value=without_gross_errors(steady.value, steady.history, measure.step))
    weights, converged = calibration.calibrate(origins, targets, measure)
    pace = _pace_doubt(read, measure) * ("rate" not in stated)
    errors = np.pad(np.vstack([shared, pace]), [(0, 0), (0, len(unread.time))])
    shape, common = _widen(origins.shape(weights), errors[:-1], errors[-1], read, measure)
    for now, extra in zip((shape.now_down, shape.now_up), unread_spreads, strict=True):
        now[seen:] = np.hypot(now[seen:], extra)

    order = np.lexsort((visits.time, np.r_[np.arange(seen), following - 0.5], visits.section))
    return Forecaster(
        section=visits.section[order],
        time=visits.time[order],
        visit=np.where(order < seen, order, -1),
        shapes=np.array(shape)[:, order],
        usual=measure.step * np.array([belief.usual_rate, belief.usual_noise])[:, order],
        common=common,
        converged=np.array(learned.converged and converged),
        curve=np.full(len(order), -1),
        curve_years=np.zeros(0),
        curve_knots=np.zeros((len(fans.SCORES), 0, 0)),
    )


def _stated(settings: Settings, measure: Measure) -> dict[str, tuple[float, float]]:
    """An expert's ranges, as the mean and sd of the filter's numbers."""
    found: dict[str, tuple[float, float]] = {}
    for name, said in (("rate", "rate"), ("noise", "sigma")):
        if said in settings.prior and settings.curve is None:
            found[name] = normal_between(*np.log(np.array(settings.prior[said]) / measure.step))
    return found


def _pace_doubt(read: Visits, measure: Measure) -> np.ndarray:
    """The sd of the network's yearly rate that a short record hides: a few calm years look like a slow network."""
    span = np.ptp(np.quantile(read.time, [0.01, 0.99]))
    return (
        _PACE_DOUBT
        * np.clip(2 - 2 * span / _SHORT_RECORD, 0, 1)
        * repairs.usual_change(read.value, ~read.first, measure)
    )


def _widen(
    shape: Shape, shared: np.ndarray, pace: np.ndarray, read: Visits, measure: Measure
) -> tuple[Shape, np.ndarray]:
    """The shape in the measure's units, plus the errors common to all sections; and their share of it, by year.

    They are the shifts of years to come, and what the network's past cannot tell about its own numbers.
    """
    rate, own = measure.step * shape.rate, measure.step * np.array([shape[3:6], shape[7:10]])
    doubt = 4 / (np.sum(~read.first) + 2)
    common = shared**2 + doubt * own**2
    common[:, 2] += np.minimum(_RATE_DOUBT * rate, own[0, 2] / 2) ** 2
    common[:, 2] += np.array([pace, np.minimum(pace, rate / 2)]) ** 2  # a slow network cannot be much slower
    own[0, 2] *= _WORSE
    up, down = np.sqrt(own**2 + common)
    level = measure.best + measure.step * shape.level  # past the best bound, it stands for a delay before cracks start
    sample = np.linspace(0, len(read.time) - 1, _SAMPLE).astype(int)
    growth = np.arange(MOST_YEARS + 1)[:, None] ** np.arange(3)
    part, whole = (growth @ x[..., sample].sum(0) for x in (common, own**2 + common))
    widened = Shape(
        level, rate, shape.exponent, up[0], up[1], up[2], shape.tail_up, down[0], down[1], down[2], shape.tail_down
    )
    return widened, np.mean(part / whole, axis=1)


def _unread(histories: Histories) -> tuple[Visits, np.ndarray, np.ndarray]:
    """A stand-in visit for each treatment and each section with no reading, the visit after it, and its spreads.

    A treated road is like the others when they were first read after a repair. An unread one is like any road.
    """
    visits, works = histories.visits, histories.works
    empty = np.setdiff1d(np.flatnonzero(histories.counts == 0), works.section)
    section, time = np.r_[works.section, empty], np.r_[works.time, np.full(len(empty), np.median(visits.time))]
    repaired = visits.value[visits.first & (visits.time - visits.start <= 3)]
    if len(repaired) < 5:
        repaired = visits.value[visits.value <= np.median(visits.value)]
    kinds = np.array([np.quantile(values, [0.05, 0.5, 0.95]) for values in (repaired, visits.value)])
    points = np.repeat(kinds, [len(works.time), len(empty)], axis=0).T
    none, start = np.zeros(len(time), int), np.r_[works.time, np.full(len(empty), np.nan)]
    family, covariates = histories.family[section], histories.covariates[section]
    unread = Visits(section, time, points[1], none, none, family, covariates, none == 0, start)
    return unread, np.r_[works.visit, np.zeros(len(empty))], np.diff(points, axis=0) / 1.9
