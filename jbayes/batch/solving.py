"""Send every section up the ladder of engines until its answer is accurate enough.

Each engine that is tried is a *rung*. Its *placement* for a section says where it looked, such as a grid's position,
and is kept so that a query can build the section's posterior again without a search.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PyTree

from jbayes._jax import host
from jbayes.batch import programs
from jbayes.batch.workload import Workload
from jbayes.engines import ladder
from jbayes.engines.contract import LEVELS, Engine, Hint, Report
from jbayes.model.space import labels
from jbayes.model.status import Status
from jbayes.numerics.trees import assign, take

METHODS = ("conjugate", "quadrature", "nuts")


class Answers(NamedTuple):
    """NumPy arrays with a row a section."""

    report: Report
    method: Int[np.ndarray, " sections"]  # an index into METHODS

    @classmethod
    def empty(cls, count: int, size: int) -> "Answers":
        def floats(*shape: int) -> np.ndarray:
            return np.empty((count, *shape))

        summaries = floats(size), floats(size), floats(size, len(LEVELS)), floats(), floats()
        counts = np.empty(count, np.int32), np.empty(count, np.int64)
        return cls(Report(*summaries, *counts, floats(), floats(), floats()), np.empty(count, np.int8))


class Rung(NamedTuple):
    """The sections that tried an engine, in rising order, and where it looked for each."""

    engine: Engine
    sections: Int[np.ndarray, " sections"]
    placements: PyTree


@dataclass
class Solved:
    """A workload with its answers, and the rungs that found them.

    Answers that were loaded, merged or found by an executor come without rungs. A query then solves again for those.
    """

    workload: Workload
    answers: Answers
    rungs: list[Rung] | None = None
    answered_by: Int[np.ndarray, " sections"] | None = None  # the rung of each section's answer, where there are rungs
    obstacles: tuple[str, ...] = ()  # why rungs were left out

    @property
    def report(self) -> Report:
        return self.answers.report

    def ask(
        self,
        query: programs.Query,
        work: int,
        shared: PyTree = None,
        sections: np.ndarray | None = None,
        own: programs.OwnInputs | None = None,
    ) -> PyTree:
        """The query's answer for each of `sections`, by default all. It is NaN for a section with no posterior.

        `work`, `shared` and `own` are as in `Workload.run`.
        """
        sections = np.arange(len(self.workload)) if sections is None else sections
        if self.rungs is None:
            if 4 * len(sections) < len(self.workload):
                return solve_all(self.workload.take(sections)).ask(query, work, shared, None, own)
            again = solve_all(self.workload)
            self.answered_by, self.rungs = again.answered_by, again.rungs or []
        assert self.answered_by is not None
        whole = None
        for index, rung in enumerate(self.rungs):
            chosen = np.flatnonzero(self.answered_by[sections] == index)

            def inputs(members: np.ndarray, rung: Rung = rung, chosen: np.ndarray = chosen) -> PyTree:
                places = chosen[members]
                placements = take(rung.placements, np.searchsorted(rung.sections, sections[places]))
                return placements, own(places) if own else None

            common = np.float64(self.workload.settings.tol), shared
            part = self.workload.run(programs.Ask(query), rung.engine, sections[chosen], inputs, common, work)
            if part is not None:
                if whole is None:
                    whole = jax.tree.map(lambda x: np.empty((len(sections), *x.shape[1:])), part)
                assign(whole, chosen, part)
        assign(whole, self.report.status[sections] > Status.INACCURATE, jax.tree.map(lambda _: np.nan, whole))
        return whole


def solve_all(workload: Workload) -> Solved:
    """Run the first engine on every section, and each later one on the sections that are still inaccurate."""
    dataset, settings = workload.dataset, workload.settings
    report = Answers.empty(0, len(labels(dataset.layout.shapes))).report
    rungs: list[Rung] = []
    answered_by, waiting, outlines = np.zeros(len(dataset), np.int8), np.arange(len(dataset)), None
    shared = np.int64(settings.seed), np.float64(settings.tol)
    compiled_kernels, obstacles = host.CompiledKernels(), list[str]()
    for engine in workload.engines:
        sections, hints = waiting, Hint()
        if rungs:
            is_affordable = ladder.can_afford(engine, workload.layout, dataset.rows.counts[waiting])
            sections = waiting[is_affordable & engine.can_mend(report.error[waiting])]
        if engine.takes_hints and rungs:
            last = rungs[-1]
            position = np.minimum(np.searchsorted(last.sections, sections), len(last.sections) - 1)
            hints = Hint(*take((outlines, last.placements.findings), position))
            chosen = last.sections[position] == sections
            sections, hints = sections[chosen], take(hints, chosen)
        if not len(sections):
            continue
        try:
            found, placements, outlines = workload.run(
                programs.solve, engine, sections, partial(take, hints), shared, compiled_kernels=compiled_kernels
            )
        except Exception as error:  # such as NUTS on a likelihood with no gradient
            if not rungs:
                raise
            obstacles.append(f"A later rung, {engine.name}, could not run ({error!r:.200}).")
            continue
        compiled_kernels.settle()
        if rungs:
            evaluations = report.evaluations[sections] + found.evaluations
            better = ladder.improves(found, take(report, sections))
            assign(report, sections[better], take(found, better))
            report.evaluations[sections], answered_by[sections[better]] = evaluations, len(rungs)
        else:
            report = found
        rungs.append(Rung(engine, sections, placements))
        waiting = waiting[ladder.wants_more(report)[waiting]]
        if np.any(spent := engine.exhausts(placements)):
            waiting = np.setdiff1d(waiting, sections[spent])
    methods = np.array([METHODS.index(rung.engine.name) for rung in rungs], np.int8)
    return Solved(workload, Answers(report, methods[answered_by]), rungs, answered_by, tuple(obstacles))
