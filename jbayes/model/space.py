"""The parameters of a model, and the unconstrained coordinates that engines move in.

An *element* is one scalar of a parameter, such as `b[1]`. A parameter is *linear* if it is integrated out, and else
*free*. Only free parameters have coordinates, which are called `u`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, xlog1py, xlogy
from jaxtyping import Bool, Float
from numpyro.distributions import Beta, Distribution, biject_to
from numpyro.distributions.transforms import IdentityTransform, Transform

from jbayes._jax import host
from jbayes.model.beliefs import check_prior
from jbayes.model.sharing import Priors
from jbayes.priors.dependent import Given, parents, parents_first, resolve
from jbayes.priors.improper import is_proper, log_mass
from jbayes.priors.spread import centre_and_spread, components, elementwise, is_normal_or_flat, is_real
from jbayes.priors.validity import has_valid_arguments

Parameters = dict[str, Array]
# Scalars, in one array or apart. Apart, `vmap` computes each term only along the axes that it depends on.
Scalars = Array | Sequence[Array]
Shapes = Mapping[str, tuple[int, ...]]

MOST_LINEAR = 512  # elements. A node costs the cube of their number, and this many take a section minutes.


def elements(parameters: Mapping[str, Array], names: Iterable[str]) -> list[Array]:
    """Every element as a scalar. Under `vmap` each is then a contiguous vector, which XLA vectorises."""
    return [
        x for name in names for x in (jnp.ravel(parameters[name]) if jnp.ndim(parameters[name]) else [parameters[name]])
    ]


def as_vector(parameters: Mapping[str, Array], names: Iterable[str]) -> Float[Array, " elements"]:
    """Every element, in one array."""
    return jnp.concatenate([jnp.ravel(parameters[name]) for name in names])


def assemble(values: Scalars, shapes: Shapes) -> Parameters:
    """The parameters from their elements, which are in a list or along the first axis of an array."""
    parameters, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        if shape:
            part = jnp.asarray(values[start:stop])
            parameters[name] = jnp.reshape(part, shape + part.shape[1:])
        else:
            parameters[name] = values[start]
        start = stop
    return parameters


def labels(shapes: Shapes) -> list[str]:
    """The name of each element, such as `b[0]`, `b[1]` and `sigma`."""
    return [
        f"{name}[{','.join(map(str, index))}]" if shape else name
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    ]


class Space:
    """Coordinates for the parameters that are not integrated out. With `plain`, they are the parameters themselves.

    They are in the order of the priors, with those in `last` at the end and each after those that it depends on.

    Each element also has a *marginal scale*, on which its quantiles are found: its own coordinate where it has one
    that no other element touches, and else its value.
    """

    def __init__(
        self, priors: Priors, linear: Sequence[str] = (), plain: bool = False, last: Sequence[str] = ()
    ) -> None:
        _check_linear(priors, linear)
        self.priors, self.plain = priors, plain
        self.order = parents_first(dict(sorted(priors.items(), key=lambda item: item[0] in last)))
        self.free_shapes: dict[str, tuple[int, ...]] = {}
        self.marginal_transforms: dict[str, Transform] = {}  # from the marginal scale to the value
        self.typical: Parameters = {}  # each parameter at the centre of its prior
        self.linear_spread: Parameters = {}
        self.components: dict[int, list[Array]] = {}  # centres and spreads, for coordinates with a mixture prior
        self.proper: Array | bool = True  # a plain False if the prior is improper whatever its numbers
        self.valid: Array | bool = True  # whether the priors' arguments are valid
        centres, spreads = [], []
        warped: list[bool] = []
        half_line: list[bool] = []
        for name in self.order:
            prior = resolve(priors[name], self.typical)
            check_prior(name, prior)
            centre, spread = lax.stop_gradient(centre_and_spread(prior))
            transform = biject_to(prior.support)
            self.typical[name] = lax.stop_gradient(transform(centre))
            self.proper = _both(self.proper, is_proper(prior))
            self.valid &= has_valid_arguments(prior)
            if name in linear:
                if not is_normal_or_flat(prior):
                    raise ValueError(f"{name!r} is in linear=, so its prior must be normal or flat on the real line.")
                self.linear_spread[name] = jnp.where(jnp.isnan(spread), 1, spread)
                continue
            self.free_shapes[name] = centre.shape
            has_moving_bounds = isinstance(priors[name], Given) and jax.tree.leaves(prior.support)
            if elementwise(prior.support) is not None and not has_moving_bounds and not plain:
                self.marginal_transforms[name] = transform
            if (parts := components(prior)) is not None:
                for k, index in enumerate(np.ndindex(centre.shape), len(warped)):
                    self.components[k] = [
                        jax.vmap(lambda x, i=index, s=centre.shape: jnp.broadcast_to(x, s)[i])(part)
                        for part in lax.stop_gradient(parts)
                    ]
            centres.append(centre.ravel())
            spreads.append(spread.ravel())
            warped += [not (plain or is_real(prior.support))] * centre.size
            bounds = [hasattr(elementwise(prior.support), end) for end in ("lower_bound", "upper_bound")]
            half_line += [not plain and sum(bounds) == 1] * centre.size
        self.shapes = {name: jnp.shape(self.typical[name]) for name in priors}
        self.linear_shapes = {name: shape for name, shape in self.shapes.items() if name in linear}
        if self.linear_size > MOST_LINEAR:
            raise ValueError(
                f"linear= takes up to {MOST_LINEAR} elements, but has {self.linear_size:,}. "
                "Fit the groups as sections, or leave out linear= and use NUTS."
            )
        # Where every parameter is integrated out, one idle normal coordinate spares the engines a special case.
        self.warped = np.array(warped or [False])  # the coordinate is not the parameter's own value
        self.half_line = np.array(half_line or [False])  # the coordinate is a logarithm
        self.centre = jnp.concatenate(centres or [jnp.zeros(1)])
        spread = jnp.concatenate(spreads or [jnp.ones(1)])
        self.vague = jnp.isnan(spread)  # the prior has no spread to go by
        self.spread = jnp.where(self.vague, np.where(self.warped, 2.0, 1.0), spread)
        # No local scale is taken to be wider than this. A few e-folds is far on a log or logit scale.
        self.widest = jnp.where(self.warped, jnp.maximum(3, 1.5 * self.spread), jnp.inf)

    @property
    def dimension(self) -> int:
        return len(self.warped)

    def log_prior_mass(self) -> Array:
        """What to take from the log evidence, or NaN under an improper prior."""
        return sum((log_mass(resolve(prior, self.typical)) for prior in self.priors.values()), jnp.zeros(()))

    @property
    def owners(self) -> list[str]:
        """The parameter of each element."""
        return [name for name, shape in self.shapes.items() for _ in np.ndindex(shape)]

    @property
    def size(self) -> int:
        return len(self.owners)

    @property
    def axes(self) -> list[int | None]:
        """For each element, the coordinate that is its marginal scale, if any is."""
        place = {label: k for k, label in enumerate(labels(self.free_shapes))}
        pairs = zip(self.owners, labels(self.shapes), strict=True)
        return [place[label] if name in self.marginal_transforms else None for name, label in pairs]

    @property
    def linear_size(self) -> int:
        return sum(map(math.prod, self.linear_shapes.values()))

    @property
    def fixed(self) -> Bool[Array, " elements"] | Literal[False]:
        """The elements that cannot vary, such as the diagonal of a correlation matrix."""
        if all(len(shape) < 2 or name in self.marginal_transforms for name, shape in self.shapes.items()):
            return False
        ends = (
            self.typical | self.constrain(self.centre + jnp.cos(k * jnp.arange(1.0, self.dimension + 1)))[0]
            for k in (1, 2)
        )
        first, second = (jnp.stack(elements(end, self.shapes)) for end in ends)
        free = np.array([name in self.free_shapes and name not in self.marginal_transforms for name in self.owners])
        return free & (jnp.abs(first - second) <= 16 * jnp.finfo(first.dtype).eps * jnp.abs(first))

    def _transform(self, prior: Distribution) -> Transform:
        return IdentityTransform() if self.plain else biject_to(prior.support)

    def constrain(self, u: Scalars) -> tuple[Parameters, Array, Array]:
        """The free parameters at u, their log prior and the log Jacobian."""
        parameters: Parameters = {}
        log_prior = jnp.zeros(())
        log_jacobian = jnp.zeros(()) if self.free_shapes else -(u[0] ** 2 + np.log(2 * np.pi)) / 2
        for name, coordinates in assemble(u, self.free_shapes).items():
            prior = resolve(self.priors[name], parameters)
            transform = self._transform(prior)
            parameters[name] = value = transform(coordinates)
            log_prior += self.log_prior_of(name, prior, value)
            log_jacobian += jnp.sum(transform.log_abs_det_jacobian(coordinates, value))
        return parameters, log_prior, log_jacobian

    def free_values(self, u: Float[Array, " dimension"]) -> Float[Array, " elements"]:
        """Every element at u, with NaN for those that are integrated out."""
        found = {name: jnp.full(shape, jnp.nan, u.dtype) for name, shape in self.linear_shapes.items()}
        for name, coordinates in assemble(u, self.free_shapes).items():
            found[name] = self._transform(resolve(self.priors[name], found))(coordinates)
        return jnp.stack(elements(found, self.shapes))

    def unconstrain(self, parameters: Parameters) -> Float[Array, " dimension"]:
        parts = [self._transform(resolve(self.priors[n], parameters)).inv(parameters[n]) for n in self.free_shapes]
        return jnp.concatenate([jnp.ravel(part) for part in parts] or [jnp.zeros(1)])

    def log_prior_of(self, name: str, prior: Distribution, value: Array) -> Array:
        term = jnp.sum(_log_prob(prior, value))
        if isinstance(self.priors[name], Given) or self.plain:
            return jnp.where(has_valid_arguments(prior) & jnp.all(prior.support(value)), term, -jnp.inf)
        return term

    def linear_log_prior(self, parameters: Parameters) -> Array:
        terms = (self.log_prior_of(n, resolve(self.priors[n], parameters), parameters[n]) for n in self.linear_shapes)
        return sum(terms, jnp.zeros(()))

    def on_marginal_scale(self, u: Scalars, parameters: Parameters) -> list[Array]:
        coordinates = assemble(u, self.free_shapes)
        return elements({**parameters, **{name: coordinates[name] for name in self.marginal_transforms}}, self.shapes)

    def from_marginal_scale(self, points: Float[Array, "elements points"]) -> Float[Array, "elements points"]:
        """The elements' values, from points on their marginal scales."""

        def restore(point: Array) -> Array:
            parts = assemble(point, self.shapes)
            parts |= {name: transform(parts[name]) for name, transform in self.marginal_transforms.items()}
            return jnp.concatenate([jnp.ravel(part) for part in parts.values()])

        return host.vmap(restore, 1, 1)(points)

    def to_marginal_scale(self, name: str, x: Array) -> Array:
        return self.marginal_transforms[name].inv(x) if name in self.marginal_transforms else x

    @property
    def reversed(self) -> Bool[np.ndarray, " elements"]:
        """The elements that fall as their marginal scale rises: those with only an upper bound."""
        falls = {
            name: not hasattr(support, "lower_bound") and hasattr(support, "upper_bound")
            for name in self.marginal_transforms
            for support in [elementwise(resolve(self.priors[name], self.typical).support)]
        }
        return np.array([falls.get(name, False) for name in self.owners])


def _log_prob(prior: Distribution, value: Array) -> Array:
    """NumPyro's beta is a Dirichlet of two, which does not vectorise, and it traces to a thousand operations."""
    if type(prior) is not Beta:
        return jnp.asarray(prior.log_prob(value))
    a, b = (jnp.asarray(x, value.dtype) for x in (prior.concentration1, prior.concentration0))
    return xlogy(a - 1, value) + xlog1py(b - 1, -value) - (gammaln(a) + gammaln(b) - gammaln(a + b))


def _both(first: Array | bool, second: Array | bool) -> Array | bool:
    """`and`, which stays a plain False where either is one."""
    return False if first is False or second is False else first & second


def _check_linear(priors: Priors, linear: Sequence[str]) -> None:
    for name in linear:
        if name not in priors:
            raise ValueError(f"linear= names {name!r}, but the parameters are {list(priors)}.")
    for name, prior in priors.items():
        if name not in linear and (needed := set(parents(prior)) & set(linear)):
            raise ValueError(f"{sorted(needed)} cannot be in linear=: the prior of {name!r} depends on it.")
