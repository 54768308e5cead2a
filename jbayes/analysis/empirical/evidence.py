"""Climb the sections' summed log evidence, in the numbers of their priors."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.batch.workload import Workload
from jbayes.engines import ladder
from jbayes.engines.contract import Engine, Hint
from jbayes.model.beliefs import Model
from jbayes.model.section import Section
from jbayes.model.status import FitWarning, Status
from jbayes.numerics.optimise import minimise, whitener
from jbayes.priors.hyperparameters import Hyperparameters

_ROUNDS = 12
_STEPS = 5  # of L-BFGS in a round, after which the curvature is measured again
_SETTLED = 0.02  # nats left to gain, for each family


@dataclass(frozen=True)
class _Evidence:
    free: Hyperparameters

    def __call__(self, engine: Engine, model: Model, section: Section, vector: Array, shared: None) -> Any:
        """The section's log evidence, its gradient in the prior's numbers, and whether they can be trusted."""
        leaves, structure = jax.tree.flatten(model)

        def density(vector: Array) -> Any:
            return engine.density(jax.tree.unflatten(structure, self.free.leaves(vector, leaves)), section)

        def log_evidence(vector: Array) -> tuple[Array, Any]:
            report = engine.build(density(vector), placement, jnp.inf).report
            return report.log_evidence, (report.log_evidence, report.status == Status.OK)

        placement = engine.place(density(vector), None, Hint())
        slope, (value, sound) = jax.jacfwd(log_evidence, has_aux=True)(vector)
        return value, slope, sound & jnp.isfinite(value + slope.sum())


def maximise(
    workload: Workload, free: Hyperparameters, member: np.ndarray, centre: np.ndarray, pull: np.ndarray, count: int
) -> tuple[np.ndarray, float, np.ndarray]:
    """Each family's vector, under a normal penalty of precision `pull` about `centre`.

    Also gives the summed evidence, and each family's information a section. That is the mean outer product of the
    sections' gradients, which turns L-BFGS into nearly Newton's method.
    """
    run = partial(workload.run, _Evidence(free), ladder.for_evidence(workload.plan), np.arange(len(workload)), work=32)
    latest: list[Any] = [None, None]

    def evaluate(vectors: np.ndarray) -> Any:
        if not np.array_equal(vectors, latest[0]):
            latest[:] = vectors, run(own=lambda members: vectors[member[members]])
        return latest[1]

    def by_family(terms: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(member, x, count) for x in terms.reshape(len(member), -1).T], axis=1)

    vectors = np.tile(centre, (count, 1))
    for _ in range(_ROUNDS):
        if not len(member) or not (found := evaluate(vectors))[2].any():
            raise ValueError("No section has an evidence under this prior, which must be proper. Try fit() first.")
        used, slopes = found[2], np.where(found[2][:, None], found[1], 0)
        information = by_family(slopes[:, :, None] * slopes[:, None, :]).reshape(count, *pull.shape)
        frame, size = whitener(information + pull) * np.sqrt(used.sum()), used.sum()

        def objective(
            z: np.ndarray, base: Any = vectors, frame: Any = frame, used: Any = used
        ) -> tuple[float, np.ndarray]:
            moved = base + np.einsum("fij,fj->fi", frame, z.reshape(count, -1))
            (values, slopes, _), drawn = evaluate(moved), (moved - centre) @ pull
            slope = by_family(np.where(used[:, None] & np.isfinite(slopes), slopes, 0)) - drawn
            cost = np.sum(drawn * (moved - centre)) / 2 - values[used].sum()
            return cost / used.sum(), -np.einsum("fij,fi->fj", frame, slope).ravel() / used.sum()

        before, gradient = objective(np.zeros(vectors.size))
        if gradient @ gradient * size / 2 < _SETTLED * count:
            break
        best = minimise(objective, np.zeros(vectors.size), _SETTLED * count / size, _STEPS)
        vectors = vectors + np.einsum("fij,fj->fi", frame, best.x.reshape(count, -1))
        if (before - best.value) * size < _SETTLED * count:
            break
    else:
        warnings.warn("empirical_bayes stopped while the evidence was still rising.", FitWarning, stacklevel=3)
    if used.mean() < 0.95:
        message = f"empirical_bayes left out {np.sum(~used):,} of {len(used):,} sections, which have no sure evidence."
        warnings.warn(message, FitWarning, stacklevel=3)
    sizes = np.maximum(np.bincount(member, used, count), 1)
    return vectors, float(evaluate(vectors)[0][used].sum()), information / sizes[:, None, None]
