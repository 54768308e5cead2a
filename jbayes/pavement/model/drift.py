"""Drift, and onset then growth: a road's wear rises at its own pace, and its readings follow the wear.

    d wear = rate·pace·d clock + excess·dt + a random walk, and now and then a leap
    reading's wear = wear + noise, or now and then a misreading

The excess is an Ornstein–Uhlenbeck process, so a spell that was fast or slow passes. Given the pace, a Kalman filter
integrates out wear and excess. With an onset, a road reads as new until a time whose hazard rises with age and pace.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtr, ndtri

from jbayes.pavement.data.histories import Visits
from jbayes.pavement.data.measure import Measure
from jbayes.pavement.model import process
from jbayes.pavement.model.process import Clock, Named, Process, Values
from jbayes.pavement.model.wear import Range, reading_of

_LEAST_NOISE = 0.05  # usual changes, so that ties cannot drive the noise to zero
_GROWTH_SHARE = 0.8  # of its spread, since the growth is taken to go wholly with an early onset
_OUTLIER_SURPRISE = 3.0  # variances that a surprise counts as, in learning a section's own noise
_SPEEDS_UP_UNTIL = 15.0  # years of age, at least, for what has an onset
_SETTLED = 2.0  # years of its walk that a road may undo
_MOSTLY_REPEATS, _MANY_NEW = 0.6, 0.1  # shares of the readings

_PRIORS = {
    "rate": (-1.0, 0.8),  # log yearly wear
    "pace_spread": (-0.6, 0.3),  # log sd of the log pace among histories
    "speeding": (0.0, 0.3),  # with age
    "aged": (0.0, 0.3),  # the effect on the log pace of a known start
    "bend": (0.5, 0.3),
    "stall": (-2.0, 1.0),
    "noise": (-0.7, 0.7),  # log sd of a reading
    "noise_slope": (0.0, 0.3),  # of that on the severity
    "noise_pace": (0.3, 0.3),  # and on the log pace
    "noise_weight": (1.5, 0.5),  # log of the readings that the network's noise is worth, against a section's own
    "walk": (-0.7, 0.5),  # log sd in a year, relative to the noise
    "excess": (-0.7, 0.5),  # log sd, relative to the section's rate
    "memory": (1.5, 0.5),  # log years for which an excess lasts
    "leap": (-3.0, 0.7),  # log chance in a year
    "leap_size": (0.7, 0.4),  # log scale of Student's t with 4 degrees of freedom, relative to the noise
    "leap_mean": (0.3, 0.3),  # in those scales
    "misreading": (-4.0, 0.7),  # logit of its chance
}


class _FilterState(NamedTuple):
    """The Kalman filter's normal belief about wear and excess."""

    wear: Array
    excess: Array
    wear_variance: Array
    covariance: Array
    excess_variance: Array
    noise_ratio: Array  # the section's noise variance over the usual


class _Visit(NamedTuple):
    """All that does not depend on the section's pace."""

    wear: Array
    is_new: Array  # it shows only that the wear is under `wear`
    is_waiting: Array  # for the onset, until this visit
    is_carried: Array  # a copy of the last reading, which says nothing new
    is_fresh: Array  # nothing is known of the wear before it
    hazard: Array  # of the usual road's onset, summed over the gap
    gap: Array  # years of growth
    worn: Array  # by the usual road, in that gap
    rate: Array
    lost: Array  # the share of an excess that passes in the gap
    noise: Array  # variance
    rounding: Array
    leap: Array  # chance
    gain: Array  # the weight of this reading in the `noise_ratio`


