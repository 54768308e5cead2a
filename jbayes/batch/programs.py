"""The programs that run a task for every section of a chunk, interpreted or compiled.

A *task* is a JAX function of one section. A *query* is a function of a section's computed posterior, or law, and `Ask`
makes it a task. Each takes two more inputs: `own`, which differs by section, and `shared`, which does not.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import Event
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import PyTreeDef
from jaxtyping import Int, PyTree

from jbayes._jax import host, settings
from jbayes._jax.backend import on_cpu
from jbayes.batch.dataset import Chunk, pad_rows
from jbayes.engines.contract import Engine, Hint, Outline, Report, conclude
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.section import Section

_HOST_PROGRAMS_KEPT = 128
_COMPILED_PROGRAMS_KEPT = 16  # each takes tens of megabytes, and a thousand of the 65,530 memory maps that Linux allows

# Some tasks take only one kind of engine, or none, and some queries only one kind of law.
Task = Callable[[Any, Model, Section, PyTree, PyTree], PyTree]  # (engine, model, section, own, shared)
Query = Callable[[Density, Any, PyTree, PyTree], PyTree]  # (density, law, own, shared)
OwnInputs = Callable[[Int[np.ndarray, " sections"]], PyTree]  # from some sections' positions to their `own`, a row each


def _sections(chunk: Chunk, capacity: int, xp: ModuleType) -> Section:
    """The chunk's sections, padded to `capacity` rows. Sections are the last axis, which NumPy and XLA vectorise."""
    row_numbers = xp.arange(capacity, dtype=xp.int32)[:, None]
    padded = partial(pad_rows, starts=chunk.starts, counts=chunk.counts, places=row_numbers, xp=xp)
    valid = chunk.valid if chunk.whole is None else chunk.valid & padded({"whole": chunk.whole})["whole"].all(axis=0)
    rows, mask = padded(chunk.rows), row_numbers < chunk.counts
    rows = {name: xp.moveaxis(column, 1, -1) for name, column in rows.items()}
    attributes = {name: xp.moveaxis(values, 0, -1) for name, values in chunk.attributes.items()}
    return Section(rows, mask, attributes, valid, chunk.counts, chunk.counts, differentiable=False)  # type: ignore[arg-type]


def _for_one_section(task: Task, engine: Engine, common: tuple[Model, PyTree], each: tuple[Section, PyTree]) -> PyTree:
    (model, shared), (section, own) = common, each
    return task(engine, model, section.checked(model.family.optional), own, shared)


def on_host(
    task: Task, engine: Engine, capacity: int, model: Model, chunk: Chunk, own: PyTree, shared: PyTree
) -> Callable[[float, host.CompiledKernels, Event], PyTree] | None:
    """The work for one chunk, as a function of `HostProgram`'s last arguments. None if it must be compiled whole."""
    each = _sections(chunk, capacity, np), jax.tree.map(lambda x: np.moveaxis(x, 0, -1), own)
    leaves, structure = jax.tree.flatten(((model, shared), jax.tree.map(lambda x: x[..., 0], each)))
    program = _host_program(task, engine, structure, tuple((np.shape(x), np.result_type(x)) for x in leaves))
    return None if program is None else partial(program, (model, shared), each, len(chunk.counts))


@lru_cache(maxsize=_HOST_PROGRAMS_KEPT)
def _host_program(
    task: Task, engine: Engine, structure: PyTreeDef, types: tuple[tuple[tuple[int, ...], np.dtype], ...]
) -> host.HostProgram | None:
    examples = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(*kind) for kind in types])
    try:
        return host.HostProgram(partial(_for_one_section, task, engine), *examples)
    except host.Unsupported:
        return None


@lru_cache(maxsize=_COMPILED_PROGRAMS_KEPT)
def compiled(
    task: Task, engine: Engine, lockstep: bool, capacity: int, structure: Hashable, for_cpu: bool
) -> Callable[[Model, Chunk, PyTree, PyTree], PyTree]:
    """The whole task as one program, for models of this `structure`."""

    def each(model: Model, chunk: Chunk, own: PyTree, shared: PyTree) -> PyTree:
        sections, one = _sections(chunk, capacity, jnp), partial(_for_one_section, task, engine, (model, shared))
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
) -> tuple[Report, PyTree, Outline | None]:
    """The section's report, placement and outline, given the seed and tol."""
    density, (seed, tol) = engine.density(model, section), shared
    placement = engine.place(density, random_key(section, seed) if engine.is_random else None, hint)
    _, report, outline = engine.build(density, placement, tol)
    return conclude(report, tol), placement, outline


@dataclass(frozen=True)
class Ask:
    """Build the section's law again from its placement, and put a query to it. What that does not read is not run."""

    query: Query

    def __call__(self, engine: Engine, model: Model, section: Section, own: PyTree, shared: PyTree) -> PyTree:
        density, (placement, own), (tol, shared) = engine.density(model, section), own, shared
        return self.query(density, engine.build(density, placement, tol).law, own, shared)
