"""Turn the filter's beliefs into forecasts that would have held on this network.

Real roads are skewed, and speed up or level off, in ways that a filter fitted one visit ahead does not see. So each
number of the forecast's `Shape` starts at the filter's own, and is moved by a linear function of what was known at the
origin. The weights minimise the pinball loss over the pairs of visits in a history, under a normal prior.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.special import ndtri

from jbayes.pavement.fans import Shape
from jbayes.pavement.filtering import Belief
from jbayes.pavement.histories import Visits
from jbayes.pavement.measure import Measure
from jbayes.pavement.positions import spaced
from jbayes.pavement.search import most_probable, over_chunks

_LEVELS = np.array([0.02, 0.05, 0.25, 0.5, 0.75, 0.95, 0.98])
_LEVEL_WEIGHTS = np.array([0.3, 1.5, 1.5, 1.5, 1.5, 1.5, 0.3])
_CHUNK, _MOST_PAIRS = 2**11, 2**16
_LONGEST, _MOST_LAGS = 12.0, 24  # years, and visits, between the two of a pair
_CENTRE = Shape(*[0.0] * 11)._replace(rate=-0.15, drift_down=-0.7)  # rates are skewed, so the median is under the mean
_CONSTANT_SD = Shape(0.2, 0.3, 0.1, 0.3, 0.3, 0.3, 0.5, 0.3, 0.3, 0.3, 0.5)
_FEATURE_SD = Shape(0.03, 0.07, 0.015, 0.15, 0.15, 0.15, 0.15, 0.15, 0.15, 0.15, 0.15)
_WIDTHS = (1, 16, 2.5, 2.5, 2.5)  # of the first features' priors: a road with no cracks yet is a case of its own
_YEAR_SD = 0.2
_SENSITIVITY = Shape(1, 0.7, 0.1, 0.15, 0.05, 0.15, 0.05, 0.2, 0.05, 0.05, 0.05)


class Origins(NamedTuple):
    """What is known at each visit, in the filter's units."""

    features: np.ndarray  # a row a feature, each of order one
    base: np.ndarray  # the level, the rate and the three spreads of `Shape`

    @classmethod
    def of(cls, visits: Visits, belief: Belief, walk: float, effect: np.ndarray, measure: Measure) -> "Origins":
        """`walk` is the random walk's sd over the noise's. `effect` is that of family and covariates on the rate."""
        level, usual, first, head = belief.level, belief.usual_rate, visits.first, visits.head
        noise, drift = np.sqrt(belief.noise_variance), np.sqrt(belief.rate_variance)
        rate = usual / 3 * (np.logaddexp(3 * belief.rate / usual, 0) + 0.1)  # an untreated road does not improve
        severity, span = measure.severity(measure.best + measure.step * level), visits.time - visits.time[head]
        value = (visits.value - measure.best) / measure.step
        season = 2 * np.pi * (visits.time % 1)
        joined_late = visits.time[head] > np.quantile(visits.time, 0.02) + 0.9  # so probably new or just repaired
        features = [
            np.ones(len(level)),
            value <= 0,
            severity,
            severity**2 - 0.3,
            np.abs(severity) - 0.5,
            np.log(rate / usual),
            np.log(noise / belief.usual_noise),
            np.log(drift / rate),
            np.clip((value - level) / noise, 0, 5),
            np.clip((value - level) / noise, -5, 0),
            ~first * np.tanh(np.diff(value, prepend=0) / noise / 3),
            ~first * np.clip((level - level[head]) / (usual * (span + 2)) - 0.6, -2, 3),
            first,
            joined_late * np.exp(-span / 4),
            np.nan_to_num(np.exp((visits.start - visits.time) / 3)),
            effect,
            *(x - x.mean() for x in (np.sin(season) / 2, np.cos(season) / 2)),  # frost heaves a road, and heat curls it
        ]
        now = np.sqrt(belief.noise_variance + belief.level_variance)
        return cls(np.clip(np.array(features, float), -5, 5), np.array([level, rate, now, walk * noise, drift]))

    def take(self, chosen: np.ndarray) -> "Origins":
        return Origins(self.features[:, chosen], self.base[:, chosen])

    def shape(self, weights: Any, xp: Any = np) -> Shape:
        (level, rate, now, walk, drift), w = self.base, Shape(*(weights @ self.features))
        spreads = {
            f"{name}_{side}": base * xp.exp(getattr(w, f"{name}_{side}"))
            for name, base in (("now", now), ("walk", walk), ("drift", drift))
            for side in ("up", "down")
        }
        return Shape(
            level=level + now * w.level,
            rate=rate * xp.exp(w.rate),
            exponent=1 + 0.4 * xp.tanh(w.exponent),
            tail_up=xp.logaddexp(2 * w.tail_up - 1, 0) - 0.05,
            tail_down=xp.logaddexp(2 * w.tail_down - 1, 0) - 0.05,
            **spreads,
        )


