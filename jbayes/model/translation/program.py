"""Run a NumPyro program at given parameters and rows, and read its sites."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, ShapeDtypeStruct
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.primitives import Messenger

from jbayes.priors.truncated import with_exact_tails
from jbayes.priors.validity import argument_checks
from jbayes.tables.naming import Missing

Values = Mapping[str, ArrayLike]

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Refusal(ValueError):
    """The program cannot be translated, and no other lengths or dtypes would change that."""


@contextmanager
def explained(rows: int) -> Iterator[None]:
    """Whatever the user's program raises becomes a ValueError with a reason."""
    try:
        yield
    except (Refusal, Missing):
        raise
    except _NEEDS_VALUES as error:
        raise Refusal(
            "The NumPyro model needs the values of its data or parameters in Python, as an if, a NumPy call or a "
            "boolean index does, so it cannot be traced. Use jnp.where and jax.numpy, and give sizes by name."
        ) from error
    except Exception as error:
        raise ValueError(
            f"The NumPyro model cannot be run on {rows} rows: {type(error).__name__}: {str(error).rstrip('.')}. "
            "A model that needs a column of vectors, or a fixed number of rows, also needs example=."
        ) from error


@dataclass(frozen=True)
class SampleSite:
    """One `numpyro.sample` statement, as a run of the program met it."""

    distribution: dist.Distribution
    value: Array
    scale: ArrayLike | None
    is_observed: bool

    def log_prob(self) -> Array:
        found = jnp.asarray(with_exact_tails(self.distribution).log_prob(self.value))
        return found if self.scale is None else found * self.scale

    def layers(self) -> list[dist.Distribution]:
        """The distribution, and those inside it that plates, `to_event` and masks have wrapped."""
        found = [self.distribution]
        while isinstance(found[-1], dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
            found.append(found[-1].base_dist)
        return found

    @property
    def is_weighted(self) -> bool:
        return self.scale is not None or any(isinstance(x, dist.MaskedDistribution) for x in self.layers())

    def checks(self) -> list[Array]:
        """Where the value is in the support and each argument is valid, or else is masked."""
        *wrappers, inner = self.layers()
        if isinstance(inner, dist.Unit):
            return []
        masks = [x for x in wrappers if isinstance(x, dist.MaskedDistribution)]
        # A mask lines up with a distribution's own arguments, but not with those of a mixture's components.
        found = [valid for name, valid in argument_checks(inner) if not masks or name in inner.arg_constraints]
        if inner.support is not None and not dist.constraints.is_dependent(inner.support):
            found.append(inner.support(self.value))
        for masked in masks:
            hidden = jnp.logical_not(masked._mask)
            hidden = hidden.reshape(hidden.shape + (1,) * (masked.event_dim - inner.event_dim))
            found = [jnp.logical_or(*jnp.broadcast_arrays(valid, hidden)) for valid in found]
        return [jnp.asarray(valid) for valid in found]

    def total(self) -> Array:
        possible = jnp.asarray(True)
        for valid in self.checks():
            possible &= valid.all()
        return jnp.where(possible, self.log_prob().sum(), -jnp.inf)


def inside(distribution: dist.Distribution, shape: tuple[int, ...], phase: ArrayLike = 0.0) -> Array:
    """A value in the support, at no special place."""
    transform = dist.biject_to(distribution.support)
    free = transform.inverse_shape(shape)
    return transform(0.4 * jnp.cos(phase + jnp.arange(1.0, 1 + math.prod(free))).reshape(free))


class _Reached(Exception):
    pass


class _Until(Messenger):
    """Ends a run once it has a site."""

    def __init__(self, name: str | None) -> None:
        super().__init__()
        self.name = name

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] == self.name:
            raise _Reached(msg)


@dataclass(frozen=True, eq=False)
class Program:
    """A NumPyro model, and what is known so far of its columns and latent sites."""

    function: Callable[..., object]
    columns: dict[str, ShapeDtypeStruct]  # at a length that it is known to run on
    shapes: dict[str, tuple[int, ...]] | None = None  # of the latent sites, once they are known
    stand_ins: tuple[str, ...] = ()  # the latent sites whose densities the likelihood carries

    @property
    def length(self) -> int:
        return next(iter(self.columns.values())).shape[0]

    def blank_rows(self, length: int | None = None) -> dict[str, Array]:
        length = self.length if length is None else length
        return {
            name: jnp.ones((length, *kind.shape[1:]), jax.dtypes.canonicalize_dtype(kind.dtype))
            for name, kind in self.columns.items()
        }

    def sites(self, p: Values, rows: Values, until: str | None = None, phase: ArrayLike = 0.0) -> dict[str, SampleSite]:
        """The sample sites, up to one of them. Latent ones that are not in `p` get some value in their support."""

        def some_value(site: dict[str, Any]) -> Array | None:
            if site["type"] != "sample" or site["is_observed"] or site["value"] is not None:
                return None
            if site["fn"].support.is_discrete:
                raise Refusal(
                    f"The site {site['name']!r} is discrete and not observed, but parameters must be continuous. "
                    "Sum it out, as a mixture distribution does."
                )
            return inside(site["fn"], site["kwargs"].get("sample_shape", ()) + site["fn"].shape(), phase)

        given = handlers.substitute(self.function, data={name: jnp.asarray(x) for name, x in p.items()})
        # A model around this one must not see its sites.
        with handlers.block(), handlers.trace() as trace:
            try:
                with _Until(until):
                    handlers.substitute(given, substitute_fn=some_value)(**{n: jnp.asarray(x) for n, x in rows.items()})
            except _Reached as reached:
                trace[until] = reached.args[0]
        return {name: _site(message) for name, message in trace.items() if message["type"] == "sample"}

    def likelihood_sites(self, p: Values, rows: Values) -> dict[str, SampleSite]:
        """The sites whose densities make up the likelihood."""
        sites = self.sites({name: p[name] for name in self.shapes or {}}, rows)
        check_latent_sites(self.shapes or {}, latent_shapes(sites))
        return {name: site for name, site in sites.items() if site.is_observed or name in self.stand_ins}

    def terms(self, by_site: Iterable[tuple[str, Array]]) -> Array:
        """The sum for the observed sites, then that for each stand-in. A new prior drops one of those."""
        sums = dict.fromkeys((None, *self.stand_ins), jnp.zeros(()))
        for name, term in by_site:
            sums[name if name in self.stand_ins else None] += term
        return jnp.stack(list(sums.values()))


def _site(message: dict[str, Any]) -> SampleSite:
    distribution = message["fn"]
    if not message["is_observed"] and message["kwargs"].get("sample_shape"):
        distribution = distribution.expand_by(message["kwargs"]["sample_shape"])
    return SampleSite(distribution, message["value"], message["scale"], message["is_observed"])


def latent_shapes(sites: Mapping[str, SampleSite]) -> dict[str, tuple[int, ...]]:
    return {name: jnp.shape(site.value) for name, site in sites.items() if not site.is_observed}


def check_latent_sites(first: Mapping[str, tuple[int, ...]], second: Mapping[str, tuple[int, ...]]) -> None:
    """Raise unless the latent sites have the same shapes in two runs, on different numbers of rows."""
    for name in {**first, **second}:
        if first.get(name) != second.get(name):
            raise Refusal(
                f"The latent site {name!r} changes with the number of rows, as one with a value for each row does, "
                "but sections differ in their rows."
            )
