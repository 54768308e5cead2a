"""The No-U-Turn sampler as an engine: where its chains start, and what their draws say."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jbayes._jax import host, loops
from jbayes.engines.contract import (
    LEVELS,
    Engine,
    Hint,
    Outline,
    Report,
    Solution,
    existing_moments,
    raw_key,
    worst_error,
)
from jbayes.engines.sampling import chains, diagnostics
from jbayes.engines.sampling.draws import Draws
from jbayes.engines.search import Findings, explore
from jbayes.engines.search.findings import unexplored
from jbayes.engines.search.modes import MOST_STARTS, choose_starts
from jbayes.engines.tally import Tally
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.section import Section
from jbayes.model.status import Status
from jbayes.numerics import linalg
from jbayes.numerics.histogram import Histogram
from jbayes.numerics.newton import Laplace
from jbayes.numerics.trees import choose, take

_SEARCH_LIMIT = 12  # a Newton step costs the square of the dimension in evaluations
_MOST_DRAWS = 2**18
_MOST_EVALUATIONS = 8e6
_MOST_ROW_EVALUATIONS = 4e9
_ROW_EVALUATIONS_AT_ONCE = 2**23  # a fraction of a second, after which Ctrl-C is heard
_STANDARD_ERRORS = (
    2.5  # by batch means. The error is the worst of five summaries an element, which one would not cover.
)
# Times the share of draws that diverge, which is added to the error. Each marks mass that the chains cannot enter, and
# this is twice `QUANTILE_LEVER`, since they show only the edge of it.
_DIVERGENCE_ERROR = 20
_FIRST_DRAWS = 2000  # in each chain, before the first look at the error
_SPARE_DRAWS, _MOST_DRAW_GROWTH = 1.15, 4  # factors on the draws that seem needed, and on those made so far
# A section is given up if, after so many draws a chain, it seems to need so many times what a chain holds.
# The factor is wide because one long excursion inflates an early estimate.
_DRAWS_TO_JUDGE, _HOPELESS_FACTOR = 4000, 30
_DOMINANT_SHARE, _LEAST_MODE_SHARE = 0.5, 0.01  # of the mass: for a mode to stand for all, and to get a chain
_CLIMB_STEPS = 40  # the warm-up does the rest
_STEP_SHARES = 0.4 ** np.arange(12)  # of a step or a distance, that a line search tries
_MOST_GROWTH = 10.0  # of a scale in one step
_LONGEST_STEP = 1e6  # in scales


class _DiagonalLaplace(NamedTuple):
    position: Float[Array, " dimension"]
    scale: Float[Array, " dimension"]  # each coordinate's sd, given the others
    log_mass: Float[Array, ""]  # Laplace's estimate from those, less a constant


class ChainStarts(NamedTuple):
    starts: Float[Array, "chains dimension"]
    outline: Outline
    findings: Findings
    key: Array


@dataclass(frozen=True)
class NUTS(Engine):
    """The No-U-Turn sampler, started at the modes and scaled by their curvature.

    Above twelve dimensions there is no search for modes: each chain climbs a short way from a point of its own.

    Args:
        draws: The number of draws in each chain. By default it draws until the error is within `tol`, up to 262,144
            in all.
        chains: The number of chains.
        warmup: The steps of tuning in each chain. The default is 200, or 1,000 above twelve dimensions.
        target_accept: The acceptance rate that the step size is tuned to. Raise it for smaller steps and fewer
            divergences. The default is 0.9, or 0.8 where `draws` is given.

    Example:
        Pass it as the `method` of `fit` or `infer`, as in `jb.fit(model, surveys, by="section", method=sampler)`.

        >>> sampler = jb.NUTS(draws=1000, chains=2, target_accept=0.95)
        >>> sampler.draws * sampler.chains
        2000
    """

    name: ClassVar[str] = "nuts"
    takes_hints: ClassVar[bool] = True
    is_random: ClassVar[bool] = True

    draws: int | None = None
    chains: int = 4
    _: KW_ONLY
    warmup: int | None = None
    target_accept: float | None = None

    def __post_init__(self) -> None:
        for name, value, least in (("draws", self.draws, 8), ("chains", self.chains, 1), ("warmup", self.warmup, 1)):
            if value is not None and not (isinstance(value, int | np.integer) and value >= least):
                raise ValueError(f"NUTS needs a whole number of at least {least} for {name}, not {value!r}.")
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {self.target_accept}.")

    def work(self, dimension: int) -> int:
        return max(self.draws * self.chains, 2**15) if self.draws else _MOST_DRAWS

    def compiled_from(self, dimension: int) -> int:
        return 128  # it is then twice as fast, and takes 5 s more to start

    def in_lockstep(self, dimension: int) -> bool:
        return False

    def loops_over_rows(self) -> bool:
        return False

    def density(self, model: Model, section: Section) -> Density:
        return Density(model, section.without_gradient())

    def place(self, density: Density, key: Array | None, hint: Hint) -> ChainStarts:
        assert key is not None
        space, key = density.space, raw_key(key)
        if space.dimension > _SEARCH_LIMIT:
            return self._place_without_search(density, key)
        thorough = not self.draws or space.proper is not True
        findings = explore(density, 8 if self.draws else MOST_STARTS, thorough)._replace(ridge=None)
        best = findings.best
        outline = Outline(best.position, best.cholesky)
        if (seen := hint.outline) is not None:
            # An outline that spans several modes would be a poor scale for any of them.
            usable = (
                jnp.isfinite(seen.cholesky.sum())
                & jnp.all(jnp.diagonal(seen.cholesky) > 0)
                & (findings.shares[0] > _DOMINANT_SHARE)
            )
            outline = Outline(*(jnp.where(usable, a, b) for a, b in zip(seen, outline, strict=True)))
        # One chain on each mode that matters shows, as disagreement, that they do not mix.
        order = jnp.argsort(-findings.shares)[np.arange(self.chains) % len(findings.shares)]
        source = jnp.where(findings.shares[order] > _LEAST_MODE_SHARE, order, 0)
        modes, steps = findings.modes.position[source], _normal(key, 1, (self.chains, space.dimension))
        starts = modes + host.vmap(linalg.product)(findings.modes.cholesky[source], steps)
        starts = jnp.where(jnp.isfinite(host.vmap(density)(starts))[:, None], starts, modes)
        return lax.stop_gradient(ChainStarts(starts, outline, findings, key))

    def _place_without_search(self, density: Density, key: Array) -> ChainStarts:
        """Each chain climbs from a probe of its own, so that chains in different basins still disagree."""
        probes = choose_starts(density, self.chains)[0]
        ends = host.vmap(lambda probe: _climb(density, _pulled_inward(density, probe)))(probes)
        best = take(ends, jnp.argmax(ends.log_mass))
        starts = ends.position + ends.scale * _normal(key, 1, probes.shape)
        starts = jnp.where(jnp.isfinite(host.vmap(density)(starts))[:, None], starts, ends.position)
        outline = Outline(best.position, jnp.diag(best.scale))
        findings = unexplored(density, *outline)
        findings = findings._replace(
            status=jnp.where(jnp.isfinite(density(best.position)), findings.status, Status.INVALID_DATA),
            evaluations=findings.evaluations + self.chains * _CLIMB_STEPS * (2 * len(best.scale) + len(_STEP_SHARES)),
        )
        return lax.stop_gradient(ChainStarts(starts, outline, findings, key))

    def build(self, density: Density, placement: ChainStarts, tol: Array | float) -> Solution:
        starts, (centre, cholesky), findings, key = placement
        space, searched = density.space, density.space.dimension <= _SEARCH_LIMIT
        length = self.draws or max(_MOST_DRAWS // self.chains, 2048)
        steps = _normal(key, 2, (space.linear_size, self.chains * length))

        def positions(run: chains.Chain) -> Array:
            flat = centre[:, None] + linalg.product(cholesky, run.draws.reshape(-1, len(centre)).T)
            return flat.T.reshape(run.draws.shape)

        def wanted(run: chains.Chain, count: Array) -> Array:
            if self.draws:
                return count
            _, report, _ = _summarise(density, findings, positions(run), steps, count)
            error = report.error
            needed = _SPARE_DRAWS * count * (error / tol) ** 2
            done = (error <= tol) | ((count >= _DRAWS_TO_JUDGE) & ~(needed < _HOPELESS_FACTOR * length))
            return jnp.where(done, count, jnp.fmin(needed, _MOST_DRAW_GROWTH * count).astype(int))

        settings = chains.ChainSettings(
            warmup=self.warmup or (200 if searched else 1000),
            length=length,
            forward_mode=bool(space.linear_shapes),  # its loop over rows has no fixed length
            target_accept=self.target_accept or (0.8 if self.draws else 0.9),
            evaluations_at_once=_ROW_EVALUATIONS_AT_ONCE // (self.chains * (len(density.section.mask) + 32)) + 1,
        )
        budget = jnp.minimum(_MOST_EVALUATIONS, _MOST_ROW_EVALUATIONS / (1 + density.section.size)) / self.chains
        budget = jnp.where(findings.status > Status.INACCURATE, 0, jnp.inf if self.draws else budget)
        whitened = linalg.solve_lower(cholesky, (starts - centre).T).T
        one_point = Density(density.model, density.section, looped=False)
        log_density = lambda z: one_point(centre + linalg.product(cholesky, z))  # noqa: E731
        run, count = chains.run(log_density, whitened, key, settings, self.draws or _FIRST_DRAWS, budget, wanted)

        u = positions(run)
        tally, report, marginal = _summarise(density, findings, u, steps, count)
        ess, r_hat = lax.map(lambda x: (diagnostics.effective_size(x, count), diagnostics.r_hat(x, count)), marginal)
        divergences = run.divergences.sum()
        # A divergence marks a region that the chains cannot enter, and so a bias that no scatter shows.
        error = report.error + _DIVERGENCE_ERROR * divergences / (count * self.chains)
        error += findings.beyond(ess.min(), report.sd, report.quantiles)
        if searched:
            error += findings.missed(partial(_unvisited, u, count), space, (centre, cholesky), report.mean, report.sd)
        report = report._replace(
            error=findings.error(error),
            evaluations=findings.evaluations + run.evaluations.sum(),
            ess=ess.min(),
            r_hat=jnp.nanmax(r_hat),  # an element that cannot vary has none
            divergences=divergences.astype(float),
        )
        return lax.stop_gradient(Solution(Draws(u, count, tally._replace(effective_count=ess.min())), report))


def _highest(density: Density, points: Array) -> tuple[Array, Array]:
    """The row with the greatest log density, and that."""
    log_densities = host.vmap(density)(points)
    return linalg.at(points, jnp.argmax(log_densities)), log_densities.max()


def _pulled_inward(density: Density, probe: Array) -> Array:
    """A vague prior's probes lie where the likelihood has saturated. Try the same direction nearer the origin."""
    space = density.space
    is_wide = space.spread > 1
    anchor = jnp.where(is_wide & (jnp.abs(space.centre) < 2 * space.spread), 0, space.centre)
    shares = jnp.maximum(_STEP_SHARES[:, None], jnp.where(is_wide, 1 / space.spread, 1)[None])
    return _highest(density, jnp.vstack([probe, anchor[None] + shares * (probe - anchor)[None]]))[0]


