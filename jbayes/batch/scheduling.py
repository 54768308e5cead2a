"""Cut sections into chunks of a few fixed shapes, and run them on all cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from jbayes.batch.keys import stable_order

_NODES_IN_CACHE = 2**15
_ROWS_IN_CACHE = 2**18
_ACCELERATOR_FACTOR = 2**7
_SHORT = 32
_WINDOW = 2**16
_SPARE_THREADS = 4  # so that a chunk is ready whenever a core falls idle
_QUIET_SECONDS = 2.0


class Job(NamedTuple):
    members: np.ndarray  # positions in the list that was cut up, with the last repeated to fill the chunk
    used: int
    capacity: int


def capacities(counts: np.ndarray, padding_is_free: bool) -> np.ndarray:
    """The padded length for each count of rows. Every distinct one is a program to compile."""
    factor = 8 if padding_is_free else 2
    steps = _SHORT * factor ** np.arange(26 // int(np.log2(factor)))
    return steps[np.searchsorted(steps, counts)]


def cut(counts: np.ndarray, work: int, padding_is_free: bool) -> Iterator[Job]:
    """Chunks that fit the cache, of sections of like length."""
    # The shortest sections are sorted only among their neighbours, whose rows are in the cache together.
    window = np.arange(len(counts)) // _WINDOW
    order = stable_order(
        np.where(counts <= _SHORT, window * 2 * _SHORT, (len(counts) // _WINDOW + 1) * 2 * _SHORT) + counts
    )
    breaks = np.diff(capacities(counts[order], padding_is_free))
    scale = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_FACTOR
    for alike in np.split(order, np.flatnonzero(breaks) + 1) if len(order) else []:
        capacity = int(capacities(counts[alike[0]], padding_is_free))
        most = max(
            1, scale * min(_NODES_IN_CACHE // work, _ROWS_IN_CACHE // capacity // (1 if padding_is_free else 32))
        )
        width = 1 << (most.bit_length() - 1)
        for start in range(0, len(alike), width):
            members = alike[start : start + width]
            full = members if len(members) == width else np.pad(members, (0, width - len(members)), "edge")
            yield Job(full, len(members), capacity)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run(jobs: Sequence[Job], compute: Callable[[Job], Any], size: int, label: str, progress: bool | None) -> Any:
    """Gather compute(job), a pytree with a row a member, into NumPy arrays with `size` rows. None if there is no job.

    XLA runs a chunk this small on one core and lets go of the GIL, so threads keep all of them busy.
    """
    gathered: dict[str, Any] = {}

    def work(job: Job) -> int:
        with jax.enable_x64(True):  # threads do not inherit it
            leaves, structure = jax.tree.flatten(compute(job))
            leaves = [np.asarray(leaf) for leaf in leaves]
        if "result" not in gathered:
            gathered.setdefault("result", ([np.empty((size, *x.shape[1:]), x.dtype) for x in leaves], structure))
        members = job.members[: job.used]
        for whole, part in zip(gathered["result"][0], leaves, strict=True):
            whole[members] = part[: job.used]
        return job.used

    hidden = None if progress is None else not progress  # None leaves it to tqdm: shown in a terminal or a notebook
    delay = 0 if progress else _QUIET_SECONDS
    pool = ThreadPoolExecutor(cores() + _SPARE_THREADS)
    try:
        with tqdm(total=size, desc=label, unit=" sections", disable=hidden, delay=delay, leave=False) as bar:
            for done in pool.map(work, jobs):
                bar.update(done)
    finally:
        pool.shutdown(cancel_futures=True)
    if not gathered:
        return None
    leaves, structure = gathered["result"]
    return jax.tree.unflatten(structure, leaves)
