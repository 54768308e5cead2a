"""What a history's readings say of its level and rate, visit by visit: a robust Kalman filter, as a pure JAX function.

    reading = level + noise, or now and then a misreading
    d level = (pace·usual rate + excess)·dt + a random walk, and now and then a leap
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

    noise: Any  # log sd of a reading
    walk: Any  # log sd of a year's random walk, relative to the noise
    rate: Any  # log of the usual yearly worsening
    excess: Any  # log sd of the excess rate, relative to the section's usual rate
    memory: Any  # log years for which an excess lasts
    noise_spread: Any  # log sd among sections of the log noise
    pace_spread: Any  # and of the log pace
    noisy_pace: Any  # how log pace follows log noise
    noise_slope: Any  # of log noise on severity
    noise_bend: Any  # and on its square
    rate_slope: Any
    rate_bend: Any
    misreading: Any  # logit of its chance
    misreading_size: Any  # log scale of its Cauchy law, relative to an ordinary surprise
    confirmed: Any  # logit of the chance that what looked like a misreading was a lasting change
    leap: Any  # log chance in a year of a sudden change of level
    leap_size: Any  # log of its sd
    leap_mean: Any  # in its sds
    leap_slope: Any  # of its log sd on severity


# The mean and sd of each one's normal prior, which matters only in a small network.
PRIOR = Dynamics(
    noise=(-0.7, 0.7),
    walk=(-0.7, 0.5),
    rate=(-1.0, 0.8),
    excess=(-0.7, 0.5),
    memory=(2.0, 0.5),
    noise_spread=(-0.7, 0.3),
    pace_spread=(-0.7, 0.3),
    noisy_pace=(0.5, 0.3),
    noise_slope=(0.6, 0.3),
    noise_bend=(0.0, 0.15),
    rate_slope=(0.5, 0.3),
    rate_bend=(0.0, 0.15),
    misreading=(-3.5, 0.7),
    misreading_size=(0.5, 0.3),
    confirmed=(0.5, 0.7),
    leap=(-3.0, 0.7),
    leap_size=(1.0, 0.3),
    leap_mean=(0.3, 0.3),
    leap_slope=(0.3, 0.3),
)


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


class _Cells(NamedTuple):
    """The state in each cell of the grid. ll, le and ee are the covariance of level and excess."""

    weight: Any
    level: Any
    excess: Any
    ll: Any
    le: Any
    ee: Any
    doubt: Any  # the chance that the last reading was wrong


def run(d: Dynamics, lanes: Lanes, terms: Array) -> tuple[Array, Belief]:
    """The log density of each reading given the earlier ones, and the belief after it.

    `terms` are the measure's severity terms and then the least variance of a reading.
    """
    floor, span, unit, rounding = terms
    log_noise = jnp.exp(d.noise_spread) * _NOISE_NODES
    scatter, pace = jnp.exp(2 * log_noise), jnp.exp(jnp.exp(d.pace_spread) * _PACE_NODES + d.noisy_pace * log_noise)
    walk, excess_ratio, memory = jnp.exp(2 * d.walk), jnp.exp(2 * d.excess), 0.5 + jnp.exp(d.memory)
    size = 1 + jnp.exp(2 * d.misreading_size)  # a narrower law would fit ties without limit
    wrong, confirmed, leap_rate = jax.nn.sigmoid(d.misreading), jax.nn.sigmoid(d.confirmed), jnp.exp(d.leap)

    def step(state: tuple[Array, Array], visit: Lanes) -> tuple[tuple[Array, Array], tuple[Array, Belief]]:
        before, (previous, centre), y = _Cells(*state[0]), state[1], visit.value
        severity = jnp.log((jnp.clip(jnp.where(visit.first, y, centre), 0, span) + floor) / unit)
        usual_noise = jnp.exp(d.noise + visit.noise_effect + severity * (d.noise_slope + d.noise_bend * severity))
        usual_rate = jnp.exp(d.rate + visit.rate_effect + severity * (d.rate_slope + d.rate_bend * severity))
        own_noise, rate = usual_noise**2 * scatter, usual_rate * pace
        noise, stationary = own_noise + rounding, excess_ratio * rate**2
        ahead, wander = _advance(before, visit.gap, rate, walk * own_noise, stationary, memory)

        # The reading is ordinary, or follows a leap, or confirms the previous one that was doubted, or is wrong.
        miss, variance = y - ahead.level, ahead.ll + noise
        leap_sd = jnp.exp(d.leap_size + d.leap_slope * severity + visit.noise_effect)
        leap, jump = -jnp.expm1(-leap_rate * jnp.sqrt(visit.gap)), confirmed * before.doubt
        restarts = [
            ((1 - wrong) * (1 - jump) * leap, miss - d.leap_mean * leap_sd, variance + leap_sd**2),
            ((1 - wrong) * jump, miss - previous + before.level, 2 * noise + wander + 0.1 * (previous - centre) ** 2),
        ]
        ordinary = (1 - wrong) * (1 - jump) * (1 - leap) * _normal(miss, variance)
        misread = wrong * jnp.sqrt(size * variance) / (np.pi * (size * variance + miss**2))
        after = _observe(ahead, miss, noise, ordinary, misread, restarts)

        fresh = _Cells(_CELL_WEIGHTS, y, 0.0, noise, 0.0, stationary, wrong)
        now = _Cells(*(jnp.where(visit.first, a, b) for a, b in zip(fresh, after, strict=True)))
        evidence = now.weight.sum(0)
        now = now._replace(weight=now.weight / evidence)

        def mean(x: Array) -> Array:
            return (now.weight * x).sum(0)

        centre, slope = mean(now.level), mean(rate + now.excess)
        level_variance = mean(now.ll + (now.level - centre) ** 2)
        rate_variance = mean(now.ee + (rate + now.excess - slope) ** 2)
        belief = Belief(centre, level_variance, slope, rate_variance, mean(noise), usual_rate, usual_noise)
        return (jnp.stack(now), jnp.stack([y, centre])), (jnp.log(evidence), belief)

    width = lanes.value.shape[1]
    start = jnp.full((len(_Cells._fields), len(_CELL_WEIGHTS), width), 0.5), jnp.zeros((2, width))
    return lax.scan(step, start, lanes)[1]


def _advance(x: _Cells, gap: Array, rate: Array, walk: Array, stationary: Array, memory: Array) -> tuple[_Cells, Array]:
    """The state so many years on, and the variance that the level gains that is new."""
    lost = -jnp.expm1(-gap / memory)
    reach, kept = memory * lost, 1 - lost
    wander = walk * gap + stationary * memory * (2 * (gap - reach) - reach * lost)
    ahead = x._replace(
        level=x.level + rate * gap + reach * x.excess,
        excess=kept * x.excess,
        ll=x.ll + reach * (2 * x.le + reach * x.ee) + wander,
        le=kept * (x.le + reach * x.ee) + stationary * reach * lost,
        ee=kept**2 * x.ee + stationary * lost * (1 + kept),
    )
    return ahead, wander


def _observe(x: _Cells, miss: Array, noise: Array, ordinary: Array, misread: Array, restarts: list[Any]) -> _Cells:
    """One normal state with the moments of the mixture over what the reading may be.

    `ordinary` and `misread` are chances times densities. A restart puts the level near the reading and leaves the
    excess alone; each is its chance, and the reading's miss and variance under it.
    """
    densities = [chance * _normal(error, variance) for chance, error, variance in restarts]
    total = ordinary + misread + sum(densities)
    ordinary, shares = ordinary / total, [density / total for density in densities]
    gain, excess_gain = x.ll / (x.ll + noise), x.le / (x.ll + noise)
    moves = [(ordinary, gain * miss)]
    moves += [(share, miss - error * noise / var) for share, (_, error, var) in zip(shares, restarts, strict=True)]
    move, turn = sum(share * size for share, size in moves), ordinary * excess_gain * miss
    left = 1 - ordinary * gain - sum(shares)
    return _Cells(
        weight=x.weight * total,
        level=x.level + move,
        excess=x.excess + turn,
        ll=x.ll * left + sum(shares) * noise + sum(share * size**2 for share, size in moves) - move**2,
        le=x.le * left + turn * (gain * miss - move),
        ee=x.ee - ordinary * excess_gain * x.le + turn * (excess_gain * miss - turn),
        doubt=misread / total,
    )


def _normal(miss: Array, variance: Array) -> Array:
    return jnp.exp(-0.5 * miss**2 / variance) * lax.rsqrt(2 * np.pi * variance)