class Drift(Process):
    name = "drift"
    priors = _PRIORS
    shares_survey_shifts = True
    has_onset = False

    def suits(self, visits: Visits, measure: Measure) -> bool:
        return measure.repeats < _MOSTLY_REPEATS and not ONSET.suits(visits, measure)

    def follow(self, p: Named, rows: Named, mask: Array) -> tuple[Array, dict[str, Array]]:
        extent, reading = Range.in_rows(rows), rows["reading"]
        is_first, is_new = jnp.arange(len(mask)) == 0, (reading < rows["tolerance"]) & self.has_onset
        is_from_new = (rows["is_from_new"] > 0) & is_first & self.has_onset
        is_fresh, has_begun = is_first & ~is_from_new, jnp.cumsum(~is_new)
        is_carried = (rows["is_carried"] > 0) & ~is_new
        is_waiting = (has_begun - ~is_new == 0) & ~is_fresh
        wear, slope = extent.wear(jnp, jnp.where(is_new, rows["tolerance"], reading), p["bend"], p["stall"])
        gap, memory = jnp.where(is_from_new, rows["age"], rows["gap"] * ~is_first), 0.5 + jnp.exp(p["memory"])
        effect = process.usual_pace(p, rows) - p["rate"]
        rate, growing = jnp.exp(p["rate"] + effect + p["aged"] * rows["is_aged"]), jnp.where(is_waiting, gap / 2, gap)
        severity = extent.severity(jnp, jnp.concatenate([reading[:1], reading[:-1]]))
        oldest = jnp.maximum(rows["oldest"], _SPEEDS_UP_UNTIL * self.has_onset)
        hazard = waited = jnp.zeros(len(mask))
        if self.has_onset:
            hazard = jnp.exp(p["onset"] + effect + p["onset_aged"] * rows["is_aged"])
            waited = Clock(rows["age"] - gap, oldest, process.speeding(jnp, p["onset_speeding"])).worth(jnp, gap)
        visits = _Visit(
            wear=wear,
            is_new=is_new,
            is_waiting=is_waiting,
            is_carried=is_carried,
            is_fresh=is_fresh,
            hazard=hazard * (waited + 1e-3),
            gap=growing,
            worn=rate * Clock(rows["age"] - growing, oldest, process.speeding(jnp, p["speeding"])).worth(jnp, growing),
            rate=rate,
            lost=-jnp.expm1(-growing / memory),
            noise=jnp.exp(2 * (p["noise"] + process.noise_effect(p, rows) + p["noise_slope"] * severity)),
            rounding=(rows["resolution"] ** 2 / 12 + _LEAST_NOISE**2) * slope**2 * ~is_new,
            leap=-jnp.expm1(-jnp.exp(p["leap"]) * growing),
            gain=jnp.where(is_first | is_new, 0, 1 / (jnp.exp(p["noise_weight"]) + has_begun)),
        )
        pace, noisiness = jnp.exp(p["pace"]), jnp.exp(2 * p["noise_pace"] * p["pace"])
        walk, excess = jnp.exp(2 * p["walk"]), jnp.exp(2 * p["excess"]) * pace**2
        leap_size, wrong = jnp.exp(p["leap_size"]), jax.nn.sigmoid(p["misreading"])

        proneness = jnp.exp(p["onset_pace"] * p["pace"]) if self.has_onset else 0.0
        zero = 0 * pace

        def step(state: _FilterState, visit: _Visit) -> tuple[_FilterState, tuple[Array, _FilterState]]:
            noise, stationary = visit.noise * noisiness * state.noise_ratio, excess * visit.rate**2
            ahead = _advance(state, visit, pace, walk * noise, stationary, memory)
            leap_scale = leap_size * jnp.sqrt(visit.noise * noisiness)
            leap = p["leap_mean"] * leap_scale, leap_scale**2
            density, after = _observe(ahead, visit, noise + visit.rounding, leap, wrong, self.has_onset)
            after = _choose(visit.is_carried, ahead, after)
            is_reset, start, variance = visit.is_fresh, visit.wear, noise + visit.rounding
            if self.has_onset:
                stays = jnp.where(visit.is_waiting, jnp.exp(-visit.hazard * proneness), 0)
                density = stays * visit.is_new + (1 - stays) * density
                waits = visit.is_new & (visit.is_waiting | visit.is_fresh)
                is_reset, start = is_reset | waits, jnp.where(waits, onset.wear, start)
                variance = jnp.where(waits, onset.wear_variance, variance)
            reset = _FilterState(start, zero, variance, zero, stationary, state.noise_ratio)
            after = _choose(is_reset, reset, after)
            return after, (density, after)

        # Just after an onset.
        size = jnp.exp(p["onset_size"]) * pace if self.has_onset else zero
        threshold = extent.wear(jnp, rows["tolerance"], p["bend"], p["stall"])[0][0]
        onset = _FilterState(threshold + size, zero, size**2, zero, excess * rate[0] ** 2, 1 + zero)
        density, states = lax.scan(step, onset, visits)[1]
        terms = jnp.log(density) + jnp.where(is_new, 0, jnp.log(slope))
        noise = visits.noise * noisiness
        # A forecast takes leaps for part of the rate.
        rate = pace * rate + jnp.exp(p["leap"]) * jnp.maximum(p["leap_mean"], 0) * leap_size * jnp.sqrt(noise)
        known = {
            "wear": states.wear,
            "rate": rate,
            "excess": states.excess,
            "wear*wear": states.wear**2 + states.wear_variance,
            "wear*rate": states.wear * rate,
            "wear*excess": states.wear * states.excess + states.covariance,
            "rate*rate": rate**2,
            "rate*excess": rate * states.excess,
            "excess*excess": states.excess**2 + states.excess_variance,
            "noise": noise * states.noise_ratio + visits.rounding + rows["survey_noise"] * slope**2,
            "walk": walk * noise * states.noise_ratio + rows["survey_walk"] * slope**2,
            "leap": leap_size**2 * noise,
            "age": rows["age"],
            "oldest": oldest,
        }
        if self.has_onset:
            known |= {"hazard": hazard * proneness, "hazard*hazard": (hazard * proneness) ** 2}
            known["is_waiting"] = (has_begun == 0) * 1.0
        return jnp.where(is_fresh | is_carried, 0, terms), known

    def quantiles(
        self, shared: Values, known: Values, measure: Measure, years: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        return self._grown(shared, known, measure, known["age"], years, scores[:, None])

    def level(self, shared: Values, known: Values, measure: Measure) -> np.ndarray:
        """Each reading less its noise, in the measure's units."""
        return measure.best + measure.step * reading_of(
            known["wear"], self.extent(measure), shared["bend"], shared["stall"]
        )

    def _grown(
        self, shared: Values, known: Values, measure: Measure, age: np.ndarray, years: np.ndarray, z: np.ndarray
    ) -> np.ndarray:
        """The wear that is to come is taken as lognormal, and its spread adds to the present's in squares."""

        def covariance(first: str, second: str) -> np.ndarray:
            return known[f"{first}*{second}"] - known[first] * known[second]

        memory = 0.5 + np.exp(shared["memory"])
        worn = Clock(age, known["oldest"], process.speeding(np, shared["speeding"])).worth(np, years)
        lost = -np.expm1(-years / memory)
        reach, leaps = memory * lost, np.exp(shared["leap"]) * years
        steady = known["rate"] * worn
        mean = np.maximum(steady + known["excess"] * reach, 0.2 * steady) + 1e-12
        variance = (
            worn * (worn * covariance("rate", "rate") + 2 * covariance("wear", "rate"))
            + reach * (reach * covariance("excess", "excess") + 2 * covariance("wear", "excess"))
            + 2 * worn * reach * covariance("rate", "excess")
            + np.exp(2 * shared["excess"]) * known["rate*rate"] * memory * (2 * (years - reach) - reach * lost)
        ).clip(min=0) + leaps * shared["leap_mean"] ** 2 * known["leap"]
        log_variance = np.log1p(variance / mean**2)
        median = mean * np.exp(-log_variance / 2)
        growth = median * np.expm1(np.sqrt(log_variance + known["doubt"] ** 2) * z)
        now = covariance("wear", "wear").clip(min=0) + known["noise"]
        yearly = known["walk"] + np.exp(shared["leap"]) * known["leap"]
        scatter = now + yearly * np.where(z > 0, years, np.minimum(years, _SETTLED))
        # The median of a skewed growth plus an even scatter lies towards the mean.
        even = now + yearly * years
        centre = known["wear"] + median + (mean - median) * even / (even + variance) / 2
        wear = centre + np.sign(z) * np.sqrt(scatter * (z * (1 + z**2 / 30)) ** 2 + growth**2)
        return reading_of(wear, self.extent(measure), shared["bend"], shared["stall"])


class Onset(Drift):
    name = "onset, then growth"
    priors = _PRIORS | {
        "bend": (0.3, 0.3),
        "noise": (0.0, 0.7),
        "rate": (0.0, 0.8),
        "stall": (-3.0, 1.5),
        "speeding": (0.7, 0.06),  # firm, since fatigue speeds up, and a young network cannot show that
        "onset": (-1.8, 0.8),  # log hazard
        "onset_speeding": (0.35, 0.06),
        "onset_aged": (0.0, 0.5),
        "onset_pace": (0.7, 0.3),  # of the log hazard on the log pace
        "onset_size": (-0.5, 0.8),  # log of the wear that comes at once
    }
    shares_survey_shifts = False
    has_onset = True

    def suits(self, visits: Visits, measure: Measure) -> bool:
        is_new = visits.value < measure.best + measure.tolerance
        return measure.repeats < _MOSTLY_REPEATS and float(np.mean(is_new)) > _MANY_NEW and measure.best == measure.low

    def extent(self, measure: Measure) -> Range[np.ndarray]:
        floor = max(0.03 * (measure.worst - measure.best), measure.tolerance) / measure.step
        return replace(Range.of(measure, floor), has_end=np.ones(()))

    def quantiles(
        self, shared: Values, known: Values, measure: Measure, years: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """A road that is still waiting is the worse, the sooner its onset comes."""
        found, waiting = super().quantiles(shared, known, measure, years, scores), known["is_waiting"] > 0.5
        known, years = {name: values[waiting] for name, values in known.items()}, years[waiting]
        clock = Clock(known["age"], known["oldest"], process.speeding(np, shared["onset_speeding"]))
        (hazard, dispersion), level = process.as_gamma(known, "hazard"), ndtr(scores)[:, None]
        stays = (1 + dispersion * hazard * clock.worth(np, years)) ** (-1 / dispersion)
        waited = np.expm1(np.minimum(-dispersion * np.log(level), 50)) / dispersion / hazard
        delay = np.minimum(process.years_of(clock, waited), years)
        z = _GROWTH_SHARE * ndtri(np.clip((level - stays) / (1 - stays + 1e-12), 1e-4, 1 - 1e-9))
        grown = self._grown(shared, known, measure, clock.age + delay, years - delay, z)
        new = np.minimum(level / stays - 1, 0) * measure.tolerance / measure.step
        found[:, waiting] = np.where(level > stays, np.maximum(grown, 0), new)
        return found


def _choose(condition: Array, first: _FilterState, second: _FilterState) -> _FilterState:
    return _FilterState(*(jnp.where(condition, a, b) for a, b in zip(first, second, strict=True)))


def _advance(
    state: _FilterState, visit: _Visit, pace: Array, walk: Array, stationary: Array, memory: Array
) -> _FilterState:
    """The filter's prediction step, over the gap before a visit. `stationary` is the variance of the excess."""
    reach, kept = memory * visit.lost, 1 - visit.lost
    wander = walk * visit.gap + stationary * memory * (2 * (visit.gap - reach) - reach * visit.lost)
    return state._replace(
        wear=state.wear + pace * visit.worn + reach * state.excess,
        excess=kept * state.excess,
        wear_variance=state.wear_variance + reach * (2 * state.covariance + reach * state.excess_variance) + wander,
        covariance=kept * (state.covariance + reach * state.excess_variance) + stationary * reach * visit.lost,
        excess_variance=kept**2 * state.excess_variance + stationary * visit.lost * (1 + kept),
    )


def _observe(
    state: _FilterState, visit: _Visit, noise: Array, leap: tuple[Array, Array], wrong: Array, has_onset: bool
) -> tuple[Array, _FilterState]:
    """The filter's update step: the reading's density, and the state after it.

    A reading is ordinary, follows a leap, or is wrong. The state is the normal with the moments of that mixture.
    """
    innovation, variance = visit.wear - state.wear, state.wear_variance + noise
    precision, (leap_mean, leap_variance) = 1 / variance, leap
    root, leap_precision = jnp.sqrt(precision), 1 / (variance + leap_variance)
    normal_density = jnp.exp(-(innovation**2) * precision / 2) / np.sqrt(2 * np.pi)
    ordinary = (1 - visit.leap) * normal_density * root
    shown = jnp.ones(())  # the share of its variance that the reading takes away
    student = 1 / (1 + (innovation - leap_mean) ** 2 * leap_precision / 4)
    leapt = visit.leap * 3 / 8 * student**2 * jnp.sqrt(student * leap_precision)
    misread = 2 * root / (np.pi * (4 + innovation**2 * precision))  # Cauchy's law, twice as wide
    moved = innovation - (innovation - leap_mean) * noise * leap_precision  # by a leap
    if has_onset:
        under = lax.erfc(-innovation * root / np.sqrt(2)) / 2 + 1e-30
        hazard = normal_density / under
        ordinary = jnp.where(visit.is_new, (1 - visit.leap) * under, ordinary)
        leapt, misread = jnp.where(visit.is_new, 0, leapt), jnp.where(visit.is_new, 0.5, misread)
        shown = jnp.where(visit.is_new, hazard * (hazard + innovation * root), 1)
        innovation = jnp.where(visit.is_new, -hazard / root, innovation)
    density = (1 - wrong) * (ordinary + leapt) + wrong * misread
    ordinary, leapt = ((1 - wrong) / density * part for part in (ordinary, leapt))
    gain, excess_gain = state.wear_variance * precision, state.covariance * precision
    move, excess_move = ordinary * gain * innovation + leapt * moved, ordinary * excess_gain * innovation
    left = 1 - ordinary * shown * gain - leapt
    surprise = ordinary * innovation**2 * precision + (1 - ordinary) * _OUTLIER_SURPRISE
    return density, _FilterState(
        wear=state.wear + move,
        excess=state.excess + excess_move,
        wear_variance=state.wear_variance * left
        + leapt * (noise + moved**2)
        + ordinary * (gain * innovation) ** 2
        - move**2,
        covariance=state.covariance * left + excess_move * (gain * innovation - move),
        excess_variance=state.excess_variance
        - ordinary * shown * excess_gain * state.covariance
        + excess_move * (excess_gain * innovation - excess_move),
        noise_ratio=state.noise_ratio * (1 + visit.gain * (surprise - 1)),
    )


DRIFT, ONSET = Drift(), Onset()