def _climb(density: Density, start: Array) -> _DiagonalLaplace:
    """Newton's method with the Hessian's diagonal alone, whose cost is linear in the dimension.

    It gives the point on its path with the most mass, not the last: a hierarchical density soars in a funnel's neck.
    """
    space, axes = density.space, np.eye(len(start))
    widest = jnp.where(space.vague, space.widest, jnp.minimum(space.spread, space.widest))

    def step(
        _: Array, state: tuple[Array, Array, Array, _DiagonalLaplace]
    ) -> tuple[Array, Array, Array, _DiagonalLaplace]:
        u, log_density, spacing, best = state
        ahead, behind = host.vmap(density)(u[None] + np.vstack([axes, -axes]) * spacing[None]).reshape(2, -1)
        slope, curvature = (ahead - behind) / 2, 2 * log_density - ahead - behind  # in units of the spacing
        is_finite = jnp.isfinite(curvature)
        growth = jnp.where(is_finite, jnp.clip(jnp.maximum(curvature, 0) ** -0.5, 1 / _MOST_GROWTH, _MOST_GROWTH), 0.25)
        scale = jnp.minimum(spacing * growth, widest)
        here = _DiagonalLaplace(u, scale, log_density + jnp.log(scale).sum())
        newton = spacing * jnp.where(is_finite, slope / jnp.maximum(curvature, jnp.abs(slope) / _LONGEST_STEP), 0)
        newton = jnp.nan_to_num(
            jnp.where(curvature > 0, newton, jnp.clip(newton, -_MOST_GROWTH * spacing, _MOST_GROWTH * spacing))
        )
        newton = jnp.clip(newton, -space.widest, space.widest)
        moved = _highest(density, u[None] + np.append(_STEP_SHARES[:-1], 0)[:, None] * newton[None])
        return *moved, scale, choose(here.log_mass > best.log_mass, here, best)

    spacing, log_density = jnp.minimum(widest, 1) + 0 * start, density(start)
    first = _DiagonalLaplace(start, spacing, jnp.full_like(log_density, -jnp.inf))
    return loops.fori_loop(0, _CLIMB_STEPS, step, (start, log_density, spacing, first))[-1]


