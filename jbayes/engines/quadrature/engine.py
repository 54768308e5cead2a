"""The settings of quadrature, and the choice of rule."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jbayes._jax import host
from jbayes.engines.contract import Engine, Hint, Outline, Solution
from jbayes.engines.quadrature import grid_law, grid_placement, mixture, mixture_law, series_law
from jbayes.engines.quadrature.grid import Grid
from jbayes.engines.search import Findings, explore
from jbayes.engines.search.findings import quick_search, unexplored
from jbayes.engines.search.modes import MOST_STARTS
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.section import Section
from jbayes.model.space import elements
from jbayes.numerics import linalg
from jbayes.numerics.trees import choose
from jbayes.priors.dependent import resolve
from jbayes.priors.spread import elementwise

MAX_GRID_DIMENSION = 3
_MAX_NODES = 2**21


class _Effort(NamedTuple):
    grid_starts: int  # of the search
    sobol_starts: int
    axis: tuple[int, int, int]  # nodes on an axis in one, two and three dimensions
    components: int  # of the mixture that carries Sobol points
    pilot: int  # points for each component in a round
    rounds: int  # the fewest, of fitting the mixture
    points: int  # the most Sobol points
    standard_errors: float  # of independent points, in the error; Sobol points do better on a smooth posterior


_EFFORTS = {
    "quick": _Effort(1, 8, (32, 16, 16), 8, 128, 3, 2**17, 1.6),
    "standard": _Effort(16, 16, (256, 48, 32), 12, 256, 5, 2**15, 1.8),
    "thorough": _Effort(MOST_STARTS, MOST_STARTS, (4096, 256, 80), 24, 512, 10, 2**21, 3.0),
}
# Nodes on an axis in one, two and three dimensions: of a `Refinement`, and of the coarse grids that place a finer one.
_REFINED_AXIS = (256, 48, 40)
_PILOT_AXIS = (96, 32, 20)
_WIDE_AXIS, _WIDE_PILOT_AXIS = 16, 12  # where a grid is asked for in more dimensions
_SCREEN_REACH = 20.0  # sds


class Placement(NamedTuple):
    """Where a section's nodes or points go, and what the search found."""

    rule: Grid | mixture.Mixture
    findings: Findings


