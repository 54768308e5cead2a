"""Find a network's most probable numbers, from a loss that is summed over chunks of one shape."""

from collections.abc import Callable, Sequence
from functools import partial
from threading import Event
from typing import Any

import jax
import numpy as np

from jbayes._jax import settings
from jbayes.batch import scheduling
from jbayes.numerics.optimise import minimise


def most_probable(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]], centre: np.ndarray, sd: np.ndarray, information: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Minimise a loss plus normal priors. `information` guesses at the loss's curvature, to even out the steps."""
    curvature = information + sd**-2.0
    unit = np.sqrt(curvature.max() / curvature)

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        offset = unit * x
        value, gradient = loss(centre + offset)
        return value + np.sum((offset / sd) ** 2) / 2, unit * (gradient + offset / sd**2)

    with settings.for_tables():
        found = minimise(objective, np.zeros(len(centre)), tol=0.001 + 4e-6 * information.max(), steps=500)
    return centre + unit * found.x, found.converged


def over_chunks(program: Callable[..., Any], chunks: Sequence[Any]) -> Any:
    """program(*chunk) for each chunk, stacked. It runs in float64, on all cores or on JAX's stated default device."""

    def compute(job: scheduling.Job, stop: Event) -> Any:
        return jax.tree.map(lambda *parts: np.stack(parts), *(program(*chunks[k]) for k in job.members[: job.used]))

    jobs = scheduling.one_by_one(len(chunks))
    return scheduling.run(jobs, lambda job: partial(compute, job), len(chunks), scheduling.progress_bar(0, "", False))
