"""Learn a network's priors by maximising the evidence of its histories, and filter every history under them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jbayes.batch import scheduling
from jbayes.numerics.optimise import minimise
from jbayes.pavement import filtering
from jbayes.pavement.filtering import Belief, Dynamics, Lanes
from jbayes.pavement.histories import Visits
from jbayes.pavement.measure import Measure

_DEPTH, _CELLS = 64, 2**11  # visits in a lane, and in a chunk
_NODES = 2**15  # about the work in a chunk
_MOST_VISITS = 2**15  # more would hardly move so few numbers
_CENTRE, _SD = (Dynamics(*numbers) for numbers in zip(*filtering.PRIOR, strict=True))
_FAMILY_SD, _COVARIATE_SD = 0.3, 0.3
_FARTHEST = 1e6  # usual changes; a reading beyond is a misreading all the same


class Learned(NamedTuple):
    dynamics: Dynamics
    rate_effects: np.ndarray  # of each column of the design
    noise_effects: np.ndarray
    converged: bool


def design(visits: Visits, families: int) -> Any:
    """A column for each family, and for each covariate's standard score. A missing covariate counts as average."""
    columns = [sparse.eye_array(families, format="csr")[visits.family] * (families > 1)]
    for covariate in visits.covariates.T:
        known = covariate[~np.isnan(covariate)]
        if len(known) and known.min() > 0:  # traffic spans orders of magnitude
            covariate, known = np.log(covariate), np.log(known)
        score = (covariate - known.mean()) / known.std() if len(known) and np.ptp(known) else np.zeros(len(covariate))
        columns.append(sparse.csr_array(np.clip(np.nan_to_num(score), -4, 4)[:, None]))
    return sparse.hstack(columns, format="csr")


def learn(visits: Visits, columns: Any, measure: Measure, stated: dict[str, tuple[float, float]]) -> Learned:
    """`stated` replaces the mean and sd of the prior of some of the dynamics."""
    informative = np.flatnonzero(np.bincount(visits.history)[visits.history] > 1)
    share = min(1, _MOST_VISITS / max(len(informative), 1))
    chosen = informative[spaced(visits.history[informative]) < share]
    visits, columns = visits.take(chosen), columns[chosen]
    chunks, size = _Chunks(visits, measure), columns.shape[1]
    effect_sd = np.where(np.arange(size) < size - visits.covariates.shape[1], _FAMILY_SD, _COVARIATE_SD)
    centre = np.r_[_CENTRE._replace(**{name: pair[0] for name, pair in stated.items()}), np.zeros(2 * size)]
    sd = np.r_[_SD._replace(**{name: pair[1] for name, pair in stated.items()}), effect_sd, effect_sd]
    squares = (columns * columns).T @ np.ones(len(chosen))
    information = np.r_[np.full(len(_CENTRE), len(chosen) / 20), squares / 10, squares / 3]

    def split(numbers: np.ndarray) -> tuple[Dynamics, np.ndarray, np.ndarray]:
        dynamics, rate, noise = np.split(numbers, [len(_CENTRE), len(_CENTRE) + size])
        return Dynamics(*dynamics), rate, noise

    def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        dynamics, rate, noise = split(numbers)
        evidence, by_dynamics, by_rate, by_noise, _ = chunks.filter(dynamics, columns @ rate, columns @ noise)
        return -evidence, -np.r_[by_dynamics, columns.T @ by_rate, columns.T @ by_noise]

    numbers, converged = most_probable(loss, centre, sd, information) if len(chosen) else (centre, True)
    return Learned(*split(numbers), converged)


def believe(visits: Visits, columns: Any, measure: Measure, learned: Learned) -> Belief:
    effects = columns @ learned.rate_effects, columns @ learned.noise_effects
    return _Chunks(visits, measure).filter(learned.dynamics, *effects)[-1]


def spaced(numbers: np.ndarray) -> np.ndarray:
    """A fraction for each whole number, evenly spread however the numbers are chosen: a sample with no seed."""
    return numbers * (np.sqrt(5) - 1) / 2 % 1


def most_probable(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]], centre: np.ndarray, sd: np.ndarray, information: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Minimise a loss plus normal priors. `information` guesses at the loss's curvature, to even out the steps."""
    curvature = information + sd**-2.0
    unit, size = np.sqrt(curvature.max() / curvature), len(centre)
    padding = -size % 512  # so that one program serves every search

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        offset = unit * x[:size]
        value, gradient = loss(centre + offset)
        return value + np.sum((offset / sd) ** 2) / 2, np.pad(unit * (gradient + offset / sd**2), (0, padding))

    found = minimise(objective, np.zeros(size + padding), tol=0.001 + 4e-6 * information.max(), steps=500)
    return centre + unit * found.x[:size], found.converged


def over_chunks(program: Callable[..., Any], chunks: Sequence[Any]) -> Any:
    """program(*chunk) for each chunk, stacked. It runs in float64, on all cores or on JAX's stated default device."""

    def compute(job: scheduling.Job) -> Any:
        return jax.tree.map(lambda *parts: np.stack(parts), *(program(*chunks[k]) for k in job.members[: job.used]))

    jobs = list(scheduling.cut(np.ones(len(chunks), int), _NODES, True, None, False))
    return scheduling.run(jobs, lambda job: partial(compute, job), len(chunks), scheduling.progress_bar(0, "", False))


@jax.jit
def _filter_chunk(dynamics: jax.Array, lanes: Lanes, terms: jax.Array) -> Any:
    def evidence(dynamics: jax.Array, rate: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        changed = lanes._replace(rate_effect=rate, noise_effect=noise)
        log_density, belief = filtering.run(Dynamics(*dynamics), changed, terms)
        return log_density.sum(), jax.numpy.stack(belief, -1)

    return jax.value_and_grad(evidence, (0, 1, 2), has_aux=True)(dynamics, lanes.rate_effect, lanes.noise_effect)


class _Chunks:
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
