"""`jit` with a bounded memory. JAX keeps a function's programs for as long as the function lives."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Generic, ParamSpec, TypeVar

import jax
from jaxtyping import PyTree

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A program takes some megabytes and a thousand memory maps, of which Linux allows a process 65,530.
_PROGRAMS_KEPT = 32


@jax.tree_util.register_static
@dataclass(frozen=True)
class Static(Generic[Result]):
    """An argument that is part of the program, not data."""

    value: Result


def bounded_jit(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Each structure of the arguments has a `jit` of its own, and those that were used longest ago are dropped."""

    @wraps(function)
    def call(*arguments: PyTree) -> Result:
        return _jitted(function, jax.tree.structure(arguments))(*arguments)

    return call  # type: ignore[return-value]


@lru_cache(maxsize=_PROGRAMS_KEPT)
def _jitted(function: Callable[..., Result], structure: Hashable) -> Callable[..., Result]:
    return jax.jit(wraps(function)(lambda *arguments: function(*arguments)))
