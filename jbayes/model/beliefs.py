"""What is believed: a likelihood and a prior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Delta, Distribution

from jbayes._jax import host
from jbayes._jax.graph import is_traced
from jbayes.model.family import Family, OwnModel
from jbayes.model.section import Row, Section
from jbayes.model.status import Status
from jbayes.model.translation import translate
from jbayes.priors.dependent import Given, parents_first
from jbayes.priors.packing import pack, unpack
from jbayes.priors.truncated import with_exact_tails
from jbayes.priors.validity import argument_checks, has_valid_arguments

CANNOT_PREDICT = "Only a model with likelihood= can predict: a log likelihood gives no distribution."
_DERIVED = "by_section", "names", "linear_is_proven"  # the fields of a form that are no arguments


@dataclass(frozen=True)
class _Form:
    """All of a model but its prior's numbers: what decides the compiled program."""

    likelihood: Callable[..., Any] | None
    log_likelihood: Callable[..., Any] | None
    log_joint_likelihood: Callable[..., Any] | None
    response: str | None
    linear: tuple[str, ...]
    family: Family
    by_section: Callable[..., Any] | None
    names: tuple[str, ...] | None  # of a prior that is a dict, whose order a pytree would lose
    linear_is_proven: bool = False


@jax.tree_util.register_pytree_node_class
class Model:
    """A likelihood, in one of three forms, and a prior.

    Args:
        likelihood: `(p, row) -> distribution` of the column `response`.
        log_likelihood: `(p, row) -> number`. Such a model cannot predict.
        log_joint_likelihood: `(p, data, mask) -> number`, for rows that depend on each other.
        response: the column that is observed. Rows that lack it are dropped.
        prior: a dict of NumPyro distributions and `given` priors, or a function of the section that returns one.
        linear: parameters to integrate out exactly. The log posterior must be quadratic in them, which is checked.
        family: the extra knowledge of a ready model.

    A model is a pytree whose leaves are its prior's numbers.

    >>> Model(likelihood=lambda p, row: dist.Poisson(p["rate"]), response="cracks", prior={"rate": dist.Gamma(2, 1)})
    """

    def __init__(
        self,
        *,
        prior: Any,
        likelihood: Callable[..., Any] | None = None,
        response: str | None = None,
        log_likelihood: Callable[..., Any] | None = None,
        log_joint_likelihood: Callable[..., Any] | None = None,
        linear: Sequence[str] = (),
        family: Family | None = None,
    ) -> None:
        forms = [form for form in (likelihood, log_likelihood, log_joint_likelihood) if form is not None]
        if len(forms) != 1 or not callable(forms[0]):
            raise ValueError("Give exactly one function, as likelihood, log_likelihood or log_joint_likelihood.")
        if likelihood is not None and response is None:
            raise ValueError("likelihood= needs response=, the name of the column that it describes.")
        if hasattr(prior, "misfit"):
            raise TypeError("The prior is an elicitation's result. Give its .prior.")
        linear = (linear,) if isinstance(linear, str) else tuple(dict.fromkeys(linear or ()))
        by_section = prior if callable(prior) and not isinstance(prior, Distribution) else None
        names = tuple(prior) if isinstance(prior, Mapping) else None
        family = family or OwnModel()
        self.form = _Form(likelihood, log_likelihood, log_joint_likelihood, response, linear, family, by_section, names)
        if names is not None or (by_section is None and not family.is_ready):
            check_priors(family.priors(prior))
        self.numbers = None if by_section else pack(tuple(prior.values()) if names else prior)

    @classmethod
    def from_numpyro(
        cls, model: Callable[..., Any], *, linear: Sequence[str] = (), example: Any = None, **fixed: Any
    ) -> "Model":
        """A NumPyro model of one section. Its arguments with no default, or a default of None, are the columns.

        Args:
            example: some rows of data, by column, of which only the shapes are read. It is needed only where a column
                holds a vector for each row.
            fixed: values for its other arguments.
        """
        return cls(**translate(model, example, fixed), linear=linear)

    @property
    def response(self) -> str | None:
        return self.form.response

    @property
    def family(self) -> Family:
        return self.form.family

    @property
    def prior(self) -> Any:
        """The prior as it was stated."""
        if self.form.by_section:
            return self.form.by_section
        stated = unpack(self.numbers)
        return dict(zip(self.form.names, stated, strict=True)) if self.form.names else stated

    def with_prior(self, prior: Any, *, family: Family | None = None) -> "Model":
        """The same likelihood under another prior. `family` is as in `Model`, and by default follows the prior."""
        form = {name: value for name, value in vars(self.form).items() if name not in _DERIVED}
        form["family"] = family or self.family.under(prior)
        return Model(prior=prior, **form)

    def with_proven_linear(self, names: tuple[str, ...]) -> "Model":
        """For the engines, which then check no claim."""
        return Model.tree_unflatten(replace(self.form, linear=names, linear_is_proven=True), (self.numbers,))

    def refusal(self) -> ValueError:
        """The error for `Status.INVALID_MODEL`."""
        claim = f"Cannot integrate out {list(self.form.linear)}" if self.form.linear else "Cannot use this model"
        return ValueError(f"{claim}: {Status.INVALID_MODEL.advice}.")

    def stated_prior(self, attributes: Row) -> Any:
        return self.prior(attributes) if self.form.by_section else self.prior

    def priors(self, attributes: Row) -> Mapping[str, Any]:
        """One distribution or `given` for each parameter of a section."""
        priors = self.family.priors(self.stated_prior(attributes))
        check_priors(priors)
        return priors

    def linear(self, attributes: Row) -> tuple[str, ...]:
        return self.form.linear or tuple(self.family.linear(self.stated_prior(attributes)))

    def has_closed_form(self, attributes: Row) -> bool:
        return self.family.conjugate(self.stated_prior(attributes)) is not None

    def observation(self, p: Mapping[str, Any], row: Row) -> Distribution:
        """The distribution of a row's response."""
        found = self.family.predictive(p, row)
        if found is None and self.form.likelihood is None:
            raise ValueError(CANNOT_PREDICT)
        found = self.form.likelihood(p, row) if found is None and self.form.likelihood else found
        if not isinstance(found, Distribution):
            raise TypeError("likelihood= must return a NumPyro distribution. For a number, use log_likelihood=.")
        return with_exact_tails(found)

    def row_log_likelihood(self, p: Mapping[str, Any], row: Row) -> Array:
        if self.form.log_likelihood:
            term = jnp.asarray(self.form.log_likelihood(p, row))
            if term.size != 1:
                raise ValueError(f"log_likelihood must give one number a row, not an array of shape {term.shape}.")
            return term
        found, value = self.observation(p, row), row[str(self.response)]
        if np.prod(found.shape()) > np.prod(jnp.shape(value)):
            raise ValueError(f"The likelihood of one row has shape {found.shape()}, but the response does not.")
        possible = has_valid_arguments(found) & jnp.all(found.support(value))  # type: ignore[misc]
        return jnp.where(possible, jnp.sum(found.log_prob(value)), -jnp.inf)

    def log_likelihood(
        self, p: Mapping[str, Any], section: Section, looped: bool = True, saturate: bool = False
    ) -> Array:
        if self.form.log_joint_likelihood is None:
            return section.total(lambda row: self.row_log_likelihood(p, row), looped, saturate)
        joint = self.form.log_joint_likelihood
        terms = host.kernel(lambda: jnp.asarray(joint(p, section.rows, section.mask), float))
        return self.family.joint_total(terms, section.mask)

    def tree_flatten(self) -> tuple[tuple[Any], _Form]:
        return (self.numbers,), self.form

    @classmethod
    def tree_unflatten(cls, form: _Form, children: tuple[Any]) -> "Model":
        model = object.__new__(cls)
        model.form, (model.numbers,) = form, children
        return model


