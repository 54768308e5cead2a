"""The likelihood of the shared parameters: the product of every section's evidence given them.

Each section is searched once, at one value of the shared parameters. That placement is its *anchor*, from which its
rule starts at other values. A *pair* is one section at one such value, and is the unit of cost.
"""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jbayes._jax import host
from jbayes.batch.parts import map_parts
from jbayes.batch.programs import OwnInputs
from jbayes.batch.workload import Workload
from jbayes.engines.contract import Hint
from jbayes.engines.pooled import Conditioned
from jbayes.engines.pooled.conditional import EFFORTS, Effort
from jbayes.engines.quadrature.engine import Placement
from jbayes.engines.quadrature.grid import Grid
from jbayes.model.beliefs import Model
from jbayes.model.section import Section
from jbayes.model.sharing import Known, Values
from jbayes.model.space import Shapes
from jbayes.model.status import Status
from jbayes.numerics.trees import assign, take

_PAIRS_AT_ONCE = 2**20  # of a section and a point
_FEWEST_POINTS = 64  # at which a fit takes every section's evidence
_WORTH_SHIPPING = 2**19  # pairs
# Nats of error in one evidence, past which the next effort is tried. A hundred such errors come to about 0.02.
_SOUND_ERROR = 2e-3
_DEPTH_SCALE = 4.0  # nats below the anchor's point for each e-fold more of that, since a point so far down weighs less
_FAILED_ERROR = 0.3  # nats, past which a rule has failed: its nested rules then disagree on about half the mass
_DIFFERENT = 0.02  # nats between the evidences from a quick search and a careful one
# A point this many nats below the anchor's holds no mass, whatever its exact density. A section whose rule has failed
# is meanwhile taken to lie no more than so far below its own.
_HOPELESS, _LEAST_HOPE = 60.0, 20.0


def unflatten(points: np.ndarray, shapes: Shapes) -> dict[str, np.ndarray]:
    """Named parameters from an array that has all their elements along its last axis."""
    parts = np.split(points, np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])[:-1], axis=-1)
    return {name: x.reshape(x.shape[:-1] + shape) for (name, shape), x in zip(shapes.items(), parts, strict=True)}


def _anchor(engine: Conditioned, model: Model, section: Section, values: Values, shared: None) -> Placement:
    rule, findings = engine.place(engine.density(model.given(values), section), None, Hint())
    best = jax.tree.map(lambda x: x[:1], findings.modes)  # only this much is kept for each section
    return Placement(rule, findings._replace(modes=best, outposts=None, ridge=None))  # type: ignore[arg-type]


def _evidence(
    engine: Conditioned, model: Model, section: Section, own: tuple[Placement, Values], shared: None
) -> tuple[Array, Array]:
    anchor, values = own
    found = engine.solve(engine.density(model.given(values), section), anchor)
    return found.log_evidence, found.evidence_error


def _log_width(
    engine: Conditioned, model: Model, section: Section, own: tuple[Placement, Values], shared: None
) -> Array:
    anchor, values = own
    return jnp.log(engine.solve(engine.density(model.given(values), section), anchor).moments.sd).sum()


def purchases_for(workload: Workload) -> host.CompiledKernels:
    """With the pairs that are sure to come counted already, so that a large table is compiled for only once."""
    return host.CompiledKernels(sections=Counter({(_evidence, Conditioned()): _FEWEST_POINTS * len(workload)}))


