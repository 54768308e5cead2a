"""Origins that have no reading: a road just after a treatment, and one that was never read."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jbayes.pavement.catalogue import Treatment
from jbayes.pavement.data.histories import Histories, Visits
from jbayes.pavement.data.positions import changes
from jbayes.pavement.data.treatment_types import comparable
from jbayes.pavement.model.fans import NINETY
from jbayes.pavement.model.forecaster import Forecaster
from jbayes.pavement.model.origins import Origins
from jbayes.pavement.model.restoration import Restoration
from jbayes.pavement.settings import Settings

_SOON = 3.0  # years, within which a reading shows what a treatment did
_RECENT = 6.0  # and within which one shows what it was done to
_PERSISTENCE = 0.4, 1.5  # the prior share, and its worth in squared log paces: some tens of repairs
_STATED_DOUBT = 0.25  # of a stated restoration, on either side


class Effect(NamedTuple):
    """A type of treatment: the network's type that it is most like, and what was stated of it."""

    kind: int
    stated: Treatment

    @classmethod
    def of(cls, stated: Treatment, forecaster: Forecaster, histories: Histories, settings: Settings) -> "Effect":
        name, names = comparable(stated.name), list(map(comparable, histories.treatments))
        if not stated.states_its_effect and stated.ageing is None:  # it may have been stated to `fit`
            stated = next((x for x in settings.catalogue if comparable(x.name) == name), stated)
        if name in names and not (stated.states_its_effect and stated.ageing):
            return cls(names.index(name), stated)
        if name not in names and not stated.states_its_effect and settings.restoring is not None:
            raise ValueError(
                f"The network has no treatment {stated.name!r}, only {histories.treatments}. Say what it does, as its "
                "after or restores."
            )
        assert forecaster.restoration is not None
        return cls(int(forecaster.restoration.counts.argmax()), stated)


def treated(
    forecaster: Forecaster, histories: Histories, sign: int, effect: Effect, earlier: Origins, before: np.ndarray
) -> Origins:
    """The roads of these origins just after the treatment. `before` has a row for each of `NINETY`."""
    assert forecaster.restoration is not None
    section, inherited = earlier.section, forecaster.restoration.persistence * forecaster.own_pace(earlier)
    measure, stated, kind = forecaster.measure, effect.stated, np.full(len(section), effect.kind)
    if stated.after is not None:
        low, high = sorted(sign * value for value in stated.after)
        points = np.minimum(np.array([[low], [(low + high) / 2], [high]]), before)
    elif stated.restores is not None:
        shares = np.minimum(stated.restores * (1 + _STATED_DOUBT * np.array([[1], [0], [-1]])), 1)
        points = before - shares * np.maximum(before - measure.best, 0)
    else:
        points = forecaster.restoration.after(before, kind, measure)
    origins = _expected(forecaster, histories, section, points, kind)
    return origins._replace(faster=origins.faster + inherited + np.log(stated.ageing or 1), inherited=inherited)


def _expected(
    forecaster: Forecaster, histories: Histories, section: np.ndarray, points: np.ndarray, kind: np.ndarray
) -> Origins:
    low, median, high = points
    median = np.clip(median, forecaster.measure.low, forecaster.measure.high)
    origins = forecaster.like(median, histories.family[section], kind, histories.covariates[section])
    # The reference road already has the noise of a reading.
    sides, noise = np.maximum([median - low, high - median], 0), np.diff(forecaster.at(origins, 0, NINETY), axis=0)
    below, above = np.sqrt(np.maximum(sides**2 - noise**2, 0)) / NINETY[-1]
    return origins._replace(section=section, below=below, above=above)


def with_restoration(forecaster: Forecaster, histories: Histories) -> Forecaster:
    """It is learned from each first reading after a repair, taken back to its date, and the forecast for that date."""
    visits = histories.visits
    after = np.flatnonzero(visits.first & ~changes(visits.section) & (visits.treatment >= 0))
    origins, persistence = _with_inheritance(forecaster, visits, after)
    lag, wait = visits.time[after] - visits.start[after], visits.start[after] - visits.time[after - 1]
    is_telling = (lag <= _SOON) & (wait <= _RECENT)
    after, lag, wait = after[is_telling], lag[is_telling], wait[is_telling].clip(min=0)
    before, first = forecaster.usual(origins.take(after - 1), wait), origins.take(after)
    restored = first.reading - (forecaster.usual(first, lag) - forecaster.usual(first, 0))
    kinds = len(histories.treatments)
    kind, measure = visits.treatment[after], forecaster.measure
    restoration = Restoration.of(before, restored, kind, kinds, origins.reading, measure, persistence)
    return forecaster._replace(origins=origins, restoration=restoration)


