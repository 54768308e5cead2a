"""Turn the filter's beliefs into forecasts that would have held on this network.

Real roads are skewed, and speed up or level off, in ways that a filter fitted one visit ahead does not see. So each
number of the forecast's `Shape` starts at the filter's own, and is moved by a linear function of what was known at the
origin. The weights minimise the pinball loss over every pair of visits in a history, under a prior that they are zero.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from jbayes.pavement import fans
from jbayes.pavement.fans import Shape
from jbayes.pavement.filtering import Belief, Dynamics
from jbayes.pavement.histories import Visits
from jbayes.pavement.learning import most_probable, over_chunks, spaced
from jbayes.pavement.measure import Measure

_LEVELS = np.array([0.02, 0.05, 0.25, 0.5, 0.75, 0.95, 0.98])
_LEVEL_WEIGHTS = np.array([1, 2, 1, 1, 1, 2, 1])
_CHUNK, _MOST_PAIRS = 2**11, 2**16
_LONGEST, _MOST_LAGS = 12.0, 24  # years, and visits, between the two of a pair
_CENTRE = Shape(0, 0, 0, 0, 0, 0, 0, 0, 0, -0.7, 0)
_SD = Shape(0.2, 0.3, 0.3, 0.3, 0.3, 0.3, 0.5, 0.3, 0.3, 0.3, 0.5)
_FEATURE_SD = Shape(0.1, 0.15, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1)
_EVIDENCE = 2.0


class Origins(NamedTuple):
    """What is known at each visit, in the filter's units."""

    features: np.ndarray  # a row a feature
    base: np.ndarray  # the level, the rate and the three spreads of `Shape`

    @classmethod
    def of(cls, visits: Visits, belief: Belief, dynamics: Dynamics, effect: np.ndarray, measure: Measure) -> "Origins":
        b = belief
        noise, soft = np.sqrt(b.noise_variance), b.usual_rate / 3
        rate = soft * np.logaddexp(b.rate / soft, 0) + soft / 10
        severity = measure.severity(measure.best + measure.step * b.level)
        residual = ((visits.value - measure.best) / measure.step - b.level) / noise
        count = np.arange(len(noise)) - visits.head
        change = np.where(visits.first, 0, np.diff(visits.value, prepend=0)) / measure.step / noise
        features = [
            np.ones(len(noise)),
            severity,
            severity**2 - 0.3,
            visits.value <= measure.best,
            np.log(rate / b.usual_rate),
            np.log(noise / b.usual_noise),
            np.clip(residual, 0, 5),
            np.clip(residual, -5, 0),
            np.tanh(change / 3),
            visits.first,
            np.log1p(np.minimum(visits.time - visits.time[visits.head], 10)) - 1,
            1 / (1 + count) - 0.4,
            np.nan_to_num(np.exp((visits.start - visits.time) / 3)),
            effect,
        ]
        now, walk = np.sqrt(b.noise_variance + b.level_variance), np.exp(dynamics.walk) * noise
        return cls(np.array(features, float), np.array([b.level, rate, now, walk, np.sqrt(b.rate_variance)]))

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
            tail_up=0.25 + 0.35 * xp.tanh(w.tail_up),
            tail_down=0.25 + 0.35 * xp.tanh(w.tail_down),
            **spreads,
        )


def pairs(visits: Visits) -> tuple[np.ndarray, np.ndarray]:
    """Earlier and later visits of one history; a sample of them, in a large network."""
    history, found = visits.history, []
    for lag in range(1, _MOST_LAGS + 1):
        earlier = np.flatnonzero(
            (history[lag:] == history[:-lag]) & (visits.time[lag:] - visits.time[:-lag] <= _LONGEST)
        )
        found.append(np.stack([earlier, earlier + lag]))
    both = np.concatenate(found, axis=1)
    earlier, later = both[:, spaced(np.arange(both.shape[1])) * both.shape[1] < _MOST_PAIRS]
    return earlier, later


def calibrate(origins: Origins, visits: Visits, measure: Measure) -> tuple[np.ndarray, bool]:
    """The weights, and whether the search converged. `visits` hold the readings as they were taken."""
    size = len(origins.features)
    centre = np.column_stack([_CENTRE, np.zeros((len(_CENTRE), size - 1))])
    earlier, later = pairs(visits)
    if not len(earlier):
        return centre, True
    years, known = visits.time[later] - visits.time[earlier], origins.take(earlier)
    _, _, now, walk, drift = known.base
    unit = np.sqrt(now**2 + walk**2 * years + (drift * years) ** 2)
    # A history's pairs share their readings, so together they count for less than their number.
    history = visits.history[earlier]
    weight = _EVIDENCE / np.sqrt(np.bincount(history)[history])
    target, low, high = ((x - measure.best) / measure.step for x in (visits.value[later], measure.low, measure.high))
    target = np.clip(target, known.base[0] - 100 * unit, known.base[0] + 100 * unit)
    index = np.resize(np.arange(len(years)), (-(-len(years) // _CHUNK), _CHUNK))
    padded = np.pad(weight, (0, index.size - len(years))).reshape(index.shape)
    chunks = [(known.take(k), years[k], target[k], unit[k], w) for k, w in zip(index, padded, strict=True)]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        shared = weights.reshape(centre.shape), np.array([low, high])
        values, gradients = over_chunks(_pinball, [(*shared, *chunk) for chunk in chunks])
        return values.sum(), gradients.sum(0).ravel()

    sd = np.column_stack([_SD, np.tile(np.array(_FEATURE_SD)[:, None], size - 1)])
    sensitivity = Shape(1, 0.7, 0.15, 0.15, 0.05, 0.15, 0.02, 0.2, 0.05, 0.05, 0.02)
    information = np.outer(sensitivity, known.features**2 @ weight)
    weights, converged = most_probable(loss, centre.ravel(), sd.ravel(), information.ravel())
    return weights.reshape(centre.shape), converged


@jax.jit
@jax.value_and_grad
def _pinball(weights: Any, bounds: Any, origins: Origins, years: Any, target: Any, unit: Any, weight: Any) -> Any:
    forecast = origins.shape(weights, jnp).quantiles(years, ndtri(_LEVELS), jnp)
    miss = (target - jnp.clip(forecast, bounds[0], bounds[1])) / unit
    rounded = jnp.sqrt(miss**2 + 0.03**2)  # L-BFGS needs a smooth loss
    return jnp.sum(_LEVEL_WEIGHTS[:, None] * weight * ((_LEVELS[:, None] - 0.5) * miss + rounded / 2))


def common_share(shape: Shape, visits: Visits) -> float:
    """The correlation between two sections' forecast errors, as normal scores, over the same years."""
    earlier, later = pairs(visits)
    knots = Shape(*(x[earlier] for x in shape)).quantiles(visits.time[later] - visits.time[earlier], fans.SCORES)
    scores = np.clip(fans.score(knots, visits.value[later]), -3, 3)
    cell = np.unique(np.floor(visits.time[earlier]) + 1j * np.floor(visits.time[later]), return_inverse=True)[1]
    counts, sums, squares = (np.bincount(cell, x) for x in (np.ones(len(cell)), scores, scores**2))
    used = counts > 1
    products = (sums**2 - squares)[used] / (counts * (counts - 1))[used]
    weight = counts[used] / (counts[used] + 50)
    return float(np.clip((weight @ products + 5 * 0.05) / (weight.sum() + 5), 0.02, 0.5))
