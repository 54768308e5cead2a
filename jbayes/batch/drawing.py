"""Independent draws from every section's posterior, and each reading's log likelihood at them."""

from collections.abc import Callable
from functools import partial
from numbers import Integral

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from jbayes._jax import settings
from jbayes._jax.cache import bounded_jit
from jbayes.batch import queries, weights
from jbayes.batch.dataset import typed
from jbayes.batch.solving import Solved
from jbayes.model.sharing import SharedPoints
from jbayes.model.status import Status
from jbayes.numerics.trees import take
from jbayes.posterior import export, functionals
from jbayes.posterior.given_shared import POOL_ON_A_GRID

MOST_NUMBERS = 2**28  # in one result: two gigabytes
MOST_DRAWS = 2**20  # of one section. They are picked from over twelve times as many points.
_NUMBERS_AT_ONCE = 2**20
_JOINT_DRAWS_AT_ONCE = 1000

_log_likelihoods = bounded_jit(jax.vmap(export.log_likelihoods, (None, 0, 0)))


def check_size(size: int) -> None:
    if size > MOST_NUMBERS:
        raise ValueError(f"That is {size:,} numbers, and the limit is {MOST_NUMBERS:,}. Use select() first.")


def draw(solved: Solved, count: int, seed: int) -> dict[str, Float[np.ndarray, "sections draws ..."]]:
    """Draws of each parameter, the shared ones included."""
    if isinstance(count, bool) or not isinstance(count, Integral) or not 0 < count <= MOST_DRAWS:
        raise ValueError(f"The number of draws must be a whole number from 1 to {MOST_DRAWS:,}, not {count!r}.")
    if not isinstance(seed, Integral):
        raise TypeError(f"seed must be a whole number, not {seed!r}.")
    shapes, count = solved.workload.dataset.layout.shapes, int(count)
    check_size(solved.report.mean.size * count)
    if not len(solved.workload):
        return {name: np.empty((0, count, *shape)) for name, shape in shapes.items()}
    if (table := solved.workload.model.shared_points) is None:
        found = solved.ask(
            queries.Sample(count), functionals.pool_size(count), np.int64(seed), own=lambda members: members
        )
    else:
        found = _draw_jointly(solved, table, count, seed)
    return {name: found[name] for name in (*shapes, *solved.workload.model.form.shared)}


def _draw_jointly(
    solved: Solved, table: SharedPoints, count: int, seed: int
) -> dict[str, Float[np.ndarray, "sections draws ..."]]:
    """A draw has the same shared values in every section, so that sections can be compared."""
    check_size(len(solved.workload) * count * (solved.report.mean.shape[1] + table.standard.shape[1]))
    rng, width, blocks = np.random.default_rng(seed % 2**64), min(count, _JOINT_DRAWS_AT_ONCE), []
    work = width * max(solved.workload.engines[0].rule.work(solved.workload.layout.dimension), POOL_ON_A_GRID)  # type: ignore[attr-defined]
    for _ in range(0, count, width):
        block_seed = rng.integers(2**31)
        picked = rng.choice(len(table.log_weight), width, p=softmax(table.log_weight))
        blocks.append(solved.ask(queries.sample_given_shared, work, (block_seed, picked), own=lambda members: members))
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[:, :count], *blocks)


def log_likelihoods(solved: Solved, draws: dict[str, np.ndarray]) -> export.Pointwise:
    """Of the readings of the sections that have a posterior, so that no NaN spoils a sum over the others."""
    export.check_pointwise(solved.workload.model)
    sections = np.flatnonzero(solved.report.status <= Status.INACCURATE)
    dataset = solved.workload.dataset.take(sections).compact()
    owner, count = np.repeat(sections, dataset.rows.counts), next(iter(draws.values())).shape[1]
    units = weights.of_rows(dataset.rows, solved.workload.model.weight)
    check_size(int(units.sum()) * count)
    rows, found = typed(dataset.rows.columns, dataset.layout.columns)[0], np.empty((len(owner), count))
    width = max(min(_NUMBERS_AT_ONCE // (count * solved.report.mean.shape[1]), len(owner)), 1)
    evaluate: Callable[..., jax.Array] = partial(_log_likelihoods, solved.workload.model)
    with settings.for_tables():
        for start in range(0, len(owner), width):
            block = np.minimum(np.arange(start, start + width), len(owner) - 1)  # of one shape, and so one program
            found[block] = evaluate(take(draws, owner[block]), take(rows, block))
    return export.Pointwise(solved.workload.model.response, found.T, dataset.rows.table_rows()).for_each_unit(units)
