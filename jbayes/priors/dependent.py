"""Priors that depend on other parameters."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from jbayes.priors.truncated import with_exact_tails


@jax.tree_util.register_static
@dataclass(frozen=True)
class Given:
    names: tuple[str, ...]
    function: Callable[..., Any]


def given(*arguments: Any) -> Given:
    """A prior that is a function of other parameters, named first.

    >>> prior = {"sigma": dist.HalfNormal(1), "b": given("sigma", lambda sigma: dist.Normal(0, sigma))}
    """
    *names, function = arguments
    if len(names) == 1 and isinstance(names[0], list | tuple):
        names = list(names[0])
    if not names or not all(isinstance(name, str) for name in names) or not callable(function):
        raise TypeError('given takes parameter names and then a function of them: given("sigma", lambda sigma: ...)')
    return Given(tuple(names), function)


def parents(prior: Any) -> tuple[str, ...]:
    return prior.names if isinstance(prior, Given) else ()


def resolve(prior: Any, values: Mapping[str, Any]) -> Any:
    found = prior.function(*(values[name] for name in prior.names)) if isinstance(prior, Given) else prior
    return with_exact_tails(found)


def parents_first(priors: Mapping[str, Any], known: Collection[str] = ()) -> Sequence[str]:
    """The names in their own order, except that each comes after those that it depends on.

    They may also depend on `known` ones.
    """
    order: list[str] = []

    def visit(name: str, path: tuple[str, ...]) -> None:
        if name in known:
            return
        if name in path:
            raise ValueError(f"The priors depend on each other in a circle: {' -> '.join((*path, name))}.")
        if name not in priors:
            raise ValueError(f"The prior of {path[-1]!r} is given {name!r}, which is not a parameter.")
        if name not in order:
            for parent in parents(priors[name]):
                visit(parent, (*path, name))
            order.append(name)

    for name in priors:
        visit(name, ())
    return order
