"""Trace all the code that a user has put into a model. The trace is all that the engines know of that code.

To *pin* a distribution of the user's own class is to replace its methods by their traces, since they are code too.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct
from jax.typing import ArrayLike
from jaxtyping import PyTree
from numpyro.distributions import Distribution

from jbayes._jax.traces import Offer, Traced, holds_code_from_outside
from jbayes.model.beliefs import Model, check_prior, check_priors
from jbayes.model.sharing import Known
from jbayes.model.space import Shapes
from jbayes.priors import NaturalConjugate
from jbayes.priors.dependent import Given, parents_first, resolve
from jbayes.priors.packing import Pinned, pack, unpack
from jbayes.priors.spread import moments_of
from jbayes.priors.truncated import with_exact_tails
from jbayes.tables.naming import Missing

_KNOWN_CODE = ("numpyro", "jbayes")


class ParameterTypes(dict[str, ShapeDtypeStruct]):
    """The parameters, as they are offered to a user's function."""

    @classmethod
    def of(cls, shapes: Shapes) -> "ParameterTypes":
        return cls({name: _floats(shape) for name, shape in shapes.items()})

    def __missing__(self, name: str) -> ShapeDtypeStruct:
        raise Missing(f"The function reads p[{name!r}], but {name!r} has no prior. The parameters are {list(self)}.")


class _Columns(Mapping[str, ShapeDtypeStruct]):
    """A row's columns, at some length."""

    def __init__(self, row: Offer, length: int) -> None:
        self._row, self._length = row, length

    def __getitem__(self, name: str) -> ShapeDtypeStruct:
        return ShapeDtypeStruct((self._length, *self._row[name].shape), self._row[name].dtype)

    def __iter__(self) -> Iterator[str]:
        return iter(self._row)

    def __len__(self) -> int:
        return len(self._row)


def trace(model: Model, row: Offer, attributes: Offer, lengths: Sequence[int]) -> Model:
    """The same model, with each of the user's functions replaced by its trace. One that is traced already stays so.

    Args:
        lengths: the numbers of rows that a joint likelihood will be shown.
    """
    form, numbers, shapes = model.form, model.numbers, dict[str, tuple[int, ...]]()
    if form.names is not None:
        packed = dict(zip(form.names, numbers or (), strict=True))

        def pin_packed(name: str, prior: Distribution) -> PyTree:
            return _pin_packed(packed[name], prior)

        def trace_packed() -> None:
            packed.update(_trace_priors(model.packed_priors, shapes, pin_packed))

        jax.eval_shape(trace_packed)  # outside a trace, NumPyro's checks would each be compiled
        numbers = tuple(packed.values())
    shared = {name: shapes[name] for name in form.shared}
    if form.by_section is not None:
        finish = partial(_trace_priors, shapes=shapes, pin=_pin, shared=form.shared)
        offer: Offer = ChainMap(ParameterTypes.of(shared).copy(), attributes) if shared else attributes  # type: ignore[arg-type]
        by_section = Traced.of(form.by_section, offer, finish=finish)
        if by_section is form.by_section:  # it was traced before, so only a replay shows the shapes
            Traced.of(by_section.__call__, offer, finish=finish)
        form = replace(form, by_section=by_section)

    family = form.family.traced(_trace_of_a_number, partial(Traced.of, finish=_pin_likelihood), row)
    p = ParameterTypes.of(shapes)
    changes: dict[str, Any] = {}
    for name in "likelihood", "log_likelihood", "log_joint_likelihood":
        function = getattr(form, name)
        if function is form.family:
            changes[name] = family
        elif function is not None and name == "log_joint_likelihood":
            for length in lengths:
                function = Traced.of(function, p, _Columns(row, length), ShapeDtypeStruct((length,), bool))
            changes[name] = function
        elif function is not None:
            changes[name] = Traced.of(function, p, row, finish=_pin_likelihood)
    known = model.known or (Known({name: np.ones(shape) for name, shape in shared.items()}) if shared else None)
    return Model.tree_unflatten(replace(form, family=family, **changes), (numbers, known))


def _floats(shape: tuple[int, ...] = ()) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, jnp.result_type(float))


def _trace_of_a_number(function: Callable[[jax.Array], ArrayLike]) -> Traced:
    """The trace of a function of one number. It also covers float64, in which closed forms are worked out."""
    traced = Traced.of(function, _floats())
    with jax.enable_x64(True):
        return Traced.of(traced, _floats())


def _trace_priors(
    stated: Any,
    shapes: dict[str, tuple[int, ...]],
    pin: Callable[[str, Distribution], PyTree],
    shared: Sequence[str] = (),
) -> Any:
    """The stated prior with each `Given` traced and each distribution pinned. It also fills in `shapes`."""
    if not isinstance(stated, Mapping):
        return stated
    check_priors(stated, shared)
    traced = dict(stated)
    for name in parents_first(stated, shared):
        prior = stated[name]
        if isinstance(prior, Given):
            parents = {parent: _floats(shapes[parent]) for parent in prior.names}
            traced[name] = replace(
                prior, function=Traced.of(prior.function, *parents.values(), finish=partial(_pin, name))
            )
            prior = resolve(traced[name], {parent: jnp.ones(kind.shape) for parent, kind in parents.items()})
        else:
            traced[name] = pin(name, prior)
        shapes[name] = prior.shape()
    return traced


def _pin(name: str, prior: Distribution) -> Distribution:
    """The prior, with any code of the user's in it traced."""
    check_prior(name, prior)
    if isinstance(prior, NaturalConjugate):
        return NaturalConjugate(prior.k1, prior.k2, prior.support, prior.h and Traced.of(prior.h, _floats()))
    if holds_code_from_outside(prior, _KNOWN_CODE):
        return _with_traced_methods(prior, ["log_prob"])
    return prior


def _pin_packed(packed: PyTree, prior: Distribution) -> PyTree:
    """As `_pin`, for a packed prior. Its numbers stay data, so that new ones compile nothing."""
    if isinstance(packed, Pinned):
        return packed
    if isinstance(prior, NaturalConjugate):
        if prior.h is None:
            return packed
        return pack(NaturalConjugate(prior.k1, prior.k2, prior.support, Traced.of(prior.h, _floats())))
    if not holds_code_from_outside(prior, _KNOWN_CODE):
        return packed
    leaves, structure = jax.tree.flatten(packed)

    def log_prob(value: jax.Array, *numbers: jax.Array) -> jax.Array:
        return with_exact_tails(unpack(jax.tree.unflatten(structure, numbers))).log_prob(value)

    examples = (ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)) for x in leaves)
    return Pinned(packed, Traced.of(log_prob, _floats(prior.shape()), *examples))


def _pin_likelihood(found: object) -> object:
    if not isinstance(found, Distribution) or not holds_code_from_outside(found, _KNOWN_CODE):
        return found
    pinned = _with_traced_methods(found, ["log_prob", "cdf", "icdf"])
    pinned.traced_moments = moments_of(pinned)
    return pinned


def _with_traced_methods(distribution: Distribution, methods: list[str]) -> Distribution:
    """A copy, on which those of the methods that it has are traces."""
    distribution = with_exact_tails(distribution)
    pinned = object.__new__(type(distribution))
    vars(pinned).update(vars(distribution))
    for name in methods:
        try:
            setattr(pinned, name, Traced.of(getattr(distribution, name), _floats(distribution.shape())))
        except (NotImplementedError, ImportError, TypeError):  # TypeError: it takes only whole numbers
            continue
    return pinned
