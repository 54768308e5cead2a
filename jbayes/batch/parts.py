"""A fit in parts, which an executor can share out and a folder can keep."""

import hashlib
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np

from jbayes.batch import scheduling, storage
from jbayes.batch.dataset import Dataset
from jbayes.batch.solving import Answers, Solved, solve_all
from jbayes.batch.workload import FitSettings, Workload
from jbayes.model.space import labels
from jbayes.numerics.trees import assign
from jbayes.tables import archive

Result = TypeVar("Result")

_PARTS = 16  # for work that is shared out again and again
_KIND, _VERSION = "part of a fit", 1
_NODES_A_PART = 2**25
_IN_FLIGHT = 256  # parts, each of which holds a copy of its rows


def solve_in_parts(workload: Workload, executor: Executor | None, checkpoint: str | PathLike[str] | None) -> Solved:
    layout, count = workload.layout, len(workload)
    size = max(16, min(_NODES_A_PART // workload.engines[0].work(layout.dimension), 2**18, max(count // 16, 256)))
    answers = Answers.empty(count, len(labels(layout.shapes)))
    pending: dict[Future[Answers], tuple[slice, Workload, Path | None]] = {}
    quiet = replace(workload, settings=workload.settings.quiet)
    if checkpoint is not None:
        Path(checkpoint).mkdir(parents=True, exist_ok=True)
    if executor is not None:
        pickled = _pickled(workload)

    def keep(sections: slice, part: Workload, path: Path | None, found: Answers) -> None:
        if path is not None:
            archive.write(path, _KIND, _VERSION, archive.Archive({}, storage.pack_answers(part, found), {}))
        assign(answers, sections, found)
        bar.update(len(part))

    def drain(until: int) -> None:
        while len(pending) > until:
            # Those that succeeded are kept before a failure is raised.
            finished = wait(pending, return_when=FIRST_COMPLETED).done
            for future in sorted(finished, key=lambda future: future.exception() is not None):
                keep(*pending.pop(future), future.result())

    try:
        with scheduling.progress_bar(count, "parts", workload.settings.progress) as bar:
            for start in range(0, count, size):
                sections = slice(start, start + size)
                part = replace(
                    quiet, dataset=workload.dataset.take(np.arange(start, min(start + size, count))).compact()
                )
                path = None if checkpoint is None else Path(checkpoint) / f"{_digest(part)}.part"
                if path is not None and (found := _read_part(path, part)) is not None:
                    keep(sections, part, None, found)
                elif executor is None:
                    keep(sections, part, path, solve_all(part).answers)
                else:
                    pending[executor.submit(_on_worker, _answers, pickled, part.dataset)] = sections, part, path
                    drain(_IN_FLIGHT)
            drain(0)
    finally:
        for future in pending:
            future.cancel()
    return Solved(workload, answers)


def _digest(part: Workload) -> str:
    """A hash of the part's numbers and settings. The model is known by its fingerprint, inside the file."""
    dataset, settings = part.dataset, part.settings
    digest = hashlib.sha256(repr((dataset.layout, settings.method, settings.tol, settings.seed)).encode())
    numbers = dataset.rows.counts, dataset.rows.columns, dataset.attributes, part.model.known
    for array in jax.tree.leaves(numbers):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def _read_part(path: Path, part: Workload) -> Answers | None:
    """The answers in a checkpoint, or None if it is missing, damaged or of another model."""
    try:
        arrays = archive.read(path, _KIND, _VERSION).arrays
    except (FileNotFoundError, ValueError):
        return None
    return None if storage.mismatch(part, arrays) else storage.unpack_answers(arrays)


def map_parts(
    executor: Executor,
    workload: Workload,
    arguments: Callable[[np.ndarray], tuple[object, ...]],
    function: Callable[..., Result],
) -> list[Result]:
    """function(part, *arguments(its sections)) for some parts of the table."""
    pickled, parts = _pickled(workload), np.array_split(np.arange(len(workload)), min(len(workload), _PARTS))
    futures = [
        executor.submit(_on_worker, function, pickled, workload.dataset.take(part).compact(), *arguments(part))
        for part in parts
    ]
    return [future.result() for future in futures]


def _pickled(workload: Workload) -> tuple[bytes, FitSettings]:
    import cloudpickle  # a likelihood is often a lambda

    return cloudpickle.dumps(workload.model), replace(workload.settings.quiet, devices=None)


def _on_worker(
    function: Callable[..., Result], pickled: tuple[bytes, FitSettings], dataset: Dataset, *arguments: object
) -> Result:
    import cloudpickle

    model, settings = pickled
    return function(Workload.of(cloudpickle.loads(model), dataset, settings), *arguments)


def _answers(workload: Workload) -> Answers:
    return solve_all(workload).answers
