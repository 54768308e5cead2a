"""The compiled programs that map an engine over a chunk."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
from jax import Array, lax

from jbayes.batch.network import Chunk
from jbayes.density import Density
from jbayes.model import Model
from jbayes.section import Section
from jbayes.solution import Engine, Hint, Outline, Report, conclude

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the CPU has such vectors, exp and log take half as long
    "xla_cpu_experimental_ynn_fusion_type": "",  # that library's short sums take five times as long as XLA's own
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the cores are already busy with other chunks
    "xla_cpu_multi_thread_eigen": False,
    "xla_backend_optimization_level": 1,  # compiles sooner, and runs no slower
}

Query = Callable[[Density, Any, Any, Any], Any]  # (density, law, the section's own input, shared input)


@cache
def compiled(program: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(program, static_argnums=(0, 1, 2) if program is ask else (0, 1), compiler_options=_options())


@cache
def _options() -> dict[str, Any]:
    """XLA renames its options between releases, and they only add speed."""
    try:
        jax.jit(lambda: 0, compiler_options=_CPU_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _CPU_OPTIONS


def _each(
    engine: Engine, model: Model, chunk: Chunk, lockstep: bool, function: Callable[..., Any], *inputs: Any
) -> Any:
    """function(density, *inputs) for every section of the chunk."""

    def one(extent: Array | None, chunk: Chunk, *inputs: Any) -> Any:
        section = Section(*chunk, chunk.mask.sum() if extent is None else extent)
        return function(engine.density(model, section.checked()), *inputs)

    if len(chunk.valid) > 1 and (lockstep or jax.default_backend() != "cpu"):
        return jax.vmap(partial(one, chunk.mask.any(axis=1).sum()), (-1, *[0] * len(inputs)))(chunk, *inputs)
    by_section = jax.tree.map(lambda x: x.T, chunk)
    return lax.map(lambda arguments: one(None, *arguments), (by_section, *inputs))


def solve(
    engine: Engine,
    lockstep: bool,
    model: Model,
    chunk: Chunk,
    positions: Array,
    hints: Hint,
    seed: Array,
    tol: Array,
) -> tuple[Report, Any, Outline | None]:
    """Each section's report, placement and outline."""

    def one(density: Density, position: Array, hint: Hint) -> tuple[Report, Any, Outline | None]:
        placement = engine.place(density, jax.random.fold_in(jax.random.key(seed), position), hint)
        _, report, outline = engine.build(density, placement, tol)
        return conclude(report, tol), placement, outline

    return _each(engine, model, chunk, lockstep, one, positions, hints)


def ask(
    engine: Engine,
    lockstep: bool,
    query: Query,
    model: Model,
    chunk: Chunk,
    placements: Any,
    tol: Array,
    own: Any,
    shared: Any,
) -> Any:
    """Build each section's law again from its placement, and put the query to it. XLA drops what that does not read."""

    def answer(density: Density, placement: Any, own: Any) -> Any:
        return query(density, engine.build(density, placement, tol).law, own, shared)

    return _each(engine, model, chunk, lockstep, answer, placements, own)
