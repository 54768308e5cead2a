"""Send every section up the ladder until its answer is good enough."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes.batch import programs, scheduling
from jbayes.batch.network import Network
from jbayes.batch.scheduling import Job
from jbayes.density.space import labels
from jbayes.model import Model
from jbayes.solution import LEVELS, Engine, Hint, Report
from jbayes.status import Status

_MOST_ROW_EVALUATIONS = 2e10  # for one section on one later rung: about a minute


class Rung(NamedTuple):
    """The sections that tried an engine, in rising order, and where it looked for each."""

    engine: Engine
    sections: np.ndarray
    placements: Any


@dataclass(frozen=True)
class Settings:
    tol: float
    seed: int
    progress: bool | None


@dataclass(frozen=True)
class Climb:
    model: Model
    network: Network
    settings: Settings
    report: Report  # of NumPy arrays, a row a section
    rungs: list[Rung]
    answered_by: np.ndarray  # the rung of each section's report

    def ask(
        self,
        query: programs.Query,
        work: int,
        shared: Any = None,
        sections: np.ndarray | None = None,
        own: Callable[[np.ndarray], Any] | None = None,
    ) -> Any:
        """The query's answer for each of `sections`, by default all. It is NaN for a section with no posterior.

        `work` is the least number of points that the query holds for a section. own(positions in `sections`) gives
        their own inputs.
        """
        sections = np.arange(len(self.network)) if sections is None else sections
        whole = None
        for index, rung in enumerate(self.rungs):
            chosen = np.flatnonzero(self.answered_by[sections] == index)
            part = self._ask_rung(rung, query, work, shared, sections, chosen, own)
            if part is not None:
                if whole is None:
                    whole = jax.tree.map(lambda x: np.empty((len(sections), *x.shape[1:])), part)
                _assign(whole, chosen, part)
        _assign(whole, self.report.status[sections] > Status.INACCURATE, jax.tree.map(lambda _: np.nan, whole))
        return whole

    def _ask_rung(
        self, rung: Rung, query: Any, work: int, shared: Any, sections: np.ndarray, chosen: np.ndarray, own: Any
    ) -> Any:
        ask, engine, dimension = programs.compiled(programs.ask), rung.engine, self.network.plan.dimension

        def compute(job: Job) -> Any:
            members = sections[chosen[job.members]]
            placements = _take(rung.placements, np.searchsorted(rung.sections, members))
            inputs = placements, self.settings.tol, own(chosen[job.members]) if own else None, shared
            chunk = self.network.chunk(members, job.capacity)
            return ask(engine, engine.in_lockstep(dimension), query, self.model, chunk, *inputs)

        jobs = _jobs(self.model, self.network, engine, sections[chosen], work)
        return scheduling.run(jobs, compute, len(chosen), engine.name, self.settings.progress)


def climb(model: Model, network: Network, engines: Sequence[Engine], settings: Settings) -> Climb:
    report = _empty_report(len(labels(network.plan.shapes)))
    rungs: list[Rung] = []
    answered_by, waiting, outlines = np.zeros(len(network), np.int8), np.arange(len(network)), None
    for engine in engines:
        sections = waiting
        if rungs:
            work = network.rows.counts[sections] * float(engine.work(network.plan.dimension))
            sections = sections[work <= _MOST_ROW_EVALUATIONS]
        hints = Hint(np.full(len(sections), bool(rungs) and rungs[-1].engine == engine))
        if engine.takes_hints and rungs:
            last = rungs[-1]
            position = np.minimum(np.searchsorted(last.sections, sections), len(last.sections) - 1)
            hints = Hint(hints.again, *_take((outlines, last.placements.findings), position))
            chosen = (last.sections[position] == sections) & engine.accepts(hints)
            sections, hints = sections[chosen], _take(hints, chosen)
        if not len(sections):
            continue
        found, placements, outlines = _solve(model, network, engine, sections, hints, settings)
        if rungs:
            evaluations = report.evaluations[sections] + found.evaluations
            better = (found.status != Status.INACCURATE) | (found.error < report.error[sections])
            better |= np.isinf(report.error[sections]) & np.isfinite(found.quantiles).all(axis=(1, 2))
            _assign(report, sections[better], _take(found, better))
            report.evaluations[sections], answered_by[sections[better]] = evaluations, len(rungs)
        else:
            report = found
        rungs.append(Rung(engine, sections, placements))
        waiting = waiting[report.status[waiting] == Status.INACCURATE]
    return Climb(model, network, settings, report, rungs, answered_by)


def _solve(model: Model, network: Network, engine: Engine, sections: np.ndarray, hints: Any, settings: Settings) -> Any:
    solve, lockstep = programs.compiled(programs.solve), engine.in_lockstep(network.plan.dimension)
    with jax.enable_x64(True):
        model, seed, tol = jax.device_put((model, np.int64(settings.seed), np.float64(settings.tol)))

    def compute(job: Job) -> Any:
        members = sections[job.members]
        chunk = network.chunk(members, job.capacity)
        return solve(engine, lockstep, model, chunk, members, _take(hints, job.members), seed, tol)

    return scheduling.run(
        _jobs(model, network, engine, sections), compute, len(sections), engine.name, settings.progress
    )


def _jobs(model: Model, network: Network, engine: Engine, sections: np.ndarray, least_work: int = 1) -> list[Job]:
    padding_is_free = engine.loops_over_rows() and not model.form.log_joint_likelihood
    work = max(engine.work(network.plan.dimension), least_work)
    return list(scheduling.cut(network.rows.counts[sections], work, padding_is_free))


def _empty_report(size: int) -> Report:
    moments, numbers, counts = np.empty((0, size)), np.empty(0), np.empty(0, int)
    return Report(moments, moments, np.empty((0, size, len(LEVELS))), numbers, numbers, counts, counts, *[numbers] * 3)


def _take(tree: Any, index: np.ndarray) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


def _assign(tree: Any, index: np.ndarray, values: Any) -> None:
    for whole, part in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        whole[index] = part
