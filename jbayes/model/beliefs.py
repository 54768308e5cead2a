"""What is believed: a likelihood and a prior."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree
from numpyro.distributions import Delta, Distribution

from jbayes._jax import host
from jbayes._jax.graph import is_traced
from jbayes.model import weights
from jbayes.model.description import describe
from jbayes.model.family import Family, OwnModel, StatedPrior
from jbayes.model.section import Row, Section
from jbayes.model.sharing import AllPriors, Known, Prior, Priors, Shared, SharedPoints, Values, conditioned
from jbayes.model.status import Status
from jbayes.model.translation import translate
from jbayes.priors.dependent import Given, parents, parents_first
from jbayes.priors.packing import pack, unpack
from jbayes.priors.truncated import with_exact_tails
from jbayes.priors.validity import argument_checks, has_valid_arguments
from jbayes.tables.frames import NativeTable

CANNOT_PREDICT = "Only a model with likelihood= can predict: a log likelihood gives no distribution."
# The fields of `_ModelStructure` that are not passed on to `Model` as they stand.
_DERIVED = "by_section", "names", "shared", "linear_is_proven", "weight"

PriorBySection = Callable[[Row], StatedPrior]


@dataclass(frozen=True)
class _ModelStructure:
    """All of a model but its prior's numbers: what decides the compiled program."""

    likelihood: Callable[..., Distribution] | None
    log_likelihood: Callable[..., ArrayLike] | None
    log_joint_likelihood: Callable[..., ArrayLike] | None
    response: str | None
    linear: tuple[str, ...]
    family: Family
    by_section: PriorBySection | None
    names: tuple[str, ...] | None  # of the priors that are packed from a dict, whose order a pytree would lose
    shared: tuple[str, ...]  # the shared parameters, which come first in `names`
    linear_is_proven: bool = False
    weight: str | None = None  # the column that says how many units a row stands for


