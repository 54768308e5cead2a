"""JAX's primitives in NumPy.

A value has the axes of its own type, and then an axis for each *lane*: one for every `vmap` around it, and last the
sections. Any axis may have length one where the value does not vary along it, so broadcasting costs nothing.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from scipy import special

Shape = tuple[int, ...]
Function = Callable[..., Any]  # from NumPy arrays to one, or to a list of them if the primitive has several results


MANY = 128  # numbers a section


class CallSite(NamedTuple):
    """What is known of an operation before it runs."""

    params: dict[str, Any]
    shapes: list[Shape]  # of the operands' own types
    shape: Shape  # these two of the first result
    dtype: np.dtype
    depth: int  # how many lanes there are


def full(x: np.ndarray, shape: Shape) -> np.ndarray:
    """With its own axes at their whole length."""
    return x if x.shape[: len(shape)] == shape else np.broadcast_to(x, shape + x.shape[len(shape) :])


def lanes_of(arrays: Sequence[np.ndarray], depth: int) -> Shape:
    return tuple(map(max, zip(*(x.shape[-depth:] for x in arrays), strict=True)))


def empty(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """NumPy is fast along the axis that is contiguous. That should be the sections, unless each has many numbers."""
    if math.prod(shape[:-1]) < MANY:
        return np.empty(shape, dtype)
    return np.empty((shape[-1], *shape[:-1]), dtype).transpose(*range(1, len(shape)), 0)


def on_many(function: np.ufunc, dtype: np.dtype) -> Function:
    """A function of two operands, whose result is laid out as `empty` would."""

    def apply(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if x.size == 1 or y.size == 1 or x.shape == y.shape:
            return function(x, y)
        return function(x, y, out=empty(np.broadcast(x, y).shape, dtype))

    return apply


def filled(x: np.ndarray, shape: Shape) -> np.ndarray:
    return x if x.shape == shape else np.broadcast_to(x, shape)


def select(chosen: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    if chosen.dtype != bool:
        return np.choose(chosen, cases, mode="clip")
    # Most choices guard against something rare, and counting is fifty times as fast as choosing.
    count = np.count_nonzero(chosen)
    if count in (0, chosen.size) and (case := cases[bool(count)]).ndim >= max(chosen.ndim, cases[not count].ndim):
        return case
    return np.where(chosen, cases[1], cases[0])


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """XLA rounds whole numbers toward zero, and sets every bit where it divides one by zero."""
    return x / y if x.dtype.kind in "fc" else select(y == 0, (x - np.fmod(x, y)) // y, ~np.zeros_like(x))


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.fmod(x, y) if x.dtype.kind == "f" else select(y == 0, np.fmod(x, y), x)


def _shift_right(kind: str, x: np.ndarray, count: np.ndarray) -> np.ndarray:
    """As signed numbers ("i") or as unsigned ones ("u"), whichever they are."""
    dtype = f"{kind}{x.dtype.itemsize}"
    return (x.astype(dtype) >> count.astype(dtype)).astype(x.dtype)


ELEMENTWISE: dict[str, Function] = {
    "abs": np.abs, "acos": np.arccos, "acosh": np.arccosh, "add": np.add, "add_any": np.add, "and": np.bitwise_and,
    "asin": np.arcsin, "asinh": np.arcsinh, "atan": np.arctan, "atan2": np.arctan2, "atanh": np.arctanh,
    "bessel_i0e": special.i0e, "bessel_i1e": special.i1e, "cbrt": np.cbrt, "ceil": np.ceil,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high), "cos": np.cos, "cosh": np.cosh,
    "digamma": special.digamma, "div": _divide, "eq": np.equal, "erf": special.erf, "erf_inv": special.erfinv,
    "erfc": special.erfc, "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "floor": np.floor,
    "ge": np.greater_equal, "gt": np.greater, "igamma": special.gammainc, "igammac": special.gammaincc,
    "is_finite": np.isfinite, "le": np.less_equal, "lgamma": special.gammaln, "log": np.log, "log1p": np.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)), "lt": np.less, "max": np.maximum, "min": np.minimum,
    "mul": np.multiply, "ne": np.not_equal, "neg": np.negative, "nextafter": np.nextafter, "not": np.invert,
    "or": np.bitwise_or, "polynomial": lambda x, *terms: reduce(lambda total, term: total * x + term, terms[::-1]),
    "sinpi": lambda x: np.sin(np.pi * np.fmod(x, 2)), "fmuladd": lambda x, y, z: x * y + z,
    "pow": lambda x, y: np.power(x, y, dtype=x.dtype),
    "regularized_incomplete_beta": special.betainc, "rem": _remainder, "rsqrt": lambda x: 1 / np.sqrt(x),
    "select_n": select, "shift_left": np.left_shift, "shift_right_arithmetic": partial(_shift_right, "i"),
    "shift_right_logical": partial(_shift_right, "u"), "sign": np.sign, "sin": np.sin, "sinh": np.sinh,
    "sqrt": np.sqrt, "square": np.square, "sub": np.subtract, "tan": np.tan, "tanh": np.tanh, "xor": np.bitwise_xor,
}  # fmt: skip
IDENTITIES = frozenset({"copy", "copy_p", "name", "optimization_barrier", "stop_gradient"})
RULES: dict[str, Callable[[CallSite], Function]] = {}


def rule(*names: str) -> Callable[[Callable[[CallSite], Function]], Callable[[CallSite], Function]]:
    def register(function: Callable[[CallSite], Function]) -> Callable[[CallSite], Function]:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@rule("integer_pow")
def _integer_power(site: CallSite) -> Function:
    def positive(x: np.ndarray, power: int) -> np.ndarray:
        if power < 2:
            return x if power else np.ones_like(x)
        square = np.square(positive(x, power // 2))
        return square * x if power % 2 else square

    power = site.params["y"]
    return partial(positive, power=power) if power >= 0 else lambda x: 1 / positive(x, -power)


@rule("round")
def _round(site: CallSite) -> Function:
    to_even = site.params["rounding_method"] == 1
    return np.rint if to_even else lambda x: np.where(np.abs(x - np.trunc(x)) == 0.5, x + np.sign(x) / 2, np.rint(x))


@rule("convert_element_type")
def _convert(site: CallSite) -> Function:
    def convert(x: np.ndarray) -> np.ndarray:
        if x.dtype.kind == "c" and site.dtype.kind != "c":
            x = x.real
        if x.dtype.kind == "f" and site.dtype.kind in "iu":  # XLA saturates, and takes NaN to zero
            limits = np.iinfo(site.dtype)
            whole = np.where(x == x, np.maximum(x, limits.min), 0).astype(site.dtype)
            return select(x >= float(limits.max), whole, np.asarray(limits.max, site.dtype))
        return x.astype(site.dtype, copy=False)

    return convert


@rule("bitcast_convert_type")
def _bitcast(site: CallSite) -> Function:
    if site.shape != site.shapes[0]:
        raise NotImplementedError
    return lambda x: x.view(site.dtype)


@rule("iota")
def _iota(site: CallSite) -> Function:
    axis = site.params["dimension"]
    return lambda: along(np.arange(site.shape[axis], dtype=site.dtype), axis, len(site.shape) + site.depth)


def along(vector: np.ndarray, axis: int, ndim: int) -> np.ndarray:
    return vector.reshape((1,) * axis + (-1,) + (1,) * (ndim - axis - 1))


@rule("broadcast_in_dim")
def _broadcast(site: CallSite) -> Function:
    kept = site.params["broadcast_dimensions"]
    if list(kept) != sorted(kept):
        raise NotImplementedError
    index = tuple(slice(None) if axis in kept else None for axis in range(len(site.shape)))
    return lambda x: x[index]


@rule("reshape")
def _reshape(site: CallSite) -> Function:
    if site.params["dimensions"] is not None:
        raise NotImplementedError
    return lambda x: full(x, site.shapes[0]).reshape(site.shape + x.shape[-site.depth :])


@rule("squeeze")
def _squeeze(site: CallSite) -> Function:
    index = tuple(0 if axis in site.params["dimensions"] else slice(None) for axis in range(len(site.shapes[0])))
    return lambda x: x[index]


@rule("transpose")
def _transpose(site: CallSite) -> Function:
    order = (*site.params["permutation"], *range(len(site.shape), len(site.shape) + site.depth))
    return lambda x: x.transpose(order)


@rule("rev")
def _reverse(site: CallSite) -> Function:
    return lambda x: np.flip(x, site.params["dimensions"])


@rule("slice")
def _slice(site: CallSite) -> Function:
    params = site.params
    index = tuple(map(slice, params["start_indices"], params["limit_indices"], params["strides"] or [1] * 32))
    return lambda x: full(x, site.shapes[0])[index]


@rule("split")
def _split(site: CallSite) -> Function:
    ends, before = np.cumsum([0, *site.params["sizes"]]).tolist(), (slice(None),) * site.params["axis"]
    return lambda x: [full(x, site.shapes[0])[(*before, part)] for part in map(slice, ends, ends[1:])]


@rule("unstack")
def _unstack(site: CallSite) -> Function:
    axis = site.params["axis"]
    return lambda x: [full(x, site.shapes[0])[(*(slice(None),) * axis, k)] for k in range(site.shapes[0][axis])]


def _joined(site: CallSite, places: Sequence[EllipsisType | tuple[slice | int, ...]]) -> Function:
    def join(*parts: np.ndarray) -> np.ndarray:
        whole = empty(site.shape + lanes_of(parts, site.depth), site.dtype)
        for place, part in zip(places, parts, strict=True):
            whole[place] = part
        return whole

    return join


@rule("concatenate")
def _concatenate(site: CallSite) -> Function:
    axis = site.params["dimension"]
    ends = np.cumsum([0, *(shape[axis] for shape in site.shapes)]).tolist()
    return _joined(site, [(*(slice(None),) * axis, part) for part in map(slice, ends, ends[1:])])


@rule("stack")
def _stack(site: CallSite) -> Function:
    return _joined(site, [(*(slice(None),) * site.params["axis"], k) for k in range(len(site.shapes))])


@rule("tile")
def _tile(site: CallSite) -> Function:
    return lambda x: np.tile(full(x, site.shapes[0]), (*site.params["reps"], *(1,) * site.depth))


@rule("pad")
def _pad(site: CallSite) -> Function:
    padding = site.params["padding_config"]
    if any(low < 0 or high < 0 for low, high, _ in padding):
        raise NotImplementedError
    inside = tuple(slice(low, size - high, gap + 1) for (low, high, gap), size in zip(padding, site.shape, strict=True))
    join = _joined(site, [..., inside])
    return lambda x, value: join(value, x)


def _reduction(function: np.ufunc, site: CallSite) -> Function:
    axes, own = tuple(site.params["axes"]), site.shapes[0]
    if function in (np.maximum, np.minimum) and 0 in own:
        raise NotImplementedError
    return lambda x: function.reduce(full(x, own), axes, site.dtype)


def _accumulation(function: np.ufunc, site: CallSite) -> Function:
    axis = site.params["axis"]
    turn = partial(np.flip, axis=axis) if site.params["reverse"] else lambda x: x
    return lambda x: turn(function.accumulate(turn(full(x, site.shape)), axis, site.dtype))


for _name, _function in {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}.items():
    RULES[f"reduce_{_name}"], RULES[f"cum{_name}"] = partial(_reduction, _function), partial(_accumulation, _function)
RULES["reduce_and"], RULES["reduce_or"] = partial(_reduction, np.bitwise_and), partial(_reduction, np.bitwise_or)
RULES["argmax"] = lambda site: lambda x: x.argmax(site.params["axes"][0]).astype(site.dtype)
RULES["argmin"] = lambda site: lambda x: x.argmin(site.params["axes"][0]).astype(site.dtype)


@rule("jbayes_fold")
def _fold(site: CallSite) -> Function:
    axis, length = len(site.shape), site.shapes[0][-1]

    def fold(*factors: np.ndarray) -> np.ndarray:
        x, *others = (np.broadcast_to(x, (*x.shape[:axis], length, *x.shape[axis + 1 :])) for x in factors)
        if site.params["kind"] == "max":
            return x.max(axis)
        if not others:
            return x.sum(axis)
        return np.einsum("i...,i...->...", *(np.moveaxis(y, axis, 0) for y in (reduce(np.multiply, others), x)))

    return fold


@rule("reduce_window_max")
def _window_maximum(site: CallSite) -> Function:
    params = site.params
    if {*params["window_strides"], *params["base_dilation"], *params["window_dilation"]} != {1}:
        raise NotImplementedError
    if site.dtype.kind != "f" or np.min(params["padding"], initial=0) < 0:
        raise NotImplementedError

    def slide(x: np.ndarray) -> np.ndarray:
        x = np.pad(full(x, site.shapes[0]), [*params["padding"], *[(0, 0)] * site.depth], constant_values=-np.inf)
        for axis, (width, size) in enumerate(zip(params["window_dimensions"], site.shape, strict=True)):
            x = reduce(np.maximum, (x[(*(slice(None),) * axis, slice(k, k + size))] for k in range(width)))
        return x

    return slide


@rule("sort")
def _sort(site: CallSite) -> Function:
    def sort(*arrays: np.ndarray) -> list[np.ndarray]:
        whole = [filled(x, site.shape + lanes_of(arrays, site.depth)) for x in arrays]
        order = np.lexsort(whole[: site.params["num_keys"]][::-1], site.params["dimension"])
        return [np.take_along_axis(x, order, site.params["dimension"]) for x in whole]

    return sort


def _in_total_order(x: np.ndarray) -> np.ndarray:
    """Whole numbers in the order that XLA gives floats: by their bits, so that NaN has a place."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.dtype.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


