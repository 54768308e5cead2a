"""What a `Fit` asks of each section's law. All have the signature of `programs.Query`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jbayes._jax import host, settings
from jbayes._jax.traces import Traced
from jbayes.batch.chances import chances
from jbayes.engines.contract import Law
from jbayes.engines.pooled import PooledLaw
from jbayes.model import tracing
from jbayes.model.density import Density
from jbayes.model.section import Row
from jbayes.model.space import Parameters, Shapes, elements
from jbayes.numerics.linalg import at
from jbayes.posterior import bridging, correlating, deriving, functionals, given_shared, prediction, scoring
from jbayes.posterior.summaries import Summaries, Way

Quantities = ArrayLike | Mapping[str, ArrayLike]  # what a function of the parameters returns


@dataclass(frozen=True)
class Quantiles:
    way: Way = Way.NODES

    def __call__(self, density: Density, law: Law, own: None, levels: Array) -> Summaries:
        return deriving.parameter_quantiles(density, law, levels, self.way)


@dataclass(frozen=True)
class Correlation:
    way: Way = Way.NODES

    def __call__(self, density: Density, law: Law, own: None, shared: None) -> Summaries:
        return host.sweep(lambda: correlating.correlation(density, law, self.way))


def log_mass(density: Density, law: Law, own: None, shared: None) -> Summaries:
    return host.sweep(lambda: bridging.log_mass(density, law))


def mode(density: Density, law: Law, own: None, shared: None) -> Array:
    return jnp.stack(elements(functionals.mode(density, law), density.space.shapes))


def closed_form(density: Density, law: Law, own: None, shared: None) -> list[dict[str, Array]]:
    terms = functionals.closed_terms(density, law)
    return [{name: value} for name, value in terms.items()]  # a dict would come back sorted


@dataclass(frozen=True)
class MarginalPdf:
    name: str

    def __call__(self, density: Density, law: Law, own: None, x: Array) -> Array:
        x = x.reshape(-1, *[1] * len(density.space.shapes[self.name]))
        return functionals.marginal_pdf(density, law, self.name, x).reshape(len(x), -1)


@dataclass(frozen=True)
class Sample:
    count: int

    def __call__(self, density: Density, law: Law, own: Array, seed: Array) -> Parameters:
        key = _key(seed, own)
        return host.sweep(lambda: functionals.sample(density, law, key, self.count))


def sample_given_shared(density: Density, law: PooledLaw, own: Array, shared: tuple[Array, Array]) -> Parameters:
    seed, places = shared
    key = _key(seed, own)
    return host.sweep(lambda: given_shared.sample(density, law, key, places))


def _key(seed: Array, section: Array) -> Array:
    return host.kernel(lambda: jax.random.fold_in(jax.random.PRNGKey(seed), section))


@dataclass(frozen=True)
class EvidencesGivenShared:
    count: int

    def __call__(self, density: Density, law: PooledLaw, own: None, shared: None) -> tuple[Array, Array]:
        return given_shared.log_evidences(density, law, self.count)


def score_given_shared(
    density: Density, law: PooledLaw, own: tuple[Row, tuple[Array, Array]], shared: None
) -> Summaries:
    return given_shared.score(density, law, partial(chances, density.model), *own)


@dataclass(frozen=True)
class Derive:
    """The summaries of each named quantity of transform(function(p, *arguments)), as `deriving.derive` gives them."""

    function: Callable[..., Quantities]
    transform: Callable[[Array], Array] | None = None
    moments: bool = True
    way: Way = Way.NODES

    @classmethod
    def of(cls, function: Callable[[Parameters], Quantities], shapes: Shapes) -> "Derive":
        """For a function of the user's, which is traced now."""

        def as_arrays(found: Quantities) -> dict[str, Array]:
            named = found if isinstance(found, Mapping) else {"": found}
            return {name: jnp.asarray(value, float) for name, value in named.items()}

        with settings.for_tables():
            return cls(Traced.of(function, tracing.ParameterTypes.of(shapes), finish=as_arrays))

    def __call__(
        self, density: Density, law: Law, own: None, shared: tuple[Array, tuple[PyTree, ...]]
    ) -> list[dict[str, Summaries]]:
        levels, arguments = shared

        def quantities(p: Parameters) -> list[dict[str, Array]]:
            found = self.function(dict(density.model.with_known_values(p)), *arguments)
            named = found if isinstance(found, Mapping) else {"": found}
            return [{name: jnp.asarray(value, float)} for name, value in named.items()]

        def vector(p: Parameters) -> Array:
            return ravel_pytree(quantities(p))[0]

        found = host.sweep(
            lambda: deriving.derive(density, law, vector, levels, self.way, self.transform, self.moments)
        )
        unravel = jax.vmap(ravel_pytree(quantities(density.space.typical))[1], 1, -1)
        return jax.tree.map(Summaries, *map(unravel, found))


@dataclass(frozen=True)
class Predict:
    """The summaries for each new row. `own` is the rows and their mask, with padding last."""

    moments: bool = True  # whether they are wanted
    way: Way = Way.NODES

    def __call__(self, density: Density, law: Law, own: tuple[dict[str, Array], Array], levels: Array) -> Summaries:
        def predictor(example: Row) -> prediction.Predictor:
            predict = prediction.exactly(density, law, example, levels)
            if self.way is Way.NODES:
                predict = predict or prediction.by_nodes(density, law, example, levels, self.moments)
            predict = predict or prediction.by_points(density, law, levels, self.way, self.moments)
            return lambda row: prediction.where_possible(density, row, predict(row))

        return _for_each_row(predictor, *own, 2 + len(levels))


@dataclass(frozen=True)
class Score:
    """The log predictive density of each of some rows, and its two CDF values. `own` is as for `Predict`."""

    is_seen: bool  # whether the rows are among the section's own, so that each must be taken out of the posterior
    way: Way = Way.NODES

    def __call__(self, density: Density, law: Law, own: tuple[dict[str, Array], Array], shared: None) -> Summaries:
        def scorer(example: Row) -> scoring.Scorer:
            of_row = partial(chances, density.model)
            score = scoring.by_nodes(density, law, of_row, example, self.is_seen) if self.way is Way.NODES else None
            return score or scoring.by_points(density, law, of_row, self.way, self.is_seen)

        return _for_each_row(scorer, *own, 3)


def _for_each_row(
    prepare: Callable[[Row], Callable[[Row], Summaries]], rows: dict[str, Array], mask: Array, width: int
) -> Summaries:
    """Answer each real row with `width` summaries. prepare(the first row) gives the function that answers one."""

    def row(index: Array | int) -> Row:
        return {name: at(column, index) for name, column in rows.items()}

    def answer_all() -> Summaries:
        answer = prepare(row(0))

        def fill(index: Array, found: Summaries) -> Summaries:
            return jax.tree.map(lambda x, y: lax.dynamic_update_index_in_dim(x, y, index, 0), found, answer(row(index)))

        blank = jnp.zeros((len(mask), width))
        return lax.fori_loop(0, mask.sum(), fill, Summaries(blank, blank))

    return host.sweep(answer_all)
