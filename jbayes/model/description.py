"""A model in words, for `repr`."""

import inspect
import sys
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpyro.distributions import Distribution

from jbayes._jax.graph import is_traced
from jbayes._jax.traces import Traced
from jbayes.priors.dependent import Given
from jbayes.priors.mixtures import RegressionMixture
from jbayes.priors.normal_inverse_gamma import NormalInverseGamma
from jbayes.priors.packing import Named

if TYPE_CHECKING:
    from jbayes.model.beliefs import Model

_MOST_NUMBERS = 12  # of an array that is shown whole


def describe(model: "Model") -> str:
    form = model.form
    kind = next(name for name in ("likelihood", "log_likelihood", "log_joint_likelihood") if getattr(form, name))
    if (origin := form.family.origin) is None:
        lines = [f"{kind}: {_text(getattr(form, kind))}"]
    else:
        name, arguments = origin
        lines = [f"likelihood: {_call(name, arguments)}"]
    settings = {"response": form.response, "weight": form.weight, "linear": form.linear}
    lines += [f"{name}: {_text(value)}" for name, value in settings.items() if value]
    return "\n  ".join(["Model", *lines, *_prior_lines(model)])


def _prior_lines(model: "Model") -> list[str]:
    # JAX puts other things in a pytree's leaves, such as tracers, shapes and axes, and then prints it in its errors.
    unknown = [f"prior: {_text(model.form.names or ())}, with numbers that cannot be shown"]
    if model.numbers is not None and not all(map(_has_values, jax.tree.leaves(model.numbers, _is_emptied))):
        return unknown
    try:
        prior, shared = model.prior, _listed("shared", model.shared)
    except (TypeError, ValueError):  # as in a gradient, whose numbers need not be valid ones
        return unknown
    if isinstance(prior, Mapping):
        return shared + _listed("prior", prior)
    return [*shared, f"prior: {'by section, from ' if model.form.by_section else ''}{_text(prior)}"]


def _listed(title: str, priors: Mapping[str, object]) -> list[str]:
    return [f"{title}:", *(f"  {name} ~ {_text(each)}" for name, each in priors.items())] if priors else []


def _has_values(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | float | jax.Array) and not is_traced(leaf)


def _is_emptied(node: object) -> bool:
    return isinstance(node, Named) and any(value is None for value in node.arguments.values())


def _call(name: str, arguments: Mapping[str, object]) -> str:
    """Without the arguments that were not given."""
    given = {key: x for key, x in arguments.items() if x is not None and not (isinstance(x, tuple) and not x)}
    return f"{name}({', '.join(f'{key}={_text(value)}' for key, value in given.items())})"


def _text(thing: object) -> str:
    if isinstance(thing, Distribution):
        return _call(type(thing).__name__, _arguments(thing))
    if isinstance(thing, Given):
        return f"given({', '.join(map(_text, (*thing.names, thing.function)))})"
    if isinstance(thing, NormalInverseGamma):
        return _call("NormalInverseGamma", vars(thing))
    if isinstance(thing, RegressionMixture):
        return _call("mixture", {"weights": thing.weights, **vars(thing.components)})
    if isinstance(thing, list | tuple):
        return f"[{', '.join(map(_text, thing))}]"
    if _has_values(thing):
        numbers = np.asarray(thing)
        formatter = "{:.6g}".format
        shown = np.array2string(
            numbers, sys.maxsize, separator=", ", threshold=_MOST_NUMBERS, formatter={"float_kind": formatter}
        )
        return " ".join(shown.split())
    if isinstance(thing, Traced):
        return _text(thing.function)
    if isinstance(thing, partial):
        return _text(thing.func)
    if callable(thing) and type(thing).__repr__ is object.__repr__:
        return type(thing).__name__
    return getattr(thing, "__name__", None) or repr(thing)


def _arguments(prior: Distribution) -> dict[str, object]:
    """Those of its constructor that it keeps, under their own names or under NumPyro's usual others."""
    others = {
        "constraint": "support",
        "base_distribution": "base_dist",
        "component_distributions": "_component_distributions",
    }
    names = [name for name in inspect.signature(type(prior)).parameters if name != "validate_args"]
    found = {name: getattr(prior, others.get(name, name), None) for name in names}
    return {name: value for name, value in found.items() if not inspect.ismethod(value)}
