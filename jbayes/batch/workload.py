"""A model, a table's sections and the settings: all that a task needs to be run over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jbayes import ladder
from jbayes.batch import programs, scheduling
from jbayes.batch.network import Network
from jbayes.inspection import Source, inspect
from jbayes.model import Model
from jbayes.solution import Engine

_VECTOR = 4096  # points, which vectorise by themselves; a second axis would only slow their gathers and scatters


@dataclass(frozen=True)
class Settings:
    method: Any
    tol: float
    seed: int
    progress: bool | None = None
    devices: tuple[Any, ...] | None = None


@dataclass(frozen=True)
class Workload:
    model: Model
    network: Network
    settings: Settings

    def __len__(self) -> int:
        return len(self.network)

    @property
    def engines(self) -> list[Engine]:
        return ladder.rungs(self.settings.method, self.network.plan, self.settings.tol)

    def take(self, sections: np.ndarray) -> "Workload":
        return replace(self, network=self.network.take(sections))

    def first_rows(self, counts: np.ndarray) -> "Workload":
        return replace(self, network=replace(self.network, rows=replace(self.network.rows, counts=counts)))

    def with_model(self, model: Model) -> "Workload":
        """Another model of the same columns."""
        network, old = self.network, self.network.plan
        with jax.enable_x64(True):
            plan = inspect(model, Source.of("the fit", old.columns), Source.of("the fit's sections=", old.attributes))
        attributes = {name: network.attributes[name] for name in plan.attributes}
        return Workload(model, replace(network, plan=plan, attributes=attributes), self.settings)

    def run(
        self,
        task: programs.Task,
        engine: Engine,
        sections: np.ndarray,
        own: Callable[[np.ndarray], Any] | None = None,
        shared: Any = None,
        work: int = 1,
    ) -> Any:
        """The task's result for each of `sections`, or None if there are none.

        own(positions in `sections`) gives their own inputs. `work` is the least number of points that the task holds.
        """
        network, dimension = self.network, self.network.plan.dimension
        padding_is_free = engine.loops_over_rows() and not self.model.form.log_joint_likelihood
        lockstep, work = engine.in_lockstep(dimension) and work < _VECTOR, max(engine.work(dimension), work)
        jobs = list(
            scheduling.cut(
                network.rows.counts[sections], work, padding_is_free, self.settings.devices, engine.suits_accelerator
            )
        )
        with jax.enable_x64(True):
            placed = {device: jax.device_put((self.model, shared), device) for device in {job.device for job in jobs}}

        def prepare(job: scheduling.Job) -> Callable[[], Any]:
            (model, shared), chunk = placed[job.device], network.chunk(sections[job.members], job.capacity)
            inputs = (
                lockstep,
                job.capacity,
                model,
                chunk,
                own(job.members) if own else None,
                shared,
            )
            return lambda: programs.compiled(job.device.platform == "cpu")(task, engine, *inputs)

        bar = scheduling.progress_bar(len(sections), engine.name, self.settings.progress)
        return scheduling.run(jobs, prepare, len(sections), bar)
