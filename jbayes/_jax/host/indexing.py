"""The primitives that read and write at computed places, in NumPy. `rules` describes the values."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from jbayes._jax.host.rules import CallSite, Function, Shape, along, filled, full, lanes_of, rule

Start = np.ndarray | int  # of a window, along one axis


def _positions(
    operand: Shape, starts: Sequence[Start], sizes: Shape, window_axes: Sequence[int | None], ndim: int
) -> tuple[np.ndarray, np.ndarray | bool]:
    """The flat position in the operand of each element that is read or written, and whether its window fits.

    Along each axis of the operand there is a window of some size at a start, which XLA moves inside if it is not. The
    window lies along one of `window_axes` of the indexed elements, or along none if its size is one.
    """
    flat, fits = np.zeros((1,) * ndim, np.intp), True
    for length, start, size, axis in zip(operand, starts, sizes, window_axes, strict=True):
        inside = np.minimum(np.maximum(start, 0), length - size)
        fits = fits & (inside == start)
        flat = flat * length + inside
        if axis is not None and size > 1:
            flat = flat + along(np.arange(size), axis, ndim)
    return flat, fits


def _starts(
    indices: np.ndarray, own: Shape, operand_rank: int, ndim: int, numbers: Sequence[Sequence[int]]
) -> list[Start]:
    """The start along each axis of the operand, for XLA's gather and scatter."""
    window_axes, started_axes, paired_axes, paired_index_axes = numbers
    indices, rank = full(indices, own), len(own) - 1
    index_axes = [axis for axis in range(rank + len(window_axes)) if axis not in window_axes]
    spread = tuple(slice(None) if axis in index_axes else None for axis in range(rank + len(window_axes)))
    starts: list[Start] = [0] * operand_rank
    for component, axis in enumerate(started_axes):
        starts[axis] = _as_places(indices[(*spread, component)])
    for axis, index_axis in zip(paired_axes, paired_index_axes, strict=True):
        starts[axis] = along(np.arange(own[index_axis]), index_axes[index_axis], ndim)
    return starts


def _as_places(indices: np.ndarray) -> np.ndarray:
    """An unsigned index that has wrapped around is past the end, and must not turn negative."""
    return (np.minimum(indices, np.iinfo(np.intp).max) if indices.dtype == np.uint64 else indices).astype(np.intp)


def _with_lanes(flat: np.ndarray, lanes: Shape) -> np.ndarray:
    count = math.prod(lanes)
    return flat * count + np.arange(count).reshape(lanes)


def _read(x: np.ndarray, own: Shape, flat: np.ndarray, depth: int) -> np.ndarray:
    lanes = x.shape[-depth:]
    if math.prod(flat.shape[-depth:]) == 1:
        return full(x, own).reshape(math.prod(own), *lanes)[flat.reshape(flat.shape[:-depth])]
    return full(x, own).reshape(-1).take(_with_lanes(flat, lanes))


def _write(
    x: np.ndarray,
    site: CallSite,
    flat: np.ndarray,
    fits: np.ndarray | bool,
    update: np.ndarray,
    combine: np.ufunc | None,
) -> np.ndarray:
    """`update` has its own axes at their whole length."""
    lanes = lanes_of([x, flat, update], site.depth)
    size = math.prod(site.shape + lanes)
    space = np.empty(size + 1, site.dtype)  # the last place takes what is dropped
    found = space[:size].reshape(site.shape + lanes)
    found[...] = x
    places = _with_lanes(flat, lanes)
    places = places if np.all(fits) else np.where(fits, places, size)
    places, update = (filled(y, update.shape[: -site.depth] + lanes).ravel() for y in (places, update))
    if combine is None:
        space[places] = update
    else:
        combine.at(space, places, update)
    return found


@rule("dynamic_slice")
def _dynamic_slice(site: CallSite) -> Function:
    own, ndim = site.shapes[0], len(site.shape) + site.depth

    def read(x: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        if all(start.size == 1 for start in starts):
            lows = [
                max(min(s.item(), length - size), 0) for s, length, size in zip(starts, own, site.shape, strict=True)
            ]
            return full(x, own)[tuple(slice(low, low + size) for low, size in zip(lows, site.shape, strict=True))]
        flat = _positions(own, list(map(_as_places, starts)), site.shape, range(len(own)), ndim)[0]
        return _read(x, own, flat, site.depth)

    return read


@rule("dynamic_update_slice")
def _dynamic_update_slice(site: CallSite) -> Function:
    window, ndim = site.shapes[1], len(site.shape) + site.depth

    def write(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        flat = _positions(site.shape, list(map(_as_places, starts)), window, range(len(window)), ndim)[0]
        return _write(x, site, flat, True, full(update, window), None)

    return write


def _window_axes(rank: int, window_axes: Sequence[int], without: Sequence[int]) -> list[int | None]:
    remaining = iter(window_axes)
    return [None if axis in without else next(remaining) for axis in range(rank)]


@rule("gather")
def _gather(site: CallSite) -> Function:
    numbers, own, ndim = site.params["dimension_numbers"], site.shapes[0], len(site.shape) + site.depth
    paired = numbers.operand_batching_dims
    layout = numbers.offset_dims, numbers.start_index_map, paired, numbers.start_indices_batching_dims
    axes = _window_axes(len(own), numbers.offset_dims, (*numbers.collapsed_slice_dims, *paired))

    def gather(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        starts = _starts(indices, site.shapes[1], len(own), ndim, layout)
        flat, fits = _positions(own, starts, site.params["slice_sizes"], axes, ndim)
        found = _read(x, own, flat, site.depth)
        if site.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
            return np.where(fits, found, site.dtype.type(site.params["fill_value"]))
        return found

    return gather


def _scatter_by(combine: np.ufunc | None) -> Callable[[CallSite], Function]:
    def make(site: CallSite) -> Function:
        numbers, ndim = site.params["dimension_numbers"], len(site.shapes[2]) + site.depth
        paired, window = numbers.operand_batching_dims, numbers.update_window_dims
        layout = window, numbers.scatter_dims_to_operand_dims, paired, numbers.scatter_indices_batching_dims
        axes = _window_axes(len(site.shape), window, (*numbers.inserted_window_dims, *paired))
        sizes = tuple(1 if axis is None else site.shapes[2][axis] for axis in axes)
        if combine is None and site.params["update_jaxpr"] is not None:
            raise NotImplementedError

        def scatter(x: np.ndarray, indices: np.ndarray, update: np.ndarray) -> np.ndarray:
            starts = _starts(indices, site.shapes[1], len(site.shape), ndim, layout)
            flat, fits = _positions(site.shape, starts, sizes, axes, ndim)
            fits |= site.params["mode"] == lax.GatherScatterMode.CLIP
            return _write(x, site, flat, fits, full(update, site.shapes[2]), combine)

        return scatter

    return make


for _suffix, _combine in {"": None, "-add": np.add, "-min": np.minimum, "-max": np.maximum}.items():
    rule(f"scatter{_suffix}")(_scatter_by(_combine))
