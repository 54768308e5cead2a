"""A `Workload` is a traced model, a table's sections and the fit's settings. It runs a task over those sections."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from threading import Event, Lock

import jax
import numpy as np
from jaxtyping import PyTree

from jbayes._jax import host
from jbayes._jax import settings as jax_settings
from jbayes.batch import programs, scheduling
from jbayes.batch.dataset import Dataset
from jbayes.engines import ladder
from jbayes.engines.contract import Engine
from jbayes.engines.pooled import pooled_rungs
from jbayes.model.beliefs import Model
from jbayes.model.inspection import ColumnSource, Layout, inspect
from jbayes.model.sharing import Known

# So many points vectorise by themselves, and an axis of sections would only slow their gathers and scatters.
_POINTS_THAT_VECTORISE = 4096


@dataclass(frozen=True)
class FitSettings:
    method: str | Engine
    tol: float
    seed: int
    progress: bool | None = None
    devices: tuple[jax.Device, ...] | None = None

    @property
    def quiet(self) -> "FitSettings":
        return replace(self, progress=False)


def traced(
    model: Model, rows: ColumnSource, attributes: ColumnSource, counts: np.ndarray | None = None
) -> tuple[Model, Layout]:
    """The traced model and its layout, for sections with these `counts` of rows and for their first few rows."""
    longest = 0 if counts is None else int(counts.max(initial=0))
    if not model.family.is_unpadded:
        counts = np.append(2 ** np.arange(longest.bit_length()), longest)
    elif counts is None or not longest:
        counts = np.array([model.family.workable_length])
    with jax_settings.for_tables():
        return inspect(model, rows, attributes, np.unique(_capacities(model, counts, False))[::-1].tolist())


def _capacities(model: Model, counts: np.ndarray, padding_is_free: bool) -> np.ndarray:
    if model.family.is_unpadded:  # a section with no rows has the shape of some other, and is masked
        return np.where(counts > 0, counts, counts.max(initial=0) or model.family.workable_length)
    return scheduling.capacities(counts, padding_is_free)


@dataclass(frozen=True)
class Workload:
    model: Model  # as it was traced
    dataset: Dataset
    settings: FitSettings

    @classmethod
    def of(cls, model: Model, dataset: Dataset, settings: FitSettings) -> "Workload":
        """Trace the model against the dataset's columns, for sections as long as the dataset's."""
        rows = ColumnSource.of("the fit", dataset.layout.columns, dataset.rows.columns)
        attributes = ColumnSource.of("the fit's sections=", dataset.layout.attributes, dataset.attributes)
        model, layout = traced(model, rows, attributes, dataset.rows.counts)
        return cls(model, dataset.for_layout(layout), settings)

    def __len__(self) -> int:
        return len(self.dataset)

    @cached_property
    def _simplified(self) -> tuple[Model, Layout]:
        with jax_settings.for_tables():
            return ladder.simplified(self.settings.method, self.model, self.dataset.layout)

    @property
    def layout(self) -> Layout:
        """The layout as the engines see it, with any parameters that are proven linear integrated out."""
        return self._simplified[1]

    @property
    def engines(self) -> list[Engine]:
        if (known := self.model.known) is not None and (points := self.model.shared_points) is not None:
            return pooled_rungs(self.layout, points.standard.shape[1], known.is_near_normal)
        return ladder.rungs(self.settings.method, self.layout, self.settings.tol)

    def knowing(self, known: Known) -> "Workload":
        """The same sections, under a model that is given these shared parameters."""
        return replace(self, model=self.model.knowing(known))

    def take(self, sections: np.ndarray) -> "Workload":
        return replace(self, dataset=self.dataset.take(sections))

    def first_rows(self, counts: np.ndarray) -> "Workload":
        """The same sections, each cut to its first `counts` rows."""
        return replace(self, dataset=replace(self.dataset, rows=replace(self.dataset.rows, counts=counts)))

    def run(
        self,
        task: programs.Task,
        engine: Engine,
        sections: np.ndarray,
        own: programs.OwnInputs | None = None,
        shared: PyTree = None,
        work: int = 1,
        compiled_kernels: host.CompiledKernels | None = None,
    ) -> PyTree:
        """The task's results as NumPy arrays with a row for each of `sections`, or None if there are no sections.

        Args:
            own: gives the inputs that differ by section, for some positions in `sections`.
            shared: the input that is the same for all sections.
            work: the least number of points that the task holds for a section, which sizes the chunks.
            compiled_kernels: the record of what has been compiled, which the tasks of one job share.
        """
        model, dataset, dimension = self._simplified[0], self.dataset, self.layout.dimension
        compiled_kernels = compiled_kernels or host.CompiledKernels()
        earlier = compiled_kernels.sections[task, engine]
        compiled_kernels.sections[task, engine] += len(sections)
        demand = scheduling.Demand(
            nodes=max(engine.work(dimension), work),
            padding_is_free=engine.loops_over_rows() and not model.form.log_joint_likelihood,
            suits_accelerator=engine.suits_accelerator,
            in_lockstep=engine.in_lockstep(dimension) and work < _POINTS_THAT_VECTORISE,
            compiled_from=engine.compiled_from(dimension) - earlier if model.family.can_be_compiled else None,
        )
        # Capacities go by the whole table, so that every rung and query shares the kernels.
        capacities = _capacities(model, dataset.rows.counts, demand.padding_is_free)[sections]
        jobs = list(scheduling.cut(dataset.rows.counts[sections], capacities, demand, self.settings.devices))
        on_device, tracing = dict[jax.Device, tuple[Model, PyTree]](), Lock()

        def prepare(job: scheduling.Job) -> Callable[[Event], PyTree]:
            chunk, inputs = dataset.chunk(sections[job.members], job.capacity), own(job.members) if own else None
            with tracing:
                if job.on_host and (run := programs.on_host(task, engine, job.capacity, model, chunk, inputs, shared)):
                    return partial(run, len(sections) / job.used, compiled_kernels)
                if job.device not in on_device:
                    on_device[job.device] = jax.device_put((model, shared), job.device)
                shape = demand.in_lockstep, job.capacity, jax.tree.structure(model)
                program = programs.compiled(task, engine, *shape, job.device.platform == "cpu")
            return lambda stop: program(on_device[job.device][0], chunk, inputs, on_device[job.device][1])

        bar = scheduling.progress_bar(len(sections), engine.name, self.settings.progress)
        return scheduling.run(jobs, prepare, len(sections), bar)
