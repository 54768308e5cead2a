"""The shared parameters as a model of one section, whose likelihood is a Python function, for the usual engines."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jbayes._jax import host
from jbayes._jax.backend import default_device
from jbayes._jax.host.callbacks import OfPoints
from jbayes.batch.dataset import Dataset, Ragged
from jbayes.batch.pooling.evidence import unflatten
from jbayes.batch.programs import Task
from jbayes.batch.solving import Solved, solve_all
from jbayes.batch.workload import FitSettings, Workload, traced
from jbayes.engines.contract import Engine, Law
from jbayes.engines.pooled.tabulated import TABLE_POINTS, Tabulated
from jbayes.engines.quadrature import Quadrature
from jbayes.engines.search.findings import quick_search
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.family import OwnModel
from jbayes.model.inspection import ColumnSource
from jbayes.model.section import Section
from jbayes.model.sharing import Known, SharedPoints, Values
from jbayes.model.space import as_vector
from jbayes.numerics import newton, sobol
from jbayes.numerics.newton import Laplace
from jbayes.numerics.strata import stratified
from jbayes.numerics.trees import take
from jbayes.posterior import functionals
from jbayes.posterior.summaries import Way

MOST_SHARED = 48  # elements. The cost grows as their square, and this many take a thousand sections minutes.
_HANDLE = "likelihood"
_STARTS, _MOST_STEPS = 8, 100
_STRATA = 2**14


@dataclass(frozen=True)
class _SharedFamily(OwnModel):
    can_be_compiled: ClassVar[bool] = False
    most_dimensions: ClassVar[int] = MOST_SHARED

    names: tuple[str, ...]
    modes: tuple[tuple[float, ...], ...] = ()  # each is a position, and then the rows of its Cholesky factor

    @property
    def known_modes(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.modes:
            return None
        rows = np.reshape(self.modes, (len(self.modes), -1, math.isqrt(len(self.modes[0]))))
        return rows[:, 0], rows[:, 1:]

    def __call__(self, p: Mapping[str, Array], data: Mapping[str, Array], mask: Array) -> Array:
        return host.call(data[_HANDLE][0], as_vector(p, self.names))


@dataclass(frozen=True)
class Outer:
    """The outer problem, which is to find the shared parameters once every section is integrated out.

    Points are rows of all the shared parameters' elements, and positions are rows of their unconstrained coordinates.
    """

    workload: Workload

    @classmethod
    def of(cls, sections: Workload, settings: FitSettings, known: Laplace | None = None) -> "Outer":
        """Its searches will also start from the `known` modes."""
        pairs = () if known is None else zip(known.position, known.cholesky, strict=True)
        family = _SharedFamily(sections.model.form.shared, tuple(tuple(np.append(*pair)) for pair in pairs))
        model = Model(
            log_joint_likelihood=lambda *arguments: family(*arguments), prior=sections.model.shared, family=family
        )
        rows = Ragged({_HANDLE: np.zeros(1)}, np.zeros(1, int), np.ones(1, int))
        sources = ColumnSource.of("shared=", {_HANDLE: float}, rows.columns), ColumnSource.of("shared=", {}, {})
        model, layout = traced(model, *sources, rows.counts)
        if layout.dimension > MOST_SHARED:
            raise ValueError(
                f"shared= takes up to {MOST_SHARED} elements, but has {layout.dimension:,}. "
                "Fit groups of sections apart, or make the groups the sections."
            )
        return cls(
            Workload(model, Dataset(sections.dataset.keys.select(), rows, {}, np.zeros(1, int), layout, 1), settings)
        )

    @property
    def dimension(self) -> int:
        return self.workload.layout.dimension

    def within(self, tol: float) -> "Outer":
        return Outer(replace(self.workload, settings=replace(self.workload.settings, tol=tol)))

    def by(self, method: str | Engine) -> "Outer":
        return Outer(replace(self.workload, settings=replace(self.workload.settings, method=method)))

    @contextmanager
    def under(self, likelihood: OfPoints) -> Iterator[Workload]:
        """The workload with this function as its likelihood, for as long as the context lasts."""
        dataset, device = self.workload.dataset, default_device()

        def as_the_caller_would(points: np.ndarray) -> np.ndarray:
            with jax.default_device(device):  # it is called from a job that has chosen one
                return likelihood(points)

        with host.registered(as_the_caller_would) as handle:
            rows = replace(dataset.rows, columns={_HANDLE: np.array([handle])})
            yield replace(self.workload, dataset=replace(dataset, rows=rows))

    def points(self, positions: np.ndarray | Array) -> np.ndarray:
        return self._each(self.workload, _values, positions)

    def across_the_prior(self, count: int) -> np.ndarray:
        """Points scattered across the prior, of which the first is at its centre."""
        z = sobol.scattered(count, self.dimension).T
        z[0] = 0
        return self._each(self.workload, _in_the_prior, z)

    def centre(self) -> Laplace:
        """A normal approximation at the centre of the prior, from which to start a search."""
        return self._each(self.workload, _centre, np.zeros(1))

    def search(self, likelihood: OfPoints) -> Laplace:
        """The modes, heaviest first."""
        with self.under(likelihood) as workload:
            modes = take(self._each(workload, _search, np.zeros(1)), 0)
        return take(modes, np.flatnonzero(np.isfinite(modes.log_mass)))

    def climb_from(self, likelihood: OfPoints, starts: Laplace, precision: float) -> Laplace:
        """To within `precision` sds of a mode."""
        with self.under(likelihood) as workload:
            return self._each(workload, _climb, starts, np.float64(precision))

    @staticmethod
    def _each(workload: Workload, task: Task, inputs: PyTree, shared: PyTree = None) -> PyTree:
        """Run the task on the one section, once for each row of `inputs`."""
        count = len(jax.tree.leaves(inputs)[0])
        return workload.run(
            task, Quadrature("quick"), np.zeros(count, int), lambda members: take(inputs, members), shared
        )

    def tabulate(self, solved: Solved) -> SharedPoints:
        """The solved posterior as weighted points. Call it inside the `under` in which it was solved."""
        values, positions, log_weight = take(solved.ask(_wide_points, TABLE_POINTS), 0)
        is_live = np.isfinite(positions).all(axis=1) & (log_weight > -np.inf)
        if not is_live.any():  # there is no posterior, and so no section will have one
            positions, log_weight = sobol.scattered(TABLE_POINTS, self.dimension).T, np.zeros(TABLE_POINTS)
            is_live, values = ~is_live, self.by_name(self.points(positions))
        heaviest = np.argmax(np.where(is_live, log_weight, -np.inf))
        live = np.where(is_live, np.arange(TABLE_POINTS), heaviest)
        values, positions = {name: values[name][live] for name in self.workload.layout.shapes}, positions[live]
        weight = np.where(is_live, np.exp(log_weight - log_weight[heaviest]), 0)
        centre = np.average(positions, axis=0, weights=weight)
        cholesky = np.linalg.cholesky(np.atleast_2d(np.cov(positions.T, aweights=weight, bias=True)))
        standard = np.linalg.solve(cholesky, (positions - centre).T).T
        # Sds and outer quantiles rest on the tails, so those get more than their share of a sample.
        interest = 1 + np.mean(standard**2, axis=1)
        strata = stratified(standard, weight * interest, _STRATA)
        steps = np.sqrt(self.dimension) * cholesky.T
        sigma_points = self.by_name(self.points(centre + np.vstack([0 * centre, steps, -steps])))
        with np.errstate(divide="ignore"):
            log_weight = np.log(weight)
        table = values, standard, log_weight, strata, -np.log(interest[strata]), sigma_points
        return SharedPoints(*table, take(solved.report, 0), np.zeros((), int), np.zeros((), int))

    def by_name(self, points: np.ndarray) -> Values:
        return unflatten(points, self.workload.layout.shapes)


def as_fitted(sections: Workload) -> Solved:
    """The shared parameters of a pooled workload, as a fit of one section."""
    known, outer = sections.model.known, Outer.of(sections, replace(sections.settings.quiet, method=Tabulated()))
    assert known is not None
    return solve_all(outer.workload.knowing(Known({}, known.points)))


def _values(engine: Engine, model: Model, section: Section, position: Array, shared: None) -> Array:
    return Density(model, section).space.free_values(position)


def _in_the_prior(engine: Engine, model: Model, section: Section, z: Array, shared: None) -> Array:
    space = Density(model, section).space
    return space.free_values(space.centre + space.spread * z)


def _centre(engine: Engine, model: Model, section: Section, own: Array, shared: None) -> Laplace:
    space = Density(model, section).space
    return Laplace(space.centre, jnp.diag(jnp.minimum(space.spread, space.widest) / 2), own, own)


def _search(engine: Engine, model: Model, section: Section, own: Array, shared: None) -> Laplace:
    return quick_search(Density(model, section), _STARTS).modes


def _climb(engine: Engine, model: Model, section: Section, start: Laplace, precision: Array) -> Laplace:
    density = Density(model, section)
    return newton.climb(density, start.position, start.cholesky, density.space.widest, _MOST_STEPS, precision).heaviest


def _wide_points(density: Density, law: Law, own: None, shared: None) -> tuple[dict[str, Array], Array, Array]:
    noise = replace(functionals.noise_for(density, law, Way.WIDE_POINTS), count=TABLE_POINTS)
    values, log_weight = law.points(density, noise)
    return values, host.vmap(density.space.unconstrain)(values), log_weight + noise.log_weight()
