"""Read a NumPyro model as a prior and a likelihood.

The model is run on a few made-up rows, whole, in part and one by one, to see how its rows depend on each other.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions.distribution import validation_enabled

from jbayes._jax.staging import Staged
from jbayes.priors.dependent import Given
from jbayes.priors.validity import has_valid_arguments

_FRACTIONS = np.array([0.31, 0.87, 0.12, 0.55, 0.73, 0.24, 0.66])
_WHOLE = np.array([1, 2, 1, 0, 2, 1, 1])
_FEWER = 5


def translate(
    function: Callable[..., Any], example: Mapping[str, Any] | None, fixed: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of an equal `Model`."""
    arguments = inspect.signature(function).parameters.values()
    names = [
        argument.name
        for argument in arguments
        if argument.name not in fixed
        and argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        and (
            argument.name in example
            if example is not None
            else argument.default is None or argument.default is argument.empty
        )
    ]
    if not names:
        raise ValueError("The NumPyro model must take its data as arguments that are named as the columns.")
    function = partial(function, **fixed)
    with jax.enable_x64(True):
        if example is not None:
            columns = {name: np.asarray(example[name]) for name in names}
            return _Program(function, {n: x[np.arange(len(_WHOLE)) % len(x)] for n, x in columns.items()}).arguments()
        with suppress(TypeError):  # a column may be an index
            return _Program(function, {n: np.roll(_FRACTIONS, k) for k, n in enumerate(names)}).arguments()
        return _Program(function, {n: np.roll(_WHOLE, k) for k, n in enumerate(names)}).arguments()


def _some_value(site: dict[str, Any]) -> Any:
    if site["type"] != "sample" or site["is_observed"] or site["value"] is not None:
        return None
    if site["fn"].support.is_discrete:
        raise ValueError(f"The site {site['name']!r} is discrete and not observed, but parameters must be continuous.")
    transform = dist.biject_to(site["fn"].support)
    shape = transform.inverse_shape(site["kwargs"].get("sample_shape", ()) + site["fn"].shape())
    return transform(0.3 + 0.1 * jnp.cos(jnp.arange(np.prod(shape, dtype=int))).reshape(shape))


def _log_prob(site: dict[str, Any]) -> Array:
    return site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"])


def _checked_log_prob(site: dict[str, Any]) -> Array:
    support = site["fn"].support
    possible = has_valid_arguments(site["fn"]) & (isinstance(site["fn"], dist.Unit) or support(site["value"]))
    return jnp.where(possible, _log_prob(site), -jnp.inf)