def check_priors(priors: Any) -> None:
    if not isinstance(priors, Mapping) or not priors:
        raise TypeError(f"The prior must be a dict with a distribution for each parameter, not {priors!r}.")
    for name, prior in priors.items():
        if not isinstance(prior, Given):
            check_prior(name, prior)
    parents_first(priors)


def check_prior(name: str, prior: Any) -> None:
    if hasattr(prior, "misfit"):
        raise TypeError(f"The prior of {name!r} is an elicitation's result. Give its .prior.")
    if not isinstance(prior, Distribution):
        raise TypeError(f"The prior of {name!r} must be a NumPyro distribution, not {prior!r}.")
    if _has_point_mass(prior):
        raise ValueError(
            f"The prior of {name!r} fixes its value (dist.Delta), but parameters must have a density. In a likelihood "
            f"of your own, write the number in place of p[{name!r}] and leave {name!r} out of the prior. In a ready "
            "model, give it as an argument where there is one for it, and else use a narrow prior, such as "
            "dist.Uniform(0.999 * value, 1.001 * value)."
        )
    if prior.support is None or prior.support.is_discrete:
        raise ValueError(f"The prior of {name!r} is discrete, but parameters must be continuous.")
    for argument, valid in argument_checks(prior):
        if not is_traced(valid) and not np.all(valid):
            raise ValueError(f"The prior of {name!r} is invalid: see the {argument} of its {type(prior).__name__}.")


def _has_point_mass(prior: object) -> bool:
    """At any depth: expanded, transformed or as a component of a mixture."""
    if isinstance(prior, list | tuple):
        return any(map(_has_point_mass, prior))
    return isinstance(prior, Delta) or (isinstance(prior, Distribution) and _has_point_mass([*vars(prior).values()]))