def pairs(visits: Visits) -> tuple[np.ndarray, np.ndarray]:
    """Earlier and later visits of one history; a sample of them, in a large network."""
    history, time, found = visits.history, visits.time, []
    for lag in range(1, _MOST_LAGS + 1):
        earlier = np.flatnonzero((history[lag:] == history[:-lag]) & (time[lag:] - time[:-lag] <= _LONGEST))
        found.append(np.stack([earlier, earlier + lag]))
    both = np.concatenate(found, axis=1)
    earlier, later = both[:, spaced(np.arange(both.shape[1])) * both.shape[1] < _MOST_PAIRS]
    return earlier, later


def calibrate(origins: Origins, visits: Visits, measure: Measure) -> tuple[np.ndarray, bool]:
    """The weights, and whether the search converged."""
    widths = np.pad(_WIDTHS, (0, len(origins.features) - len(_WIDTHS)), constant_values=1)
    centre, sd = np.outer(_CENTRE, np.eye(len(widths))[0]), np.outer(_FEATURE_SD, widths)
    sd[:, 0] = _CONSTANT_SD
    earlier, later = pairs(visits)
    if not len(earlier):
        return centre, True
    years, known = visits.time[later] - visits.time[earlier], origins.take(earlier)
    level, _, now, walk, drift = known.base
    unit = np.sqrt(now**2 + walk**2 * years + (drift * years) ** 2)
    # A history's pairs share their readings, so they count for less than their number. The discount is the same for
    # all: one by history would favour the short ones, which ended because they were fast.
    weight = np.sqrt(unit / unit.mean() * len(np.unique(visits.history[earlier])) / len(earlier))
    target, low, high = ((x - measure.best) / measure.step for x in (visits.value[later], measure.low, measure.high))
    target = np.clip(target, level - 100 * unit, level + 100 * unit)
    # Each year has an offset as origin and as target, or a feature that goes with the calendar would take its luck.
    calendar, year = np.unique(np.floor(visits.time), return_inverse=True)
    member = sparse.eye_array(len(calendar), format="csr")
    offsets = sparse.diags_array(now) @ sparse.hstack([member[year[earlier]], member[year[later]]], format="csr")

    index = np.resize(np.arange(len(years)), (-(-len(years) // _CHUNK), _CHUNK))
    padded = np.pad(weight, (0, index.size - len(years))).reshape(index.shape)
    chunks = [(known.take(k), years[k], target[k], unit[k], w, (low, high)) for k, w in zip(index, padded, strict=True)]

    def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offset = numbers[: centre.size].reshape(centre.shape), (offsets @ numbers[centre.size :])[index]
        arguments = [(weights, own, *chunk) for own, chunk in zip(offset, chunks, strict=True)]
        values, (by_weights, by_offset) = over_chunks(_pinball, arguments)
        return values.sum(), np.r_[by_weights.sum(0).ravel(), offsets.T @ by_offset.ravel()[: len(years)]]

    numbers, converged = most_probable(
        loss,
        np.r_[centre.ravel(), np.zeros(2 * len(calendar))],
        np.r_[sd.ravel(), np.full(2 * len(calendar), _YEAR_SD)],
        np.r_[np.outer(_SENSITIVITY, known.features**2 @ weight).ravel(), (offsets * offsets).T @ (weight / unit**2)],
    )
    return numbers[: centre.size].reshape(centre.shape), converged


@jax.jit
@partial(jax.value_and_grad, argnums=(0, 1))
def _pinball(
    weights: Any, offset: Any, origins: Origins, years: Any, target: Any, unit: Any, weight: Any, bounds: Any
) -> Any:
    forecast = offset + origins.shape(weights, jnp).quantiles(years, ndtri(_LEVELS), jnp)
    miss = (target - jnp.clip(forecast, *bounds)) / unit
    rounded = jnp.sqrt(miss**2 + 0.03**2)  # L-BFGS needs a smooth loss
    return jnp.sum(_LEVEL_WEIGHTS[:, None] * weight * ((_LEVELS[:, None] - 0.5) * miss + rounded / 2))
