"""What a history's readings say of its level and rate, visit by visit: a robust Kalman filter, as a pure JAX function.

    reading = level + noise, or now and then a misreading
    d level = (pace·usual rate + excess)·dt + a random walk
    excess is an Ornstein–Uhlenbeck process, so a road that has been fast or slow drifts back towards the usual

A section's own pace and noise scale are lognormal, on a Gauss–Hermite grid. The usual rate and the noise depend on the
level. All is in units of the measure's usual change, counted from its best value.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_NODES, _WEIGHTS = np.array([-np.sqrt(3), 0, np.sqrt(3)]), np.array([1, 4, 1]) / 6
_NOISE_NODES, _PACE_NODES = np.repeat(_NODES, 3)[:, None], np.tile(_NODES, 3)[:, None]
_CELL_WEIGHTS = np.outer(_WEIGHTS, _WEIGHTS).reshape(-1, 1)


class Dynamics(NamedTuple):
    """The numbers that a network shares, each on an unbounded scale."""

    noise: float  # log sd of a reading
    walk: float  # log sd of a year's random walk, relative to the noise
    rate: float  # log of the usual yearly worsening
    excess: float  # log sd of the excess rate, relative to the section's usual rate
    memory: float  # log years for which an excess lasts
    noise_spread: float  # log sd among sections of the log noise
    pace_spread: float  # and of the log pace
    noisy_pace: float  # how log pace follows log noise
    noise_slope: float  # of log noise on severity
    noise_bend: float
    rate_slope: float
    rate_bend: float
    misreading: float  # logit of its chance
    misreading_size: float  # log scale of its Cauchy law, relative to an ordinary surprise
    jump: float  # logit of the chance that what looked like a misreading was a lasting change


class Lanes(NamedTuple):
    """Histories end to end down the first axis, and side by side along the second."""

    value: Array
    gap: Array  # years since the previous visit
    first: Array
    rate_effect: Array  # of family and covariates, on the log scale
    noise_effect: Array


class Belief(NamedTuple):
    """The posterior after a visit."""

    level: Any
    level_variance: Any
    rate: Any
    rate_variance: Any
    noise_variance: Any
    usual_rate: Any  # before this history's readings
    usual_noise: Any
    doubt: Any  # the chance that this reading was wrong


def run(dynamics: Dynamics, lanes: Lanes, terms: Array) -> tuple[Array, Belief]:
    """The log density of each reading given the earlier ones, and the belief after it.

    `terms` are the measure's severity terms and then the least variance of a reading.
    """
    d, (floor, span, unit, rounding) = dynamics, terms
    log_noise = jnp.exp(d.noise_spread) * _NOISE_NODES
    scatter, pace = jnp.exp(2 * log_noise), jnp.exp(jnp.exp(d.pace_spread) * _PACE_NODES + d.noisy_pace * log_noise)
    walk, excess_ratio, memory, size = (jnp.exp(x) for x in (2 * d.walk, 2 * d.excess, d.memory, 2 * d.misreading_size))
    wrong, lasting = jax.nn.sigmoid(d.misreading), jax.nn.sigmoid(d.jump)

    def step(state: tuple[Array, Array], visit: Lanes) -> tuple[tuple[Array, Array], tuple[Array, Belief]]:
        (weight, level, excess, ll, le, ee, doubt), (previous, centre) = state
        y, gap, first = visit.value, visit.gap, visit.first
        severity = jnp.log((jnp.clip(jnp.where(first, y, centre), 0, span) + floor) / unit)
        usual_noise = jnp.exp(d.noise + visit.noise_effect + severity * (d.noise_slope + d.noise_bend * severity))
        usual_rate = jnp.exp(d.rate + visit.rate_effect + severity * (d.rate_slope + d.rate_bend * severity))
        own_noise, rate = usual_noise**2 * scatter, usual_rate * pace
        noise, stationary = own_noise + rounding, excess_ratio * rate**2

        lost = -jnp.expm1(-gap / memory)
        reach, kept = memory * lost, 1 - lost
        wander = walk * own_noise * gap + stationary * memory * (2 * (gap - reach) - reach * lost)
        advance = rate * gap + reach * excess
        level, excess = level + advance, kept * excess
        ll, le = ll + reach * (2 * le + reach * ee) + wander, kept * (le + reach * ee) + stationary * reach * lost
        ee = kept**2 * ee + stationary * lost * (1 + kept)

        # The reading is ordinary, or wrong, or confirms a jump that the previous one showed.
        miss, variance = y - level, ll + noise
        repeat, repeat_variance = y - previous - advance, 2 * noise + wander + 0.1 * (previous - centre) ** 2
        jump = lasting * doubt
        ordinary = (1 - wrong) * (1 - jump) * _normal(miss, variance)
        confirms = (1 - wrong) * jump * _normal(repeat, repeat_variance)
        misread = wrong * jnp.sqrt(size * variance) / (np.pi * (size * variance + miss**2))
        density = ordinary + confirms + misread
        ordinary, confirms, misread = ordinary / density, confirms / density, misread / density

        gain, excess_gain = ll / variance, le / variance
        moved, jumped = gain * miss, miss - repeat * noise / repeat_variance
        move, turn = ordinary * moved + confirms * jumped, ordinary * excess_gain * miss
        spread = ordinary * moved**2 + confirms * jumped**2 - move**2
        after = (
            weight * density,
            level + move,
            excess + turn,
            ll * (1 - ordinary * gain - confirms) + confirms * noise + spread,
            le * (1 - ordinary * gain - confirms) + turn * (moved - move),
            ee - ordinary * excess_gain * le + turn * (excess_gain * miss - turn),
            misread,
        )
        fresh: Any = (_CELL_WEIGHTS, y, 0.0, noise, 0.0, stationary, wrong)
        weight, level, excess, ll, le, ee, doubt = (jnp.where(first, a, b) for a, b in zip(fresh, after, strict=True))
        evidence = weight.sum(0)
        weight = weight / evidence

        def mean(x: Array) -> Array:
            return (weight * x).sum(0)

        centre, slope = mean(level), mean(rate + excess)
        belief = Belief(
            centre,
            mean(ll + (level - centre) ** 2),
            slope,
            mean(ee + (rate + excess - slope) ** 2),
            mean(noise),
            usual_rate,
            usual_noise,
            mean(doubt),
        )
        state = jnp.stack([weight, level, excess, ll, le, ee, doubt]), jnp.stack([y, centre])
        return state, (jnp.log(evidence), belief)

    width = lanes.value.shape[1]
    start = jnp.full((7, len(_CELL_WEIGHTS), width), 0.5), jnp.zeros((2, width))
    return lax.scan(step, start, lanes)[1]


def _normal(miss: Array, variance: Array) -> Array:
    return jnp.exp(-0.5 * miss**2 / variance) * lax.rsqrt(2 * np.pi * variance)