def _normal(key: Array, stream: int, shape: tuple[int, ...]) -> Array:
    if not math.prod(shape):
        return jnp.zeros(shape)
    return host.kernel(lambda: jax.random.normal(jax.random.fold_in(key, stream), shape))


def _unvisited(
    u: Float[Array, "chains draws dimension"], count: Array, places: Laplace, is_mode: np.ndarray
) -> Bool[Array, " places"]:
    """Whether no draw came near each mode or outpost."""

    def visits(place: Laplace) -> Array:
        offsets = linalg.solve_lower(place.cholesky, (u - place.position).T)
        return diagnostics.average((jnp.sum(offsets**2, axis=0) < 2 * len(offsets) + 4).T, count)

    return lax.map(visits, places) == 0


def _summarise(
    density: Density, findings: Findings, u: Float[Array, "chains draws dimension"], steps: Array, count: Array
) -> tuple[Tally, Report, Float[Array, "elements chains draws"]]:
    nodes = density.nodes(u.reshape(-1, u.shape[-1]).T, steps)
    values, marginal = (x.reshape(-1, *u.shape[:2]) for x in (nodes.values, nodes.marginal))
    filled = jnp.broadcast_to(jnp.arange(u.shape[1]) < count, u.shape[:2]).ravel().astype(float)

    def of_element(series: tuple[Array, Array]) -> tuple[Histogram, Array, Array, Array]:
        value, scaled = series
        histogram = Histogram.of(scaled.ravel(), filled)
        mean = diagnostics.average(value, count)
        sd = jnp.sqrt(diagnostics.average((value - mean) ** 2, count))
        below = scaled < histogram.quantiles(jnp.array(LEVELS))[:, None, None]
        influences = jnp.concatenate([jnp.stack([value - mean, (value - mean) ** 2 / (2 * sd)]), below])
        return histogram, mean, sd, _STANDARD_ERRORS * diagnostics.standard_error(influences, count)

    histograms, mean, sd, errors = lax.map(of_element, (values, marginal))
    tally = Tally(histograms, filled.sum() / 2)
    quantiles, of_quantiles = tally.quantiles(density, jnp.array(LEVELS), errors[:, 2:])
    mean, sd = existing_moments(mean, sd, findings.moments)
    report = Report(mean, sd, quantiles, jnp.asarray(jnp.nan), mean, findings.status, findings.evaluations)
    return (
        tally,
        report._replace(error=worst_error(report, (errors[:, 0], errors[:, 1], of_quantiles), density.space.fixed)),
        marginal,
    )