def _with_inheritance(forecaster: Forecaster, visits: Visits, after: np.ndarray) -> tuple[Origins, float]:
    """A road that was fast before a repair is likely to be fast again. Its new readings then take over."""
    origins, last = forecaster.origins, np.flatnonzero(np.roll(visits.first, -1))[visits.history[after]]
    own, unlearned = forecaster.own_pace(origins), forecaster.pace_unlearned(origins.row)
    earlier, share, worth = own[after - 1], *_PERSISTENCE
    share = np.clip((earlier @ own[last] + worth * share) / (earlier**2 @ (1 - unlearned[last]) + worth), 0, 1)
    by_history = np.zeros(visits.history[-1] + 1)
    by_history[visits.history[after]] = share * earlier
    inherited = by_history[visits.history] * unlearned
    return origins._replace(faster=origins.faster + inherited, inherited=inherited), float(share)


def with_recorded(forecaster: Forecaster, histories: Histories, settings: Settings) -> Forecaster:
    """With an origin at each treatment, and for each section with no reading, which is like any road."""
    visits, works = histories.visits, histories.works
    empty = np.flatnonzero(histories.counts == 0)
    first_work = np.full(len(histories.keys), np.inf)
    np.minimum.at(first_work, works.section, works.time)
    any_road = _expected(forecaster, histories, empty, _any_reading(forecaster, len(empty)), 0 * empty - 1)
    any_road = any_road._replace(time=np.minimum(np.median(visits.time), first_work[empty] - 1))
    forecaster = forecaster._replace(origins=forecaster.origins.merged(any_road, 0 * empty))
    effects = [Effect.of(Treatment(name), forecaster, histories, settings) for name in histories.treatments]
    return with_works(
        forecaster, histories, settings.sign, effects, Programme(works.section, works.time, works.kind, works.visit)
    )


class Programme(NamedTuple):
    """Works, in order of section and time."""

    section: Int[np.ndarray, " works"]
    time: Float[np.ndarray, " works"]
    effect: Int[np.ndarray, " works"]  # a place in a list of them
    following: Int[np.ndarray, " works"]  # the section's next visit, or one past its last


def with_works(
    forecaster: Forecaster, histories: Histories, sign: int, effects: list[Effect], works: Programme
) -> Forecaster:
    """With an origin at each. Of several between two visits, each starts from where the one before left the road."""
    opens = changes(works.section) | changes(works.following)
    turn = np.arange(len(opens)) - np.maximum.accumulate(np.where(opens, np.arange(len(opens)), 0))
    for number in np.unique(turn):
        own, origins = Programme(*(column[turn == number] for column in works)), forecaster.origins
        last = forecaster.origin(own.section, own.time)
        last -= (origins.visit[last] >= own.following) & (last > 0)  # a visit of that day may come after the work
        is_known = (origins.section[last] == own.section) & (origins.time[last] <= own.time)
        is_known &= origins.visit[last] < own.following
        before = forecaster.at(origins.take(last), np.where(is_known, own.time - origins.time[last], 0), NINETY)
        before = np.where(is_known, before, _any_reading(forecaster, len(last)))
        earlier = origins.take(last)
        earlier = earlier._replace(
            section=own.section,
            row=np.where(is_known, earlier.row, forecaster.references.first_row),
            inherited=is_known * earlier.inherited,
        )
        for place in np.unique(own.effect):
            chosen = own.effect == place
            more = treated(forecaster, histories, sign, effects[place], earlier.take(chosen), before[:, chosen])
            origins = origins.merged(more._replace(time=own.time[chosen]), own.following[chosen])
        forecaster = forecaster._replace(origins=origins)
    return forecaster


def _any_reading(forecaster: Forecaster, count: int) -> np.ndarray:
    readings = forecaster.origins.reading[forecaster.origins.visit >= 0]
    return np.repeat(np.quantile(readings, [0.05, 0.5, 0.95])[:, None], count, axis=1)
