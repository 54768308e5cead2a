"""Priors that depend on other parameters."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import jax
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from jbayes.priors.truncated import with_exact_tails


@jax.tree_util.register_static
@dataclass(frozen=True)
class Given:
    """A prior that is `function` of the values of the parameters in `names`, which are called its parents."""

    names: tuple[str, ...]
    function: Callable[..., Distribution]


def given(*arguments: str | Sequence[str] | Callable[..., Distribution]) -> Given:
    """State a prior that depends on other parameters.

    Args:
        *arguments: The names of those parameters, one by one or as a list, and last a function that takes their values
            in that order and returns a NumPyro distribution.

    Returns:
        A prior, which goes in a model's dict of priors as a distribution does.

    Example:
        >>> rate = jb.given("sigma", lambda sigma: dist.Normal(0.05, sigma / 3))
        >>> rate.names
        ('sigma',)
        >>> scaled = model.with_prior({**model.prior, "rate": rate})
    """
    *names, function = arguments
    if len(names) == 1 and isinstance(names[0], list | tuple):
        names = list(names[0])
    strings = tuple(name for name in names if isinstance(name, str))
    if not names or len(strings) < len(names) or not callable(function):
        raise TypeError('given takes parameter names and then a function of them: given("sigma", lambda sigma: ...)')
    return Given(strings, function)


def parents(prior: object) -> tuple[str, ...]:
    return prior.names if isinstance(prior, Given) else ()


def resolve(prior: Distribution | Given, values: Mapping[str, ArrayLike]) -> Distribution:
    """The distribution that a prior is, at these values of its parents."""
    found = prior.function(*(values[name] for name in prior.names)) if isinstance(prior, Given) else prior
    return with_exact_tails(found)


def parents_first(priors: Mapping[str, Distribution | Given], known: Collection[str] = ()) -> Sequence[str]:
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
