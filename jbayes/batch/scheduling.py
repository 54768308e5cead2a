"""Cut sections into chunks, and run them on all cores and devices."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import PyTreeDef
from jaxtyping import Int, PyTree
from tqdm.auto import tqdm

from jbayes._jax import settings
from jbayes._jax.backend import default_device
from jbayes.tables.keys import stable_order

_NODES_IN_CACHE = 2**15
_ROWS_IN_CACHE = 2**18
_SHORT, _LONGEST_SHORT = 32, 128  # rows
_WINDOW = 2**16  # neighbouring sections, among which short ones are sorted
_WORTH_SORTING = 32  # nodes a section
_SPARE_THREADS = 4  # so that a compiled chunk is ready whenever a core falls idle
_QUIET_SECONDS = 2.0

# NumPy takes microseconds to start each step, so the host's chunks are wide. They hold some tens of megabytes.
_NODES_ON_HOST, _ROWS_ON_HOST, _SECTIONS_ON_HOST = 2**21, 2**21, 2**13
_WORTH_A_THREAD = 2**17  # nodes

_WORTH_A_DEVICE = 2**24  # nodes. Fewer take a CPU about a second, and an accelerator ten to compile for.
_NODES_ON_DEVICE = 2**25
_ROWS_ON_DEVICE = 2**21
_BYTES_A_NODE = 400  # twice the most that was measured
_CHUNKS_ON_DEVICE = 3


class Demand(NamedTuple):
    """What a task asks of the machine."""

    nodes: int  # that a section holds at once
    padding_is_free: bool
    suits_accelerator: bool
    in_lockstep: bool  # all sections take the same time, so that `vmap` keeps none waiting
    compiled_from: int | None  # sections, on a CPU; None for a task that cannot be compiled


class Job(NamedTuple):
    """One chunk of sections, and where it runs."""

    members: Int[np.ndarray, " sections"]  # positions in the list; the last repeats to fill a compiled chunk
    used: int  # how many members are not such repeats
    capacity: int  # the rows that each section is padded to
    device: jax.Device
    on_host: bool  # whether NumPy interprets it, in place of a compiled program


def capacities(counts: np.ndarray, padding_is_free: bool) -> np.ndarray:
    """The padded length for each count of rows. Every distinct one is a program to trace, so there are few."""
    if not padding_is_free:
        steps = _SHORT * 2 ** np.arange(26)
    else:
        longest = counts.max(initial=0, where=counts <= _LONGEST_SHORT)
        first = next(step for step in _SHORT * 2 ** np.arange(26) if step >= longest)
        steps = np.append(first, _LONGEST_SHORT * 8 ** np.arange(1, 9))
    return steps[np.searchsorted(steps, counts)]


def cut(
    counts: np.ndarray, capacity_of: np.ndarray, demand: Demand, devices: Sequence[jax.Device] | None
) -> Iterator[Job]:
    """Chunks of sections of like length, the longest first. With no `devices`, only much work leaves the first CPU."""
    for alike in reversed(_by_capacity(counts, capacity_of, demand.nodes)):
        capacity, nodes = int(capacity_of[alike[0]]), len(alike) * demand.nodes
        chosen = devices or _default_devices(demand.suits_accelerator and nodes >= _WORTH_A_DEVICE)
        is_plain_cpu = not devices and default_device() is None and len(chosen) == 1 and chosen[0].platform == "cpu"
        if demand.compiled_from is None or (is_plain_cpu and len(alike) < demand.compiled_from):
            widest = max(min(_NODES_ON_HOST // demand.nodes, _ROWS_ON_HOST // capacity, _SECTIONS_ON_HOST), 1)
            threads = min(cores(), -(-nodes // _WORTH_A_THREAD), len(alike))
            count = min(-(-len(alike) // (widest * threads)) * threads, len(alike))
            for members in reversed(np.array_split(alike, count)):
                yield Job(members, len(members), capacity, chosen[0], on_host=True)
            continue
        width = _width(chosen[0], demand.nodes, capacity if demand.padding_is_free else 32 * capacity, len(alike))
        for turn, start in enumerate(range(0, len(alike), width)):
            members = alike[start : start + width]
            full = members if len(members) == width else np.pad(members, (0, width - len(members)), "edge")
            yield Job(full, len(members), capacity, chosen[turn % len(chosen)], on_host=False)


def _by_capacity(counts: np.ndarray, capacity_of: np.ndarray, nodes: int) -> list[np.ndarray]:
    """The sections of each capacity. A chunk takes as long as its longest section, so they are sorted by length.

    The sort is skipped where it would cost more than it saves.
    """
    if nodes < _WORTH_SORTING and np.all(capacity_of == _SHORT):
        return [np.arange(len(counts))] if len(counts) else []
    # The shortest sections are sorted only among their neighbours, whose rows are in the cache together.
    window = np.arange(len(counts)) // _WINDOW
    order = stable_order(
        np.where(counts <= _SHORT, window * 2 * _SHORT, (len(counts) // _WINDOW + 1) * 2 * _SHORT) + counts
    )
    if np.any(np.diff(capacity_of[order]) < 0):
        order = order[stable_order(capacity_of[order])]
    return np.split(order, np.flatnonzero(np.diff(capacity_of[order])) + 1) if len(order) else []


def _default_devices(much_work: bool) -> Sequence[jax.Device]:
    if (device := default_device()) is not None:
        return jax.local_devices(backend=device)[:1] if isinstance(device, str) else [device]
    if much_work:
        return jax.local_devices()
    return jax.local_devices(backend="cpu" if "cpu" in (jax.config.values["jax_platforms"] or "cpu") else None)[:1]


def _width(device: jax.Device, work: int, rows: int, count: int) -> int:
    """Sections in a chunk. It fits a CPU's cache or an accelerator's memory, where it is one of a few sizes."""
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


def run(jobs: Sequence[Job], prepare: Callable[[Job], Callable[[Event], PyTree]], size: int, bar: tqdm) -> PyTree:
    """Gather prepare(job)(stop), a pytree with a row a member, into NumPy arrays with `size` rows. None with no job.

    XLA runs a chunk this small on one core. It lets go of the GIL, as NumPy does, so threads keep all cores busy.
    After an error or Ctrl-C, `stop` is set, and nothing waits for the chunks that are running.
    """
    gathered: dict[str, tuple[list[np.ndarray], PyTreeDef]] = {}
    threads, stop = cores() + _SPARE_THREADS * (not all(job.on_host for job in jobs)), Event()
    room = {job.device: Semaphore(threads if job.device.platform == "cpu" else _CHUNKS_ON_DEVICE) for job in jobs}

    def work(job: Job) -> int:
        with settings.for_tables(), jax.default_device(job.device):
            compute = prepare(job)
            with room[job.device]:
                leaves, structure = jax.tree.flatten(compute(stop))
                leaves = list(map(np.asarray, leaves)) if job.device.platform == "cpu" else jax.device_get(leaves)
        if "result" not in gathered:
            gathered.setdefault("result", ([np.empty((size, *x.shape[1:]), x.dtype) for x in leaves], structure))
        members = job.members[: job.used]
        rows = slice(members[0], members[-1] + 1) if np.all(np.diff(members) == 1) else members
        for whole, part in zip(gathered["result"][0], leaves, strict=True):
            whole[rows] = part[: job.used]
        return job.used

    # One job of each shape goes first, so that their programs compile side by side.
    leaders = {id(job) for job in {(job.capacity, job.device): job for job in reversed(jobs)}.values()}
    pool = ThreadPoolExecutor(threads)
    try:
        with bar:
            for done in pool.map(work, sorted(jobs, key=lambda job: id(job) not in leaders)):
                bar.update(done)
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
    if not gathered:
        return None
    leaves, structure = gathered["result"]
    return jax.tree.unflatten(structure, leaves)
