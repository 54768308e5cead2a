"""Cut sections into chunks of a few fixed shapes, and run them on all cores and devices."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from jbayes.batch.keys import stable_order
from jbayes.numerics.backend import default_device

_NODES_IN_CACHE = 2**15
_ROWS_IN_CACHE = 2**18
_SHORT = 32
_WINDOW = 2**16
_WORTH_SORTING = 32  # nodes a section
_HIDES_PADDING = 1024  # nodes a section, beside which copying 256 rows is nothing
_SPARE_THREADS = 4  # so that a chunk is ready whenever a core falls idle
_QUIET_SECONDS = 2.0

_WORTH_A_DEVICE = 2**24  # nodes. Fewer take a CPU about a second, and an accelerator ten to compile for.
_NODES_ON_DEVICE = 2**25
_ROWS_ON_DEVICE = 2**21
_BYTES_A_NODE = 400  # twice the most that was measured
_CHUNKS_ON_DEVICE = 3


class Job(NamedTuple):
    members: np.ndarray  # positions in the list that was cut up, with the last repeated to fill the chunk
    used: int
    capacity: int
    device: Any


def capacities(counts: np.ndarray, work: int, padding_is_free: bool) -> np.ndarray:
    """The padded length for each count of rows. Every distinct one is a program to compile."""
    factor = 8 if padding_is_free else 2
    steps = _SHORT * factor ** np.arange(26 // int(np.log2(factor)))
    steps = steps[1:] if padding_is_free and work >= _HIDES_PADDING else steps
    return steps[np.searchsorted(steps, counts)]


def cut(
    counts: np.ndarray, work: int, padding_is_free: bool, devices: Sequence[Any] | None, wide: bool
) -> Iterator[Job]:
    """Chunks of sections of like length. With no `devices`, only much work that is `wide` leaves the first CPU."""
    for alike in _by_capacity(counts, work, padding_is_free):
        capacity = int(capacities(counts[alike[0]], work, padding_is_free))
        chosen = devices or _default_devices(wide and len(alike) * work >= _WORTH_A_DEVICE)
        width = _width(chosen[0], work, capacity if padding_is_free else 32 * capacity, len(alike))
        for turn, start in enumerate(range(0, len(alike), width)):
            members = alike[start : start + width]
            full = members if len(members) == width else np.pad(members, (0, width - len(members)), "edge")
            yield Job(full, len(members), capacity, chosen[turn % len(chosen)])


def _by_capacity(counts: np.ndarray, work: int, padding_is_free: bool) -> list[np.ndarray]:
    """A chunk takes as long as its longest section, so those are sorted, unless that would cost more than it saves."""
    if work < _WORTH_SORTING and counts.max(initial=0) <= _SHORT:
        return [np.arange(len(counts))] if len(counts) else []
    # The shortest sections are sorted only among their neighbours, whose rows are in the cache together.
    window = np.arange(len(counts)) // _WINDOW
    order = stable_order(
        np.where(counts <= _SHORT, window * 2 * _SHORT, (len(counts) // _WINDOW + 1) * 2 * _SHORT) + counts
    )
    breaks = np.diff(capacities(counts[order], work, padding_is_free))
    return np.split(order, np.flatnonzero(breaks) + 1) if len(order) else []


def _default_devices(much_work: bool) -> Sequence[Any]:
    if (device := default_device()) is not None:
        return jax.local_devices(backend=device)[:1] if isinstance(device, str) else [device]
    if much_work:
        return jax.local_devices()
    return jax.local_devices(backend="cpu" if "cpu" in (jax.config.values["jax_platforms"] or "cpu") else None)[:1]


def _width(device: Any, work: int, rows: int, count: int) -> int:
    """A CPU's chunk fits its cache. An accelerator's fits its memory, and is one of a few sizes that suit the count."""
    if device.platform == "cpu":
        most = min(_NODES_IN_CACHE // work, _ROWS_IN_CACHE // rows)
    else:
        room = (device.memory_stats() or {}).get("bytes_limit", 2**32) // (_BYTES_A_NODE * _CHUNKS_ON_DEVICE)
        most = min(min(_NODES_ON_DEVICE, room) // work, _ROWS_ON_DEVICE // rows, 16 ** -(-count.bit_length() // 4))
    return 1 << (max(most, 1).bit_length() - 1)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def progress_bar(total: int, label: str, progress: bool | None) -> tqdm:
    """None leaves it to tqdm: shown in a terminal or a notebook, once the work has taken a while."""
    hidden, delay = None if progress is None else not progress, 0 if progress else _QUIET_SECONDS
    return tqdm(total=total, desc=label, unit=" sections", disable=hidden, delay=delay, leave=False)


def run(jobs: Sequence[Job], prepare: Callable[[Job], Callable[[], Any]], size: int, bar: tqdm) -> Any:
    """Gather prepare(job)(), a pytree with a row a member, into NumPy arrays with `size` rows. None with no job.

    XLA runs a chunk this small on one core and lets go of the GIL, so threads keep all of them busy.
    """
    gathered: dict[str, Any] = {}
    threads = cores() + _SPARE_THREADS
    room = {job.device: Semaphore(threads if job.device.platform == "cpu" else _CHUNKS_ON_DEVICE) for job in jobs}

    def work(job: Job) -> int:
        compute = prepare(job)
        with room[job.device], jax.enable_x64(True), jax.default_device(job.device):  # threads inherit no setting
            leaves, structure = jax.tree.flatten(compute())
            leaves = list(map(np.asarray, leaves)) if job.device.platform == "cpu" else jax.device_get(leaves)
        if "result" not in gathered:
            gathered.setdefault("result", ([np.empty((size, *x.shape[1:]), x.dtype) for x in leaves], structure))
        members: Any = job.members[: job.used]
        if np.all(np.diff(members) == 1):
            members = slice(members[0], members[-1] + 1)
        for whole, part in zip(gathered["result"][0], leaves, strict=True):
            whole[members] = part[: job.used]
        return job.used

    # One job of each shape goes first, so that their programs compile side by side.
    leaders = {id(job) for job in {(job.capacity, job.device): job for job in jobs}.values()}
    pool = ThreadPoolExecutor(threads)
    try:
        with bar:
            for done in pool.map(work, sorted(jobs, key=lambda job: id(job) not in leaders)):
                bar.update(done)
    finally:
        pool.shutdown(cancel_futures=True)
    if not gathered:
        return None
    leaves, structure = gathered["result"]
    return jax.tree.unflatten(structure, leaves)