@jax.tree_util.register_pytree_node_class
class Model:
    """A likelihood, in one of three forms, and a prior.

    In the functions, `p` is a dict of the parameters and `row` a dict of one row's values. Write them with `jax.numpy`.
    A model is a pytree whose leaves are its prior's numbers, so new numbers compile nothing.

    Args:
        prior: A dict with a NumPyro distribution or a `given` prior for each parameter, or a function of the section
            that returns such a dict.
        likelihood: A function `(p, row)` that gives the NumPyro distribution of the column `response`.
        response: The column that is observed. Rows that lack it are dropped.
        log_likelihood: A function `(p, row)` that gives one row's log likelihood. Such a model cannot predict.
        log_joint_likelihood: A function `(p, data, mask)` that gives the log likelihood of a whole section, for rows
            that depend on each other. The columns in `data` are padded, and `mask` marks the real rows.
        shared: Priors, as in `prior`, of parameters that all sections have in common. The likelihood reads them from
            `p`, and a section's priors may be `given` them.
        linear: The parameters to integrate out exactly. The log posterior must be quadratic in them, which is checked.
        family: What a ready model knows beyond its likelihood, such as a closed form. Leave it out for your own model.

    Example:
        >>> cracking = jb.Model(
        ...     likelihood=lambda p, row: dist.Poisson(p["rate"] * row["km"]),
        ...     response="cracks",
        ...     prior={"rate": dist.Gamma(2, 1)},
        ... )
        >>> print(cracking)
        Model
          likelihood: <lambda>
          response: 'cracks'
          prior:
            rate ~ Gamma(concentration=2, rate=1)
    """

    def __init__(
        self,
        *,
        prior: StatedPrior | PriorBySection,
        likelihood: Callable[..., Distribution] | None = None,
        response: str | None = None,
        log_likelihood: Callable[..., ArrayLike] | None = None,
        log_joint_likelihood: Callable[..., ArrayLike] | None = None,
        shared: Shared = None,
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
        stated = prior if shared is None else _with_shared(prior, shared, linear)
        names = tuple(stated) if isinstance(stated, Mapping) else None
        given_family = family
        family = (family or OwnModel()).sharing(tuple(shared or ()))
        # A ready model is its own likelihood.
        functions: list[Any] = [
            family if f is not None and f is given_family else f
            for f in (likelihood, log_likelihood, log_joint_likelihood)
        ]
        self.form = _ModelStructure(
            functions[0], functions[1], functions[2], response, linear, family, by_section, names, tuple(shared or ())
        )
        if by_section is None and (names is not None or not family.is_ready):
            check_priors(self._by_parameter(prior, shared or {}), shared or ())
        self.numbers: PyTree
        if isinstance(stated, Mapping) and names:
            self.numbers = pack(tuple(stated.values()))
        else:
            self.numbers = None if by_section else pack(stated)
        self.known: Known | None = None

    @classmethod
    def from_numpyro(
        cls, model: Callable[..., object], *, linear: Sequence[str] = (), example: NativeTable = None, **fixed: object
    ) -> "Model":
        """Read a NumPyro model of one section as a `Model`.

        Args:
            model: The NumPyro model. Its arguments with no default, or with a default of None, are the columns.
            linear: The parameters to integrate out exactly, as in `Model`.
            example: Some rows of data, by column, of which only the shapes are read. It is needed only where a column
                holds a vector for each row, or where the model takes a fixed number of rows.
            **fixed: Values for the model's other arguments.

        Returns:
            A model whose parameters are the latent sites. It can predict if its rows are independent and its one
            observed site is a column as it stands.

        Example:
            >>> import numpyro
            >>> def cracking(cracks=None):
            ...     rate = numpyro.sample("rate", dist.Gamma(2, 1))
            ...     numpyro.sample("cracks", dist.Poisson(rate), obs=cracks)
            >>> translated = jb.Model.from_numpyro(cracking)
            >>> translated.response, list(translated.prior)
            ('cracks', ['rate'])
        """
        return cls(**translate(model, example, fixed), linear=linear)

    @property
    def response(self) -> str | None:
        """The name of the observed column, or None if the model names none."""
        return self.form.response

    @property
    def weight(self) -> str | None:
        return self.form.weight

    @property
    def family(self) -> Family:
        return self.form.family

    @property
    def prior(self) -> Any:
        """The prior of a section's own parameters, in the form in which it was stated.

        That is a dict by parameter, a function of the section, or one object such as a `NormalInverseGamma`.
        """
        if self.form.by_section:
            return self.form.by_section
        if self.form.names is None:
            return unpack(self.numbers)
        return {name: prior for name, prior in self.packed_priors.items() if name not in self.form.shared}

    @property
    def shared(self) -> dict[str, Prior]:
        """The priors of the parameters that sections share, by name. The dict is empty if they share none."""
        return dict(list(self.packed_priors.items())[: len(self.form.shared)]) if self.form.shared else {}

    @property
    def shared_points(self) -> SharedPoints | None:
        """The posterior of the parameters that sections share, in the model of a pooled fit."""
        return self.known.points if self.known is not None and self.form.shared else None

    @property
    def packed_priors(self) -> dict[str, Prior]:
        """The priors that were stated by name, with the shared ones first."""
        return dict(zip(self.form.names or (), unpack(self.numbers or ()), strict=True))

    def with_prior(
        self, prior: StatedPrior | PriorBySection, *, shared: Shared = None, family: Family | None = None
    ) -> "Model":
        """Give the same likelihood another prior.

        Args:
            prior: The new prior of all of a section's own parameters, as in `Model`.
            shared: New priors of the shared parameters, as in `Model`. By default they stay as they are.
            family: As in `Model`. By default it follows the prior.

        Returns:
            A new model. This one does not change.

        Example:
            >>> steeper = model.with_prior(model.prior | {"rate": dist.Normal(0.1, 0.03)})
            >>> print(f"{steeper.prior['rate'].mean:.2f}")
            0.10
        """
        form = {name: value for name, value in vars(self.form).items() if name not in _DERIVED}
        form["family"] = family or self.family.under(prior)
        found = Model(prior=prior, shared=(self.shared if shared is None else shared) or None, **form)
        found = found.weighted_by(self.weight)
        return found.knowing(self.known) if shared is None else found

    def weighted_by(self, weight: str | None) -> "Model":
        """For `fit` and `infer`: the model of rows that each stand for as many units as this column says."""
        weights.check_argument(weight, self.form.log_joint_likelihood is not None)
        return Model.tree_unflatten(replace(self.form, weight=weight), (self.numbers, self.known))

    def with_proven_linear(self, names: tuple[str, ...]) -> "Model":
        """The model with these parameters as `linear=`. Its trace has proved that, so the engines do not check it."""
        return Model.tree_unflatten(replace(self.form, linear=names, linear_is_proven=True), (self.numbers, self.known))

    def knowing(self, known: Known | None) -> "Model":
        return Model.tree_unflatten(self.form, (self.numbers, known))

    def given(self, values: Values) -> "Model":
        """With its shared parameters at these values. To the engines it is then a model like any other."""
        return self.knowing(Known(values))

    def with_known_values(self, p: Mapping[str, Array]) -> Mapping[str, Array]:
        """`p`, with the values of any shared parameters that it lacks."""
        return p if self.known is None else ChainMap(p, self.known.values)  # type: ignore[arg-type]

    def refusal(self) -> ValueError:
        """The error for `Status.INVALID_MODEL`."""
        claim = f"Cannot integrate out {list(self.form.linear)}" if self.form.linear else "Cannot use this model"
        return ValueError(f"{claim}: {Status.INVALID_MODEL.advice}.")

    def stated_prior(self, attributes: Row) -> StatedPrior:
        """The prior of the section that has these attributes, as it was stated."""
        return self.prior(self.with_known_values(attributes)) if self.form.by_section else self.prior

    def _by_parameter(self, stated: StatedPrior, shared: Priors) -> Priors:
        if not shared or not isinstance(stated, Mapping):
            return self.family.priors(stated)
        _check_apart(stated, shared)
        priors = self.family.priors(AllPriors({**shared, **stated}))
        if unread := [name for name in stated if name not in priors]:
            raise ValueError(f"The prior names {unread}, but this model's parameters are {list(priors)}.")
        return {name: prior for name, prior in priors.items() if name not in shared}

    def priors(self, attributes: Row) -> Priors:
        """One distribution or `given` for each of a section's own parameters."""
        priors = self._by_parameter(self.stated_prior(attributes), self.shared)
        check_priors(priors, self.form.shared)
        if self.known is None:
            return priors
        return {name: conditioned(prior, self.known.values) for name, prior in priors.items()}

    def linear(self, attributes: Row) -> tuple[str, ...]:
        """The parameters to integrate out: those in `linear=`, or else those that a ready model knows of."""
        stated = self.stated_prior(attributes)
        is_known_to_family = not (self.form.shared and isinstance(stated, Mapping))
        return self.form.linear or tuple(self.family.linear(stated) if is_known_to_family else ())

    def has_closed_form(self, attributes: Row) -> bool:
        return not self.form.shared and self.family.conjugate(self.stated_prior(attributes)) is not None

    def observation(self, p: Mapping[str, Array], row: Row) -> Distribution:
        """The distribution of a row's response."""
        p = self.with_known_values(p)
        found = self.family.predictive(p, row)
        if found is None and self.form.likelihood is None:
            raise ValueError(CANNOT_PREDICT)
        if found is None and self.form.likelihood:
            found = self.form.likelihood(p, row)
        if not isinstance(found, Distribution):
            raise TypeError("likelihood= must return a NumPyro distribution. For a number, use log_likelihood=.")
        return with_exact_tails(found)

    def row_log_likelihood(self, p: Mapping[str, Array], row: Row) -> Array:
        """The log likelihood of one row, counted once whatever its weight."""
        if self.form.log_likelihood:
            term = jnp.asarray(self.form.log_likelihood(self.with_known_values(p), row))
            if term.size != 1:
                raise ValueError(f"log_likelihood must give one number a row, not an array of shape {term.shape}.")
            return term
        found, value = self.observation(p, row), row[str(self.response)]
        if np.prod(found.shape()) > np.prod(jnp.shape(value)):
            raise ValueError(f"The likelihood of one row has shape {found.shape()}, but the response does not.")
        possible = has_valid_arguments(found) & jnp.all(found.support(value))  # type: ignore[misc]
        return jnp.where(possible, jnp.sum(found.log_prob(value)), -jnp.inf)

    def log_likelihood(
        self, p: Mapping[str, Array], section: Section, looped: bool = True, saturate: bool = False
    ) -> Float[Array, ""]:
        """The log likelihood of a whole section. `looped` and `saturate` are passed to `Section.total`."""
        if self.form.log_joint_likelihood is None:
            return weights.total(self.weight, section, lambda row: self.row_log_likelihood(p, row), looped, saturate)
        joint, p = self.form.log_joint_likelihood, self.with_known_values(p)
        terms = host.kernel(lambda: jnp.asarray(joint(p, section.rows, section.mask), float))
        return self.family.joint_total(terms, section.mask)

    def __repr__(self) -> str:
        return describe(self)

    def tree_flatten(self) -> tuple[tuple[PyTree, Known | None], _ModelStructure]:
        return (self.numbers, self.known), self.form

    @classmethod
    def tree_unflatten(cls, form: _ModelStructure, children: tuple[PyTree, Known | None]) -> "Model":
        model = object.__new__(cls)
        model.form, (model.numbers, model.known) = form, children
        return model


def _with_shared(prior: object, shared: Priors, linear: Sequence[str]) -> dict[str, Prior]:
    """All the priors that are stated by name."""
    if not isinstance(shared, Mapping) or not shared:
        raise TypeError(f"shared= must be a dict with a distribution for each parameter, not {shared!r}.")
    for name, stated in shared.items():
        if outside := [parent for parent in parents(stated) if parent not in shared]:
            raise ValueError(f"{name!r} is shared, so its prior cannot be given {outside}, which is not.")
        if name in linear:
            raise ValueError(f"{name!r} is shared, so leave it out of linear=.")
    check_priors(shared)
    if isinstance(prior, Mapping) and not prior:
        raise ValueError("Every parameter is shared. State them as prior=, and fit with by=None.")
    if not isinstance(prior, Mapping) and (not callable(prior) or isinstance(prior, Distribution)):
        raise TypeError(f"Beside shared=, the prior must be a dict or a function of the section, not {prior!r}.")
    return {**shared, **(prior if isinstance(prior, Mapping) else {})}


def _check_apart(own: Priors, shared: Priors) -> None:
    if both := [name for name in own if name in shared]:
        raise ValueError(f"{both} cannot be in both prior= and shared=.")


def check_priors(priors: object, shared: Collection[str] = ()) -> None:
    if not isinstance(priors, Mapping) or not priors:
        raise TypeError(f"The prior must be a dict with a distribution for each parameter, not {priors!r}.")
    for name, prior in priors.items():
        if not isinstance(prior, Given):
            check_prior(name, prior)
    parents_first(priors, shared)


def check_prior(name: str, prior: object) -> None:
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
    """Whether it holds a `Delta` at any depth: expanded, transformed or as a component of a mixture."""
    if isinstance(prior, list | tuple):
        return any(map(_has_point_mass, prior))
    return isinstance(prior, Delta) or (isinstance(prior, Distribution) and _has_point_mass([*vars(prior).values()]))