@rule("top_k")
def _top(site: CallSite) -> Function:
    def top(x: np.ndarray) -> list[np.ndarray]:
        x, axis = full(x, site.shapes[0]), site.params["axis"]
        order = np.argsort(~_in_total_order(x), axis, kind="stable").take(range(site.params["k"]), axis)
        return [np.take_along_axis(x, order, axis), order.astype(np.int32)]

    return top


@rule("fft")
def _fourier(site: CallSite) -> Function:
    lengths = site.params["fft_lengths"]
    transform = (np.fft.fftn, np.fft.ifftn, np.fft.rfftn, np.fft.irfftn)[site.params["fft_type"]]
    axes = range(len(site.shape) - len(lengths), len(site.shape))
    return lambda x: transform(full(x, site.shapes[0]), lengths, axes).astype(site.dtype)


@rule("dot_general")
def _dot(site: CallSite) -> Function:
    (summed_left, summed_right), (paired_left, paired_right) = site.params["dimension_numbers"]
    lanes = list(range(-site.depth, 0))

    def as_matrices(x: np.ndarray, own: Shape, paired: Sequence[int], summed: Sequence[int]) -> np.ndarray:
        """By lanes, pairs, the other axes and those that are summed."""
        free = [axis for axis in range(len(own)) if axis not in (*paired, *summed)]
        sizes = [math.prod(own[axis] for axis in axes) for axes in (paired, free, summed)]
        return full(x, own).transpose(*lanes, *paired, *free, *summed).reshape(*x.shape[-site.depth :], *sizes)

    def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        first = as_matrices(left, site.shapes[0], paired_left, summed_left)
        second = as_matrices(right, site.shapes[1], paired_right, summed_right).swapaxes(-1, -2)
        found = np.matmul(np.ascontiguousarray(first), second, dtype=site.dtype)
        return np.moveaxis(found.reshape(found.shape[: site.depth] + site.shape), range(site.depth), lanes)

    return dot