class _Program:
    def __init__(self, function: Callable[..., Any], rows: dict[str, np.ndarray]) -> None:
        self.function, self.rows = function, rows
        sites = self.sites({}, rows)
        self.point = {name: np.asarray(site["value"]) for name, site in sites.items() if not site["is_observed"]}
        self.observed = [name for name in sites if name not in self.point]
        if not self.observed:
            raise ValueError("The NumPyro model observes nothing: no sample site has obs=.")
        self.apart = [name for name in self.observed if self._reads_no_data(name)]

    def sites(self, p: Mapping[str, Any], rows: Mapping[str, Any]) -> dict[str, Any]:
        run = handlers.substitute(
            handlers.substitute(self.function, data={name: jnp.array(x) for name, x in p.items()}),
            substitute_fn=_some_value,
        )
        with handlers.block(), validation_enabled(False):  # a model around this one must not see its sites
            trace = handlers.trace(run).get_trace(**{name: jnp.array(rows[name]) for name in self.rows})
        return {name: site for name, site in trace.items() if site["type"] == "sample"}

    def arguments(self) -> dict[str, Any]:
        priors = {name: self._prior(name) for name in self.point}
        whole, fewer = (self._terms({n: x[:count] for n, x in self.rows.items()}) for count in (None, _FEWER))
        each = [self._terms({n: x[k : k + 1] for n, x in self.rows.items()}) for k in range(len(_WHOLE))]
        if all(_close(whole[name].sum(), sum(terms[name].sum() for terms in each)) for name in self.observed):
            response = self._response()
            form = (
                {"log_likelihood": self.log_likelihood}
                if response is None
                else {"likelihood": partial(self.likelihood, response), "response": response}
            )
            return {"prior": priors, **form}
        for name in self.observed:
            lost = len(whole[name]) - len(fewer[name]) if whole[name].ndim else 0
            if (
                not (lost == len(_WHOLE) - _FEWER and _close(whole[name][: len(fewer[name])], fewer[name]))
                and name not in self.apart
            ):
                raise ValueError(
                    f"At the site {name!r}, a row's term depends on later rows, as through a column's mean, so padding "
                    "would change it. Work such things out in the table, or write a log_joint_likelihood."
                )
        return {"prior": priors, "log_joint_likelihood": self.log_joint_likelihood}

    def _terms(self, rows: Mapping[str, Any]) -> dict[str, np.ndarray]:
        sites = self.sites(self.point, rows)
        return {name: np.asarray(_log_prob(sites[name])) for name in self.observed}

    def _reads_no_data(self, name: str) -> bool:
        return Staged(lambda rows: _log_prob(self.sites(self.point, rows)[name]), self.rows).is_constant

    def _prior(self, name: str) -> Any:
        def prior(p: Mapping[str, Any], rows: Mapping[str, Any] = self.rows) -> Any:
            site = self.sites(self.point | dict(p), rows)[name]
            return site["fn"].expand_by(site["kwargs"].get("sample_shape", ()))

        fewer = self.sites({}, {n: x[:_FEWER] for n, x in self.rows.items()})
        if jnp.shape(fewer[name]["value"]) != self.point[name].shape:
            raise ValueError(f"The site {name!r} has a value for each row, but sections differ in their rows.")
        if not Staged(lambda rows: jax.tree.leaves(prior({}, rows)), self.rows).is_constant:
            raise ValueError(f"The prior of {name!r} depends on the data. Use a prior by section for that.")

        def reads(other: str) -> bool:
            return not Staged(lambda x: jax.tree.leaves(prior({other: x})), self.point[other]).is_constant

        needed = tuple(filter(reads, list(self.point)[: list(self.point).index(name)]))
        return Given(needed, lambda *values: prior(dict(zip(needed, values, strict=True)))) if needed else prior({})

    def _response(self) -> str | None:
        """The column that the one observed site describes, if it is no more than that."""
        site = self.sites(self.point, self.rows)[self.observed[0]]
        for name, column in self.rows.items():
            if len(self.observed) == 1 and np.array_equal(site["value"], column) and column.ndim == 1:
                first = self.likelihood(name, self.point, {n: x[0] for n, x in self.rows.items()})
                plain = not isinstance(first, dist.MaskedDistribution) and site["scale"] is None
                alone = self._terms({n: x[:1] for n, x in self.rows.items()})[self.observed[0]]
                return name if plain and _close(first.log_prob(column[:1]).sum(), alone.sum()) else None
        return None

    def likelihood(self, response: str, p: Mapping[str, Any], row: Mapping[str, Any]) -> Any:
        rows = {name: jnp.ones(1) if name == response else jnp.asarray(row[name])[None] for name in self.rows}
        found = self.sites(p, rows)[self.observed[0]]["fn"]
        while isinstance(found, dist.ExpandedDistribution | dist.Independent):
            found = found.base_dist
        return found

    def log_likelihood(self, p: Mapping[str, Any], row: Mapping[str, Any]) -> Array:
        sites = self.sites(p, {name: row[name][None] for name in self.rows})
        return sum((jnp.sum(_checked_log_prob(sites[name])) for name in self.observed), jnp.zeros(()))

    def log_joint_likelihood(self, p: Mapping[str, Any], data: Mapping[str, Any], mask: Array) -> Array:
        """A site may be shorter than the rows, as a lagged one is."""
        sites, total = self.sites(p, data), jnp.zeros(())
        for name in self.observed:
            terms = _checked_log_prob(sites[name])
            if name not in self.apart:
                real = jnp.arange(len(terms)) < mask.sum() - (len(mask) - len(terms))
                terms = jnp.where(real, terms.reshape(len(terms), -1).sum(axis=1), 0)
            total += terms.sum()
        return total


def _close(first: Any, second: Any) -> bool:
    return bool(np.allclose(first, second, rtol=1e-9, atol=1e-9, equal_nan=True))
