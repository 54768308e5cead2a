"""The compiled programs that map an engine over a chunk."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.batch.network import Chunk
from jbayes.density import Density
from jbayes.model import Model
from jbayes.section import Section
from jbayes.solution import Engine, Outline, Report, conclude

# XLA keeps to 256-bit vectors unless it is told otherwise. Where there are 512-bit ones, exp and log take half as long.
_compile = partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})

Query = Callable[[Density, Any, Any, Any], Any]  # (density, law, the section's own input, shared input)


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


@partial(_compile, static_argnums=(0, 1))
def solve(
    engine: Engine,
    lockstep: bool,
    model: Model,
    chunk: Chunk,
    positions: Array,
    hints: Outline | None,
    seed: Array,
    tol: Array,
) -> tuple[Report, Any, Outline | None]:
    """Each section's report, placement and outline."""

    def place(density: Density, position: Array, hint: Outline | None) -> Any:
        return engine.place(density, jax.random.fold_in(jax.random.key(seed), position), hint)

    def build(density: Density, placement: Any) -> tuple[Report, Any, Outline | None]:
        _, report, outline = engine.build(density, placement, tol)
        return conclude(report, tol), placement, outline

    if lockstep:
        return _each(
            engine, model, chunk, True, lambda density, *rest: build(density, place(density, *rest)), positions, hints
        )
    return _each(engine, model, chunk, False, build, _each(engine, model, chunk, True, place, positions, hints))


@partial(_compile, static_argnums=(0, 1, 2))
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
