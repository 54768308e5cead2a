"""Loops, branches and maps in NumPy, on values whose axes `rules` describes.

A section that has finished a loop, or takes another branch, costs nothing.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from jbayes._jax.host.rules import MANY, Shape, empty, lanes_of, select

Run = TypeVar("Run")
Arrays = list[np.ndarray]
Callee = Callable[[Run, Arrays], Arrays]

_WORTH_GATHERING = 0.85  # the share of sections still in a loop, below which the others are set aside
_DISTINCT_AT_ONCE = 512  # sections


def _of_sections(arrays: Sequence[np.ndarray], chosen: np.ndarray | slice) -> Arrays:
    def pick(x: np.ndarray) -> np.ndarray:
        if isinstance(chosen, slice) or x.size >= MANY * x.shape[-1]:
            return x[..., chosen]  # which keeps its layout
        return x.take(chosen, -1)

    return [x if x.shape[-1] == 1 else pick(x) for x in arrays]


def _assemble(pieces: Sequence[tuple[np.ndarray | slice, Arrays]], sections: int) -> Arrays:
    """Whole arrays, from those of some sections each."""
    found = []
    for parts in zip(*(arrays for _, arrays in pieces), strict=True):
        whole = empty((*lanes_of(parts, parts[0].ndim)[:-1], sections), parts[0].dtype)
        for (chosen, _), part in zip(pieces, parts, strict=True):
            whole[..., chosen] = part
        found.append(whole)
    return found


def in_slices(function: Callable[[Arrays], Arrays], operands: Arrays, width: int) -> Arrays:
    sections = max((x.shape[-1] for x in operands), default=1)
    if sections <= width:
        return function(operands)
    slices = [slice(start, start + width) for start in range(0, sections, width)]
    return _assemble([(chosen, function(_of_sections(operands, chosen))) for chosen in slices], sections)


def mapped(
    body: Callee[Run], shared: int, ranks: list[int], result_ranks: list[int], run: Run, operands: Arrays
) -> Arrays:
    """The mapped axis becomes the first lane."""
    inner = [
        x[(*(slice(None),) * rank, None)] if place < shared else _move(x, 0, rank - 1)
        for place, (x, rank) in enumerate(zip(operands, ranks, strict=True))
    ]
    return [_move(x, rank - 1, 0) for x, rank in zip(body(run, inner), result_ranks, strict=True)]


def mapped_as_sections(body: Callee[Run], shared: int, count: int, run: Run, operands: Arrays) -> Arrays:
    """Each index of the mapped axis becomes a section of its own, so that it can leave a loop by itself."""
    sections = max(x.shape[-1] for x in operands)

    def merged(x: np.ndarray) -> np.ndarray:
        whole = np.broadcast_to(x, (count, *x.shape[1:-1], sections))
        return _move(whole, 0, x.ndim - 1).reshape(*x.shape[1:-1], sections * count)

    def parted(x: np.ndarray) -> np.ndarray:
        return x[None] if x.shape[-1] == 1 else _move(x.reshape(*x.shape[:-1], sections, count), x.ndim, 0).copy()

    inner = _of_sections(operands[:shared], np.arange(sections).repeat(count)) + list(map(merged, operands[shared:]))
    return list(map(parted, body(run, inner)))


def _move(x: np.ndarray, source: int, target: int) -> np.ndarray:
    """np.moveaxis, in a tenth of its time."""
    if source == target:
        return x
    order = list(range(x.ndim))
    order.insert(target, order.pop(source))
    return x.transpose(order)


def loop(test: Callee[Run], step: Callee[Run], tested: int, stepped: int, run: Run, operands: Arrays) -> Arrays:
    """The operands are the test's constants up to `tested`, the step's up to `stepped`, and then the state."""
    constants, state = operands[:stepped], operands[stepped:]
    finished: list[tuple[np.ndarray | slice, Arrays]] = []
    present, sections = np.zeros(0, int), 0
    while True:
        (going,) = test(run, constants[:tested] + state)
        count = np.count_nonzero(going)
        if not count:
            return _assemble([*finished, (present, state)], sections) if finished else state
        if count < going.size and going.shape[-1] > 1:
            unfinished = going.reshape(-1, going.shape[-1]).max(axis=0)
            if np.count_nonzero(unfinished) <= _WORTH_GATHERING * len(unfinished):
                if not finished:
                    present, sections = np.arange(len(unfinished)), len(unfinished)
                done, kept = np.flatnonzero(~unfinished), np.flatnonzero(unfinished)
                finished.append((present[done], _of_sections(state, done)))
                constants, state = _of_sections(constants, kept), _of_sections(state, kept)
                present, going = present[kept], going[..., kept]
        stepped_state = step(run, constants[tested:] + state)
        if going.all():
            state = stepped_state
        else:
            state = [np.where(going, new, old) for new, old in zip(stepped_state, state, strict=True)]


def branch(branches: list[Callee[Run]], run: Run, operands: Arrays) -> Arrays:
    index, *operands = operands
    taken = [place for place in range(len(branches)) if np.any(index == place)]
    if len(taken) == 1:
        return branches[taken[0]](run, operands)
    if index.size == index.shape[-1]:
        groups = [(np.flatnonzero(index == place), branches[place]) for place in taken]
        return _assemble([(chosen, body(run, _of_sections(operands, chosen))) for chosen, body in groups], index.size)
    return [select(index, *cases) for cases in zip(*(body(run, operands) for body in branches), strict=True)]


def scan(
    body: Callee[Run], constant: int, carried: int, order: range, shapes: list[Shape], run: Run, operands: Arrays
) -> Arrays:
    """`shapes` are those of the stacked results."""
    constants, state, sequences = operands[:constant], operands[constant:][:carried], operands[constant + carried :]
    results = []
    for index in order:
        found = body(run, constants + state + [x[index if len(x) > 1 else 0] for x in sequences])
        state = found[:carried]
        results.append(found[carried:])
    stacked = []
    for place, shape in enumerate(shapes):
        parts = [found[place] for found in results]
        whole = empty((shape[0], *lanes_of(parts, parts[0].ndim)), parts[0].dtype)
        for index, part in zip(order, parts, strict=True):
            whole[index] = part
        stacked.append(whole)
    return state + stacked


def distinct(body: Callee[Run], run: Run, operands: Arrays) -> Arrays:
    """The body for one section of each kind."""
    rows = [x.reshape(-1, x.shape[-1]).astype(float) for x in operands if x.shape[-1] > 1]
    if not rows:
        return body(run, operands)
    numbers = np.ascontiguousarray(np.concatenate(rows).T)
    _, first, kind = np.unique(numbers.view(f"V{numbers[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return _of_sections(in_slices(lambda part: body(run, part), _of_sections(operands, first), _DISTINCT_AT_ONCE), kind)
