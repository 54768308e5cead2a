"""Run the filter over all of a network's histories."""

from typing import Any

import jax
import numpy as np

from jbayes.pavement import filtering
from jbayes.pavement.filtering import Belief, Dynamics, Lanes
from jbayes.pavement.histories import Visits
from jbayes.pavement.measure import Measure
from jbayes.pavement.search import over_chunks

_DEPTH, _CELLS = 64, 2**11  # visits in a lane, and in a chunk
_FARTHEST = 1e6  # usual changes; a reading beyond is a misreading all the same


@jax.jit
def _filter_chunk(dynamics: jax.Array, lanes: Lanes, terms: jax.Array) -> Any:
    def evidence(dynamics: jax.Array, rate: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        changed = lanes._replace(rate_effect=rate, noise_effect=noise)
        log_density, belief = filtering.run(Dynamics(*dynamics), changed, terms)
        return log_density.sum(), jax.numpy.stack(belief, -1)

    return jax.value_and_grad(evidence, (0, 1, 2), has_aux=True)(dynamics, lanes.rate_effect, lanes.noise_effect)


class Chunks:
    """Histories packed into blocks of one shape, so that one program serves every network."""

    def __init__(self, visits: Visits, measure: Measure) -> None:
        lengths = np.bincount(visits.history)
        lane, offset, depth = np.zeros((3, len(lengths)), int)
        lanes_used: dict[int, int] = {}
        for length in np.unique(lengths).tolist():
            members = np.flatnonzero(lengths == length)
            deep = _DEPTH * 8 ** max(0, int(np.ceil(np.log2(length / _DEPTH) / 3)))
            within, place = np.divmod(np.arange(len(members)), deep // length)
            lane[members], offset[members], depth[members] = lanes_used.get(deep, 0) + within, place * length, deep
            lanes_used[deep] = int(lane[members[-1]]) + 1
        history = visits.history
        step = offset[history] + np.arange(len(history)) - visits.head
        self._groups = []
        for deep, used in lanes_used.items():
            chosen = np.flatnonzero(depth[history] == deep)
            width = max(_CELLS // deep, 1)
            chunk, column = np.divmod(lane[history[chosen]], width)
            self._groups.append((chosen, (chunk, step[chosen], column), (-(-used // width), deep, width)))
        self._value = np.clip((visits.value - measure.best) / measure.step, -_FARTHEST, _FARTHEST)
        self._gap = np.where(visits.first, 0, np.diff(visits.time, prepend=0))
        self._first = visits.first
        rounding = (measure.resolution / measure.step) ** 2 / 12 + 0.05**2  # ties must not drive the noise to zero
        self._terms = np.r_[np.array(measure.severity_terms) / measure.step, rounding]

    def filter(self, dynamics: Dynamics, rate: np.ndarray, noise: np.ndarray) -> tuple[Any, ...]:
        """The log evidence, its gradient in the dynamics and in each visit's two effects, and the beliefs."""
        evidence, by_dynamics = 0.0, np.zeros(len(dynamics))
        by_rate, by_noise, beliefs = (
            np.zeros(len(rate)),
            np.zeros(len(rate)),
            np.zeros((len(rate), len(Belief._fields))),
        )
        for chosen, place, shape in self._groups:
            packed = Lanes(*(np.full(shape, fill) for fill in (0.0, 0.0, True, 0.0, 0.0)))  # type: ignore[arg-type]
            for block, column in zip(packed, (self._value, self._gap, self._first, rate, noise), strict=True):
                block[place] = column[chosen]
            chunks = [(np.array(dynamics), Lanes(*blocks), self._terms) for blocks in zip(*packed, strict=True)]
            (values, belief), gradients = over_chunks(_filter_chunk, chunks)
            evidence, by_dynamics = evidence + values.sum(), by_dynamics + gradients[0].sum(0)
            by_rate[chosen], by_noise[chosen], beliefs[chosen] = gradients[1][place], gradients[2][place], belief[place]
        return evidence, by_dynamics, by_rate, by_noise, Belief(*beliefs.T)
