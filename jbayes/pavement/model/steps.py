"""Stay, then step: a semi-Markov process for grades and indices that mostly repeat.

A road holds its reading for a time whose hazard is rate·pace·(time held)^speeding, and then worsens by a lognormal
step. Both depend on the level. Now and then a reading is a little better than the last, which is taken for noise.
"""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import expit, ndtr, ndtri

from jbayes.pavement.data.histories import Visits
from jbayes.pavement.data.measure import Measure
from jbayes.pavement.model import process
from jbayes.pavement.model.process import LEVELS, Clock, Named, Process, Values
from jbayes.pavement.model.wear import Numbers, Range

_SOME_REPEATS = 0.25  # of the readings
_NOISY_VISITS = 3  # whose small gains a forecast allows for
_STRAY = 1e-6  # the chance of a step of any size at all


class Steps(Process):
    name = "stay, then step"
    priors = {  # noqa: RUF012
        "rate": (-2.0, 1.0),  # log hazard
        "pace_spread": (-0.9, 0.1),
        "speeding": (0.0, 0.3),  # with the time held
        "aged": (0.0, 0.3),  # the effect on the log pace of knowing that time
        "rate_slope": (0.0, 0.4),  # of the log hazard on the severity
        "rate_bend": (0.0, 0.2),  # and on its square
        "size": (0.0, 0.2),  # log of the median step, over the geometric mean of the changes for the worse
        "size_slope": (0.0, 0.3),
        "size_bend": (0.0, 0.2),
        "size_spread": (-0.7, 0.7),  # log sd of the log step
        "level_rate": (0.0, np.full(LEVELS, 0.25)),  # how each level departs from those curves, and from that sd
        "level_size": (0.0, np.full(LEVELS, 0.25)),
        "level_spread": (0.0, np.full(LEVELS, 0.3)),
        "gain": (-3.5, 1.5),  # logit of the chance of a better reading
        "gain_size": (0.0, 1.0),
        "gain_spread": (-0.7, 0.7),
    }

    def suits(self, visits: Visits, measure: Measure) -> bool:
        return measure.repeats >= _SOME_REPEATS

    def follow(self, p: Named, rows: Named, mask: Array) -> tuple[Array, dict[str, Array]]:
        extent, reading, tolerance = Range.in_rows(rows), rows["reading"], rows["tolerance"]
        severity = extent.severity(jnp, reading)
        log_rate = process.usual_pace(p, rows) + p["aged"] * rows["is_timed"]
        log_rate += severity * (p["rate_slope"] + p["rate_bend"] * severity)
        level = rows["level"].astype(int)
        log_rate, spread = log_rate + p["level_rate"][level], jnp.exp(p["size_spread"] + p["level_spread"][level])
        typical = jnp.log(rows["typical_step"])
        size = typical + p["size"] + p["level_size"][level] + process.noise_effect(p, rows)
        size += severity * (p["size_slope"] + p["size_bend"] * severity)
        gain_size = typical + p["gain_size"]

        def before(column: Array) -> Array:
            return jnp.concatenate([column[:1], column[:-1]])

        change, gap = reading - before(reading), rows["gap"] + 1e-6
        worn = Clock(before(rows["held"]), before(rows["longest"]), process.speeding(jnp, p["speeding"])).worth(
            jnp, gap
        )
        usual = jnp.exp(before(log_rate)) * worn
        # Counts between two visits are small, so the usual road's will do for the size of their sum.
        worse = _mass(change, tolerance, *_total(jnp, usual, before(size), before(spread)))
        better = _mass(change, tolerance, gain_size, jnp.exp(p["gain_spread"]))
        # Bounded, or the few sections that creep down every year would pass for ones that take large steps as often.
        pace = jnp.exp(jnp.tanh(p["pace"]))
        steps, gains = usual * pace, jax.nn.sigmoid(p["gain"])
        stayed = jnp.where(change < -tolerance, jnp.log(gains) + better, jnp.log1p(-gains)) - steps
        terms = jnp.where(change > tolerance, jnp.log(-jnp.expm1(-steps)) + worse, stayed)
        is_told = (jnp.arange(len(mask)) > 0) & (before(reading) < rows["limit"] - tolerance)
        rate = jnp.exp(log_rate) * pace
        known = {
            "reading": reading,
            "rate": rate,
            "rate*rate": rate**2,
            "size": size,
            "spread": spread,
            "gain_size": gain_size,
            "held": rows["held"],
            "longest": rows["longest"],
        }
        return jnp.where(is_told, terms, 0), known

    def quantiles(
        self, shared: Values, known: Values, measure: Measure, years: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        tolerance, level = measure.tolerance / measure.step, ndtr(scores)[:, None]
        worn = Clock(known["held"], known["longest"], process.speeding(np, shared["speeding"])).worth(np, years)
        rate, dispersion = process.as_gamma(known, "rate")
        log_stay = -np.log1p(dispersion * np.maximum(rate * worn, 1e-9)) / dispersion
        centre, spread = _total(np, -log_stay, known["size"], known["spread"])
        stay, gains = np.exp(log_stay), 1 - expit(-shared["gain"]) ** _NOISY_VISITS
        among_stays, among_steps = level / stay, (level - stay) / -np.expm1(log_stay)

        def lognormal(share: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
            return np.maximum(np.exp(centre + spread * ndtri(np.clip(share, 1e-9, 1 - 1e-9))), 1.01 * tolerance)

        worse = lognormal(among_steps, centre, spread)
        better = lognormal(1 - among_stays / gains, known["gain_size"], np.exp(shared["gain_spread"]))
        # A repeat is spread over its grade, so that chances are smooth in the scores. Rounding takes that away.
        same = np.minimum(2 * (among_stays - gains) / (1 - gains) - 1, 1)
        same = tolerance * (same if measure.grade else np.minimum(same + 0.5, 0) * 2)
        return known["reading"] + np.select([among_stays < gains, among_stays < 1], [-better, same], worse)


def _total(xp: ModuleType, count: Numbers, size: Numbers, spread: Numbers) -> tuple[Numbers, Numbers]:
    """The log median and log sd of the lognormal with the moments of a Poisson sum of steps, given that it has one."""
    some = -xp.expm1(-count)
    mean, square = count / some, count * (1 + count) / some
    log_variance = xp.log(xp.expm1(spread**2) / mean + square / mean**2)
    return size + xp.log(mean) + (spread**2 - log_variance) / 2, xp.sqrt(log_variance)


def _mass(change: Array, tolerance: Array, centre: Array, spread: Array) -> Array:
    """The log chance of a change of this size, to within the tolerance."""

    def over(size: Array) -> Array:
        return lax.erfc((jnp.log(size) - centre) / spread / np.sqrt(2)) / 2

    size = jnp.maximum(jnp.abs(change), 2 * tolerance)
    return jnp.log(over(size - tolerance) - over(size + tolerance) + _STRAY)


STEPS = Steps()