@dataclass
class Evidence:
    """The log likelihood of the shared parameters, from the sections that have a posterior.

    A point is a row of all the shared parameters' elements.
    """

    workload: Workload
    shapes: Shapes
    anchors: Placement
    efforts: Int[np.ndarray, " sections"]  # the first that each section tries, as an index into EFFORTS
    at_anchor: Float[np.ndarray, " sections"] | None  # each section's log evidence there, once that is near the mode
    executor: Executor | None
    compiled_kernels: host.CompiledKernels
    pairs: int = 0  # evaluated so far
    caps_failures: bool = True  # whether it keeps a rule that has failed from raising a section's evidence
    sound_error: float = _SOUND_ERROR  # nats in one evidence, past which the next effort is tried

    @classmethod
    def anchored(
        cls,
        workload: Workload,
        shapes: Shapes,
        points: np.ndarray,
        executor: Executor | None,
        compiled_kernels: host.CompiledKernels,
    ) -> "Evidence":
        """Anchor each section at the first of the points at which it has a posterior. One with none is left out."""
        workload = replace(workload.knowing(Known(unflatten(points[0], shapes))), settings=workload.settings.quiet)
        sections = np.arange(len(workload))

        def place(effort: Effort, sections: np.ndarray, point: np.ndarray) -> Placement:
            def values(members: np.ndarray) -> dict[str, np.ndarray]:
                return unflatten(np.tile(point, (len(members), 1)), shapes)

            return workload.run(_anchor, Conditioned(effort), sections, values, compiled_kernels=compiled_kernels)

        def is_lost(anchors: Placement) -> np.ndarray:
            findings = anchors.findings
            return np.asarray(findings.status > Status.INACCURATE) | ~np.isfinite(findings.modes.log_density[:, 0])

        anchors = place("near", sections, points[0])
        for point in points[1:]:
            if len(lost := np.flatnonzero(is_lost(anchors))):
                assign(anchors, lost, place("near", lost, point))
        usable = np.flatnonzero(~is_lost(anchors))
        if not len(usable):
            raise ValueError(
                "No section has a posterior, so there is nothing to pool. Look for missing or impossible values, "
                "in the rows and in sections=."
            )
        efforts = np.zeros(len(usable), np.int8)
        return cls(workload.take(usable), shapes, take(anchors, usable), efforts, None, executor, compiled_kernels)

    def __len__(self) -> int:
        return len(self.workload)

    def take(self, sections: np.ndarray) -> "Evidence":
        anchors, efforts, at_anchor = take((self.anchors, self.efforts, self.at_anchor), sections)
        workload = self.workload.take(sections)
        return replace(self, workload=workload, anchors=anchors, efforts=efforts, at_anchor=at_anchor)

    def examined(self, point: np.ndarray) -> "Evidence":
        """Where the quick search was unsure at its anchor, ask a careful one. An improper section is left out."""
        sections, efforts, is_proper = np.arange(len(self)), self.efforts.copy(), np.ones(len(self), bool)
        found, error = self._pairs(0, sections, np.tile(point, (len(self), 1)))
        if len(unsure := np.flatnonzero((self.anchors.findings.status != Status.OK) | ~(error < np.inf))):
            values = unflatten(np.tile(point, (len(unsure), 1)), self.shapes)
            careful = self.workload.run(_anchor, Conditioned("searched"), unsure, lambda places: take(values, places))
            is_proper[unsure] = careful.findings.status <= Status.INACCURATE
            if isinstance(careful.rule, Grid):
                better = self._pairs(2, unsure, np.tile(point, (len(unsure), 1)))[0]
                efforts[unsure[~(np.abs(better - found[unsure]) < _DIFFERENT + error[unsure].clip(max=1))]] = 2
                found[unsure] = better
        return replace(self, efforts=efforts, at_anchor=found).take(np.flatnonzero(is_proper))

    def log_widths(self, point: np.ndarray) -> Float[np.ndarray, " sections"]:
        """For each section, the sum of the logarithms of its posterior sds at this point."""
        sections = np.arange(len(self))
        inputs = self._inputs(sections, np.tile(point, (len(self), 1)))
        return self.workload.run(_log_width, Conditioned(), sections, inputs)

    @property
    def nodes(self) -> int:
        """In all the sections' first rules, which is the cost of a point."""
        return len(self) * Conditioned().work(self.workload.layout.dimension)

    def finer(self) -> "Evidence":
        return replace(
            self, efforts=np.minimum(self.efforts + 1, len(EFFORTS) - 1).astype(np.int8), caps_failures=False
        )

    def rough(self) -> "Evidence":
        """Good enough to find a mode with: only a rule that has failed is tried again, and with no search."""
        return replace(self, efforts=np.minimum(self.efforts, 1), at_anchor=None, sound_error=_FAILED_ERROR)

    def refine(self) -> bool:
        """Make every section's first effort the wide one. False if it is that already."""
        was_rough = bool(np.any(self.efforts == 0))
        self.efforts = np.maximum(self.efforts, 1)
        return was_rough

    @property
    def total_at_anchor(self) -> float:
        return 0.0 if self.at_anchor is None else float(self.at_anchor.sum())

    def __call__(self, points: Float[np.ndarray, "points elements"]) -> Float[np.ndarray, " points"]:
        """The log likelihood at each row."""
        self.pairs += len(points) * len(self)
        if self.executor is not None and len(points) * len(self) >= _WORTH_SHIPPING:
            return np.sum(map_parts(self.executor, self.workload, self._arguments(points), _total_on_worker), axis=0)
        size = max(_PAIRS_AT_ONCE // max(len(self), 1), 1)
        totals = [self._total(points[start : start + size]) for start in range(0, len(points), size)]
        return np.concatenate(totals)

    def _arguments(self, points: np.ndarray) -> Callable[[np.ndarray], tuple[object, ...]]:
        return lambda sections: (
            points,
            self.caps_failures,
            self.sound_error,
            self.shapes,
            *take((self.anchors, self.efforts, self.at_anchor), sections),
        )

    def _total(self, points: Float[np.ndarray, "points elements"]) -> Float[np.ndarray, " points"]:
        shape = len(self), len(points)
        found, error = np.full(shape, -np.inf), np.full(shape, np.inf)
        is_finite, enough = np.isfinite(points).all(axis=1), np.full(len(points), self.sound_error)
        for effort in range(len(EFFORTS) - (self.at_anchor is None)):
            is_first = (self.efforts == effort)[:, None]
            # A rule that has lost the mass gives noise, which a search of the shared parameters would take for modes.
            is_lost = (error == np.inf) & (EFFORTS[effort] != "searched")
            is_due = (self.efforts <= effort)[:, None] & (is_first | is_lost | (error > enough))
            sections, places = np.nonzero(is_finite & is_due)
            if len(sections):
                new, new_error = self._pairs(effort, sections, points[places])
                is_better = (new_error <= error[sections, places]) & (new > -np.inf)
                found[sections[is_better], places[is_better]] = new[is_better]
                error[sections, places] = np.minimum(new_error, error[sections, places])
            if self.at_anchor is not None:
                drop = found - self.at_anchor[:, None]
                hope = np.where(error < np.inf, drop, np.maximum(drop, -_LEAST_HOPE))
                depth = np.maximum(-hope.sum(axis=0, where=(self.efforts <= effort)[:, None]), 0)
                enough = self.sound_error * np.exp(np.where(depth < _HOPELESS, depth, np.inf) / _DEPTH_SCALE)
        if self.caps_failures:  # a prior too narrow for floats, as far down a funnel, can give any evidence at all
            ceiling = np.asarray(self.anchors.findings.modes.log_mass)
            found = np.where(error < _FAILED_ERROR, found, np.minimum(found, ceiling))
        return found.sum(axis=0)

    def _inputs(self, sections: np.ndarray, points: np.ndarray) -> OwnInputs:
        """Each section's anchor, and its own row of `points`."""
        return lambda members: (take(self.anchors, sections[members]), unflatten(points[members], self.shapes))

    def _pairs(self, effort: int, sections: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log evidence of each section at its own row of `points`, and the error of that."""
        engine, inputs = Conditioned(EFFORTS[effort]), self._inputs(sections, points)
        found = self.workload.run(_evidence, engine, sections, inputs, compiled_kernels=self.compiled_kernels)
        self.compiled_kernels.settle()
        return found


def _total_on_worker(
    workload: Workload,
    points: np.ndarray,
    caps_failures: bool,
    sound_error: float,
    shapes: Shapes,
    anchors: Placement,
    efforts: np.ndarray,
    at_anchor: np.ndarray | None,
) -> np.ndarray:
    evidence = Evidence(workload, shapes, anchors, efforts, at_anchor, None, host.CompiledKernels())
    return replace(evidence, caps_failures=caps_failures, sound_error=sound_error)(points)
