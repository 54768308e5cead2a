"""The programs that do a task for every section of a chunk, and the tasks that fit and query."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import Event
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes._jax import host, settings
from jbayes._jax.backend import on_cpu
from jbayes.batch.dataset import Chunk, pad_rows
from jbayes.engines.contract import Engine, Hint, Outline, Report, conclude
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.section import Section

_HOST_PROGRAMS_KEPT = 128
_COMPILED_PROGRAMS_KEPT = 16  # each takes tens of megabytes, and a thousand of the 65,530 memory maps that Linux allows

Task = Callable[[Any, Model, Section, Any, Any], Any]  # (engine, model, section, own input, shared input)
Query = Callable[[Density, Any, Any, Any], Any]  # (density, law, own input, shared input)


def _sections(chunk: Chunk, capacity: int, xp: Any) -> Section:
    """Padded, along the last axis, where both NumPy and XLA vectorise."""
    places = chunk.starts, chunk.counts, xp.arange(capacity, dtype=xp.int32)[:, None], xp
    valid = chunk.valid if chunk.whole is None else chunk.valid & pad_rows({"": chunk.whole}, *places)[""].all(axis=0)
    rows, mask = pad_rows(chunk.rows, *places), places[2] < chunk.counts
    rows = {name: xp.moveaxis(column, 1, -1) for name, column in rows.items()}
    attributes = {name: xp.moveaxis(values, 0, -1) for name, values in chunk.attributes.items()}
    return Section(rows, mask, attributes, valid, chunk.counts, chunk.counts, differentiable=False)  # type: ignore[arg-type]


def _one(task: Task, engine: Engine, shared: tuple[Model, Any], own: tuple[Section, Any]) -> Any:
    model, section = shared[0], own[0]
    return task(engine, model, section.checked(model.family.optional), own[1], shared[1])


def on_host(
    task: Task, engine: Engine, capacity: int, model: Model, chunk: Chunk, own: Any, shared: Any
) -> Callable[[float, host.Purchases, Event], Any] | None:
    """The work for one chunk, as a function of `HostProgram`'s last arguments. None if it must be compiled whole."""
    each = _sections(chunk, capacity, np), jax.tree.map(lambda x: np.moveaxis(x, 0, -1), own)
    leaves, structure = jax.tree.flatten(((model, shared), jax.tree.map(lambda x: x[..., 0], each)))
    program = _host_program(task, engine, structure, tuple((np.shape(x), np.result_type(x)) for x in leaves))
    return None if program is None else partial(program, (model, shared), each, len(chunk.counts))


@lru_cache(maxsize=_HOST_PROGRAMS_KEPT)
def _host_program(
    task: Task, engine: Engine, structure: Any, types: tuple[tuple[tuple[int, ...], np.dtype], ...]
) -> host.HostProgram | None:
    examples = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(*kind) for kind in types])
    try:
        return host.HostProgram(partial(_one, task, engine), *examples)
    except host.Unsupported:
        return None


@lru_cache(maxsize=_COMPILED_PROGRAMS_KEPT)
def compiled(
    task: Task, engine: Engine, lockstep: bool, capacity: int, structure: Hashable, for_cpu: bool
) -> Callable[[Model, Chunk, Any, Any], Any]:
    """The whole task as one program, for models of this `structure`."""

    def each(model: Model, chunk: Chunk, own: Any, shared: Any) -> Any:
        sections, one = _sections(chunk, capacity, jnp), partial(_one, task, engine, (model, shared))
        if len(chunk.counts) > 1 and (lockstep or not on_cpu()):
            return jax.vmap(one, ((-1, 0),))((sections, own))
        return lax.map(one, (jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), sections), own))

    return jax.jit(each, compiler_options=settings.compiler_options(for_cpu))


def random_key(section: Section, seed: Array) -> Array:
    """A key's raw words. They go by the section's own numbers, so that no answer depends on the rest of the table."""

    def digest(numbers: Array) -> Array:
        bits = lax.bitcast_convert_type(numbers.astype(jnp.float32), jnp.uint32).ravel()
        return jnp.sum(bits * (2 * jnp.arange(len(bits), dtype=jnp.uint32) + 1), dtype=jnp.uint32)

    def fold_in() -> Array:
        key = jax.random.PRNGKey(seed)
        for word in digests:
            key = jax.random.fold_in(key, word)
        return key

    real = (jnp.where(section.mask, x.T, 0).T for x in section.rows.values())
    digests = [digest(numbers) for numbers in [*real, *section.attributes.values()]]
    return host.kernel(fold_in)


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
    """Build the section's law again from its placement, and put a query to it. What that does not read is not run."""

    query: Query

    def __call__(self, engine: Engine, model: Model, section: Section, own: Any, shared: Any) -> Any:
        density, (placement, own), (tol, shared) = engine.density(model, section), own, shared
        return self.query(density, engine.build(density, placement, tol).law, own, shared)