@dataclass(frozen=True)
class Quadrature(Engine):
    """Deterministic integration at a fixed effort, on a grid or on Sobol points.

    As the `method` of `fit` or `infer` it runs once, so a section that it leaves inaccurate goes on to no other engine.

    Args:
        effort: `"quick"` trusts a short search and reports any doubt as inaccurate. `"standard"` and `"thorough"`
            search from 16 and 128 starts, follow the tails and fit the rule to the mass.
        rule: `"grid"` or `"sobol"`. With `"auto"` it is a grid up to three dimensions, and Sobol points above that.
        nodes: The number of nodes on each axis of a grid, or the most Sobol points in all, rounded up to whole
            batches. By default the effort decides.
        ranges: `{name: (low, high)}` for every parameter not in `linear=`, to have an even grid on exactly that box.

    Example:
        A Beta(2, 2) prior with 3 successes in 4 trials gives a Beta(5, 3) posterior, whose mean is 0.625.

        >>> coin = jb.Model(
        ...     likelihood=lambda p, row: dist.Bernoulli(p["chance"]), response="y", prior={"chance": dist.Beta(2, 2)}
        ... )
        >>> grid = jb.Quadrature(ranges={"chance": (0, 1)}, nodes=200)
        >>> tosses = jb.fit(coin, pd.DataFrame({"y": [1, 1, 0, 1]}), method=grid)
        >>> tosses.summary()["mean"].round(3).tolist()
        [0.625]
    """

    name: ClassVar[str] = "quadrature"
    suits_accelerator: ClassVar[bool] = True

    effort: Literal["quick", "standard", "thorough"] = "standard"
    _: KW_ONLY
    rule: Literal["auto", "grid", "sobol"] = "auto"
    nodes: int | None = None
    ranges: Mapping[str, tuple[float, float]] | tuple[tuple[str, tuple[float, float]], ...] | None = None

    def __post_init__(self) -> None:
        if self.effort not in _EFFORTS or self.rule not in ("auto", "grid", "sobol"):
            raise ValueError(f'effort is one of {list(_EFFORTS)}, and rule is "auto", "grid" or "sobol".')
        if self.nodes is not None and not 4 <= self.nodes <= _MAX_NODES:
            raise ValueError(f"nodes must be from 4 to {_MAX_NODES:,}, not {self.nodes}.")
        if isinstance(self.ranges, Mapping):
            ranges = tuple((name, (float(low), float(high))) for name, (low, high) in self.ranges.items())
            for name, (low, high) in ranges:
                if not -np.inf < low < high < np.inf:
                    raise ValueError(f"The range of {name!r} must be finite and rising, not {(low, high)}.")
            object.__setattr__(self, "ranges", ranges)

    def _uses_grid(self, dimension: int) -> bool:
        return bool(self.ranges) or self.rule == "grid" or (self.rule == "auto" and dimension <= MAX_GRID_DIMENSION)

    def _axis(self, dimension: int) -> int:
        size = self.nodes or (
            _EFFORTS[self.effort].axis[dimension - 1] if dimension <= MAX_GRID_DIMENSION else _WIDE_AXIS
        )
        if size**dimension > _MAX_NODES:
            raise ValueError(f"A grid of {size}^{dimension} nodes is over the limit of {_MAX_NODES:,}.")
        return size

    def _uses_float32(self, density: Density) -> bool:
        """Whether its Sobol points are taken in float32, which has no gradient."""
        return self.effort == "quick" and not density.section.differentiable

    def work(self, dimension: int) -> int:
        effort = _EFFORTS[self.effort]
        if self._uses_grid(dimension):
            return self._axis(dimension) ** dimension
        return (1 if self.effort == "quick" else 4) * effort.components * effort.pilot

    def compiled_from(self, dimension: int) -> int:
        """Compiled whole, the quick Sobol rule saves a millisecond or two a section, and takes 6 s more to start."""
        is_quick_sobol = self.effort == "quick" and not self._uses_grid(dimension)
        return 2**11 if is_quick_sobol else super().compiled_from(dimension)

    def in_lockstep(self, dimension: int) -> bool:
        """The careful search takes ten times as long for some sections as for others."""
        return self._uses_grid(dimension) and (dimension == 1 or (dimension == 2 and self.effort == "quick"))

    def density(self, model: Model, section: Section) -> Density:
        return Density(model, section, plain=bool(self.ranges))

    def exhausts(self, placements: Placement) -> Array | bool:
        """Sampling does worse than the finest grid on a tail that runs past the floats, and takes 50 times as long."""
        return self.effort == "thorough" and isinstance(placements.rule, Grid) and placements.findings.sluggish

    def settle(self, density: Density, key: Array | None, tol: Array | float) -> tuple[Placement, Solution | None]:
        """A table's Sobol points stop once they are enough, which would make `infer` jump as its data move."""
        dimension = density.space.dimension

        def solve(density: Density) -> tuple[Placement, Solution | None]:
            placement = self.place(density, key, Hint())
            return placement, self.build(density, placement, tol) if self._uses_grid(dimension) else None

        return density.frozen(solve, self.work(dimension))

    def screen(self, density: Density) -> Placement:
        """This effort's grid about a quick search, in the shape that `place` gives."""
        findings = explore(density, 1, False).with_room(_EFFORTS[self.effort].grid_starts)
        best, size = findings.best, self._axis(density.space.dimension)
        return Placement(Grid.around(best.position, best.cholesky, _SCREEN_REACH, size), findings)

    def place(self, density: Density, key: Array | None, hint: Hint) -> Placement:
        dimension, effort, thorough = density.space.dimension, _EFFORTS[self.effort], self.effort != "quick"
        if dimension > (most := density.model.family.most_dimensions):
            raise ValueError(
                f"Quadrature takes up to {most} dimensions, and this model has {dimension}. "
                "Integrate some out with linear=, or use NUTS."
            )
        if self.ranges:
            low, high = self._box(density)
            ends = jnp.ones(dimension)
            grid = Grid(
                (low + high) / 2, jnp.diag((high - low) / 2), -ends, ends, self._axis(dimension), stretched=False
            )
            findings = unexplored(density, grid.centre, grid.cholesky)
            # The user has ruled out tails.
            return Placement(grid, findings._replace(tail_exponent=jnp.full((), jnp.inf)))
        if not self._uses_grid(dimension):
            findings = (
                explore(density, effort.sobol_starts, True) if thorough else quick_search(density, effort.sobol_starts)
            )
            return self._mixture_on(density, findings)
        size = self._axis(dimension)
        if not thorough:
            # Where there are two modes there are often more. A large grid is too dear to waste on a first doubt.
            is_small = dimension < MAX_GRID_DIMENSION
            findings = (
                explore(density, 1, False) if is_small else quick_search(density, effort.sobol_starts, most_peaks=1)
            )
            return Placement(_grid_around(findings.best.position, findings.best.cholesky, size), findings)
        findings = explore(density, effort.grid_starts, thorough)
        pilot_size = _PILOT_AXIS[dimension - 1] if dimension <= MAX_GRID_DIMENSION else _WIDE_PILOT_AXIS
        grid, pilot_evaluations = grid_placement.adapt(density, findings, pilot_size)
        return Placement(
            replace(grid, size=size),
            findings._replace(ridge=None, evaluations=findings.evaluations + pilot_evaluations),
        )

    def _mixture_on(self, density: Density, findings: Findings) -> Placement:
        effort = _EFFORTS[self.effort]
        sizes = effort.components, effort.pilot, effort.rounds
        fitted, pilot_evaluations = mixture.fit(density, findings, *sizes, in_float32=self._uses_float32(density))
        if self.effort != "quick":
            fitted = mixture.reinforce(density.space, fitted, findings, effort.components // 3)
        return Placement(fitted, findings._replace(ridge=None, evaluations=findings.evaluations + pilot_evaluations))

    def build(self, density: Density, placement: Placement, tol: Array | float) -> Solution:
        (rule, findings), effort = placement, _EFFORTS[self.effort]
        most = self.nodes or effort.points
        if isinstance(rule, Grid):
            closed = self._on_bounds(density) if self.ranges else False
            law, report, outline = host.sweep(lambda: grid_law.solve(density, rule, findings, closed))
        elif self._uses_float32(density):
            law, report, outline = series_law.solve(density, rule, findings, most, tol)
        else:
            law, report, outline = mixture_law.solve(density, rule, findings, most, effort.standard_errors, tol)
        log_evidence = report.log_evidence - density.space.log_prior_mass()
        return Solution(law, report._replace(log_evidence=log_evidence), outline)

    def _box(self, density: Density) -> Float[Array, "2 dimension"]:
        """The low and the high end of each coordinate's range."""
        ranges, shapes = dict(self.ranges or ()), density.space.free_shapes
        if set(ranges) != set(shapes):
            raise ValueError(f"ranges must name exactly the parameters {list(shapes)}, not {list(ranges)}.")
        corners: list[dict[str, Any]] = [{n: np.full(s, ranges[n][end]) for n, s in shapes.items()} for end in (0, 1)]
        return jnp.array([elements(corner, shapes) for corner in corners])

    def _on_bounds(self, density: Density) -> Bool[Array, "2 dimension"]:
        """Whether each end of the box reaches a bound of the prior's support, so that no mass lies beyond it."""
        space = density.space
        supports = {n: elementwise(resolve(space.priors[n], space.typical).support) for n in space.free_shapes}

        def bounds(end: str) -> Array:
            by_name = {n: jnp.full(space.shapes[n], getattr(s, end, jnp.nan), float) for n, s in supports.items()}
            return jnp.array(elements(by_name, supports))

        lower, upper = bounds("lower_bound"), bounds("upper_bound")
        low, high = self._box(density)
        return jnp.stack([low <= lower, high >= upper])


@dataclass(frozen=True)
class Refinement(Quadrature):
    """A search from several starts, and a finer grid on the outline that a quick one found."""

    takes_hints: ClassVar[bool] = True

    effort: Literal["quick", "standard", "thorough"] = "quick"

    def _axis(self, dimension: int) -> int:
        return _REFINED_AXIS[dimension - 1]

    def place(self, density: Density, key: Array | None, hint: Hint) -> Placement:
        assert hint.outline is not None and hint.findings is not None
        findings = explore(density, _EFFORTS[self.effort].sobol_starts, False, persist=False, most_peaks=1)
        best = Outline(findings.best.position, findings.best.cholesky)
        same_mode = jnp.sum(linalg.solve_lower(best.cholesky, hint.findings.best.position - best.centre) ** 2) < 1
        outline = choose(same_mode & jnp.isfinite(hint.outline.cholesky.sum()), hint.outline, best)
        return Placement(_grid_around(outline.centre, outline.cholesky, self._axis(density.space.dimension)), findings)


@dataclass(frozen=True)
class AboutTheCentre(Quadrature):
    """Sobol points with no search, for a prior whose centre and spread were set from the posterior's one mode."""

    effort: Literal["quick", "standard", "thorough"] = "quick"
    rule: Literal["auto", "grid", "sobol"] = field(default="sobol", kw_only=True)

    def place(self, density: Density, key: Array | None, hint: Hint) -> Placement:
        space = density.space
        return self._mixture_on(density, unexplored(density, space.centre, jnp.diag(space.spread) / 2))


def _grid_around(centre: Array, cholesky: Array, size: int) -> Grid:
    """More nodes go partly to a finer spacing and partly to a longer reach."""
    return Grid.around(centre, cholesky, min(9.0 * size / 16, 60.0), size)
