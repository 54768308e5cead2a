"""The one compiled program, which does a task for every section of a chunk, and the tasks that fit and query."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.batch.network import Chunk, pad_rows
from jbayes.density import Density
from jbayes.model import Model
from jbayes.numerics.backend import on_cpu
from jbayes.section import Section
from jbayes.solution import Engine, Hint, Outline, Report, conclude

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the CPU has such vectors, exp and log take half as long
    "xla_cpu_experimental_ynn_fusion_type": "",  # that library's short sums take five times as long as XLA's own
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the cores are already busy with other chunks
    "xla_cpu_multi_thread_eigen": False,
    "xla_backend_optimization_level": 1,  # compiles sooner, and runs no slower
}
_ACCELERATOR_OPTIONS = {"xla_gpu_autotune_level": 0}  # tuning takes seconds, and its choice could vary between runs

Task = Callable[[Engine, Model, Section, Any, Any], Any]  # the last two are the section's own input and a shared one
Query = Callable[[Density, Any, Any, Any], Any]  # (density, law, own input, shared input)


@cache
def compiled(for_cpu: bool) -> Callable[..., Any]:
    """XLA renames its options between releases, and they only add speed."""
    options: dict[str, Any] = dict(_CPU_OPTIONS if for_cpu else _ACCELERATOR_OPTIONS)
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        options = {}
    return jax.jit(_each, static_argnums=(0, 1, 2, 3), compiler_options=options)


def _each(
    task: Task, engine: Engine, lockstep: bool, capacity: int, model: Model, chunk: Chunk, own: Any, shared: Any
) -> Any:
    """Sections lie along the last axis, where XLA vectorises."""
    places = chunk.starts, chunk.counts, jnp.arange(capacity, dtype=jnp.int32)[:, None], jnp
    valid = chunk.valid if chunk.whole is None else chunk.valid & pad_rows({"": chunk.whole}, *places)[""].all(axis=0)
    sections = Section(
        pad_rows(chunk.rows, *places), places[2] < chunk.counts, chunk.attributes, valid, chunk.counts, chunk.counts
    )

    def one(section: Section, own: Any) -> Any:
        return task(engine, model, section.checked(model.family.optional), own, shared)

    if len(valid) > 1 and (lockstep or not on_cpu()):
        longest = chunk.counts.max()
        return jax.vmap(lambda section, own: one(section._replace(extent=longest), own), (-1, 0))(sections, own)
    return lax.map(lambda arguments: one(*arguments), (jax.tree.map(lambda x: x.T, sections), own))


def random_key(section: Section, seed: Array) -> Array:
    """It goes by the section's own numbers, so an answer does not depend on what else is in the table."""

    def digest(numbers: Array) -> Array:
        bits = lax.bitcast_convert_type(numbers.astype(jnp.float32), jnp.uint32).ravel()
        return jnp.sum(bits * (2 * jnp.arange(len(bits), dtype=jnp.uint32) + 1), dtype=jnp.uint32)

    key = jax.random.key(seed)
    for numbers in [*(jnp.where(section.mask, x, 0) for x in section.rows.values()), *section.attributes.values()]:
        key = jax.random.fold_in(key, digest(numbers))
    return key


def solve(
    engine: Engine, model: Model, section: Section, hint: Hint, shared: tuple[Array, Array]
) -> tuple[Report, Any, Outline | None]:
    """The section's report, placement and outline, given the seed and tol."""
    density, (seed, tol) = engine.density(model, section), shared
    placement = engine.place(density, random_key(section, seed) if engine.is_random else None, hint)
    _, report, outline = engine.build(density, placement, tol)
    return conclude(report, tol), placement, outline


@dataclass(frozen=True)
class Ask:
    """Build the section's law again from its placement, and put a query to it. XLA drops what that does not read."""

    query: Query

    def __call__(self, engine: Engine, model: Model, section: Section, own: Any, shared: Any) -> Any:
        density, (placement, own), (tol, shared) = engine.density(model, section), own, shared
        return self.query(density, engine.build(density, placement, tol).law, own, shared)
