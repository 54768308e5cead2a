"""Turn a graph into a list of NumPy calls, with its loops, branches, maps and kernels.

A *kernel* is a stretch that `marks` has named as worth compiling. Each starts out in NumPy, with a *budget*: a share of
the estimated time to compile it. NumPy's estimated time is charged to that budget, and once it is exceeded the kernel
is compiled instead. A job's `CompiledKernels` are the kernels for which that has happened.

A *lane* is an axis that a `vmap` adds, or the axis of the sections; `rules` describes the layout.
"""

import gc
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import or_
from threading import Event, Lock
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jbayes._jax.graph import TRANSPARENT_CALLS, Graph, Jaxprs, Operation, scan_counts
from jbayes._jax.host import callbacks, control, indexing, kernels, marks, rules  # noqa: F401  (indexing adds rules)
from jbayes._jax.host.kernels import Stopped, Varies
from jbayes._jax.host.rules import Function, Shape

# Seconds on one core, as measured. They only choose between two ways to the same numbers.
_CALL_SECONDS, _NUMBER_SECONDS = 2e-6, 7e-10  # for a call of NumPy, and for each number in it
_COMPILE_SECONDS, _COMPILE_SECONDS_AN_OPERATION = 0.1, 1e-3
# Each is compiled once NumPy would spend this share of the time to compile it. That makes a kernel several times as
# fast, and a sweep, whose own kernels are compiled already, about twice.
_KERNELS_SHARE, _SWEEPS_SHARE = 0.25, 1.0
# What a value may vary with is a set of bits: the lowest for the sections, one more for each map around it, and this
# one if it may differ from one call of its routine to the next.
_CHANGES = 1 << 16
_LANES = _CHANGES - 1
_USUAL_ITERATIONS = 4  # of a while loop, for estimates of cost
_MOST_COPIED = 1024  # numbers of a section's, for each index of a map with a loop in it
_IN_CACHE = 2**19  # numbers in the largest array that NumPy makes in a kernel


# NumPy lets go of the GIL for each step on over 500 numbers, and two threads that pass it to and fro for microseconds
# of work are slower than one. So threads take turns at the small steps.
_small_steps_lock = Lock()


class Unsupported(Exception):
    """The function can only be compiled whole."""


class _OverBudget(Exception):
    """A kernel has cost so much that it had better be compiled."""

    def __init__(self, budget: "_Budget") -> None:
        self.budget = budget


@dataclass
class _Budget:
    allowed: float
    spent: float = 0.0


@dataclass
class CompiledKernels:
    """The kernels that a job has found worth compiling. Chunks that run side by side must not sway each other."""

    settled: frozenset[kernels.Compiled] = frozenset()  # which every chunk compiles at once
    pending: set[kernels.Compiled] = field(default_factory=set)  # found since the last `settle`
    sections: Counter[Hashable] = field(default_factory=Counter)  # that each task has been run on so far

    def settle(self) -> None:
        self.settled |= self.pending


@dataclass
class _Run:
    """One chunk's progress. Costs are counted, never timed, so that the same job always takes the same way."""

    chunks: float  # how many such chunks the job has
    stop: Event
    already_compiled: frozenset[kernels.Compiled]  # by earlier steps of the job
    budgets: dict[kernels.Compiled, _Budget] = field(default_factory=dict)
    open_budgets: list[_Budget] = field(default_factory=list)

    fixed: dict["_Routine", list[np.ndarray | None]] = field(default_factory=dict)
    holds_lock: bool = True

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Let another thread take its small steps during work on large arrays."""
        held_lock, self.holds_lock = self.holds_lock, False
        if held_lock:
            _small_steps_lock.release()
        try:
            yield
        finally:
            if held_lock:
                _small_steps_lock.acquire()
            self.holds_lock = held_lock

    def spend(self, seconds: float) -> None:
        if self.stop.is_set():
            raise Stopped
        for budget in self.open_budgets:
            budget.spent += seconds * self.chunks
            if budget.spent > budget.allowed:
                raise _OverBudget(budget)


class _Step(NamedTuple):
    function: Function
    inputs: tuple[int, ...]
    outputs: int | tuple[int, ...]  # a tuple where the function gives a list
    is_control: bool  # such a function takes the run first


class _Routine:
    """A graph as NumPy steps, for given lanes. `varying` has each input's bits, as described at `_CHANGES`."""

    def __init__(self, graph: Graph, lanes: Shape, varying: Sequence[int], calls: int = 1) -> None:
        self.calls = calls  # about how often it is called for a chunk
        self.lanes, self.depth = lanes, len(lanes) + 1  # the lanes' lengths, innermost first, without the sections
        self.types: list[ShapedArray] = []
        self.varying: list[int] = []
        self.known: dict[int, np.ndarray] = {}
        self._pending: list[tuple[Operation, tuple[int, ...], tuple[int, ...]]] = []
        self._seen: dict[Hashable, tuple[int, ...]] = {}
        self._inner: dict[tuple[int, ...], _Routine] = {}
        self.inputs = tuple(self._new(graph.types[s], bits) for s, bits in zip(graph.inputs, varying, strict=True))
        self.outputs = self._inline(graph, self.inputs)
        self.operations, self.largest = 0, 1
        self._fixed_cost = self._cost_a_section = 0.0
        self.least_cost_a_section = 0.0  # with what it calls, and a few iterations of each loop
        self._steps = self._schedule()
        # What is the same in every call and section, such as a prior's constants, is worked out once in a run.
        self._once = [(step, list[int]()) for step, _ in self._steps if self._is_fixed(step)]
        self._steps = [(step, done) for step, done in self._steps if not self._is_fixed(step)]
        self._start = [self.known.get(slot) for slot in range(len(self.types))]

    def __call__(self, run: _Run, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        run.spend(self._fixed_cost + self._cost_a_section * max((x.shape[-1] for x in operands), default=1))
        is_first = self not in run.fixed
        values: list[Any] = (self._start if is_first else run.fixed[self]).copy()
        for slot, x in zip(self.inputs, operands, strict=True):
            values[slot] = x
        if is_first:
            self._take(self._once, run, values)
            run.fixed[self] = [
                None if bits & (_CHANGES | 1) else x for x, bits in zip(values, self.varying, strict=True)
            ]
        self._take(self._steps, run, values)
        return [values[slot] for slot in self.outputs]

    def _is_fixed(self, step: _Step) -> bool:
        outputs = (step.outputs,) if isinstance(step.outputs, int) else step.outputs
        return not self._bits([*step.inputs, *outputs]) & (_CHANGES | 1)

    @staticmethod
    def _take(steps: list[tuple[_Step, list[int]]], run: _Run, values: list[Any]) -> None:
        for (function, inputs, outputs, is_control), done in steps:
            found = function(run, [values[s] for s in inputs]) if is_control else function(*[values[s] for s in inputs])
            if type(outputs) is int:
                values[outputs] = found
            else:
                for slot, x in zip(outputs, found, strict=True):  # type: ignore[arg-type]
                    values[slot] = x
            for slot in done:
                values[slot] = None

    def _new(self, kind: ShapedArray, bits: int) -> int:
        if not isinstance(kind.dtype, np.dtype):  # a random key
            raise Unsupported
        self.types.append(kind)
        self.varying.append(bits)
        return len(self.types) - 1

    def _constant(self, value: ArrayLike, kind: ShapedArray) -> int:
        slot = self._new(kind, 0)
        value = np.asarray(value, kind.dtype)
        if not kind.shape:
            slot = self._seen.setdefault((kind.dtype, value.tobytes()), (slot,))[0]
        self.known[slot] = value if value.ndim > kind.ndim else value.reshape(value.shape + (1,) * self.depth)
        return slot

    def _inline(self, graph: Graph, arguments: Sequence[int]) -> tuple[int, ...]:
        slots = dict(zip(graph.inputs, arguments, strict=True))
        slots.update((slot, self._constant(value, graph.types[slot])) for slot, value in graph.constants.items())
        for operation in graph.operations:
            inputs = tuple([slots[slot] for slot in operation.inputs])
            types = [graph.types[slot] for slot in operation.outputs]
            slots.update(zip(operation.outputs, self._add(operation, inputs, types), strict=True))
        return tuple(slots[slot] for slot in graph.outputs)

    def _add(self, operation: Operation, inputs: tuple[int, ...], types: list[ShapedArray]) -> tuple[int, ...]:
        """The results' places. What is known already, or was computed before, needs no step."""
        name, params = operation.name, operation.params
        if name in rules.IDENTITIES or (
            name == "convert_element_type" and self.types[inputs[0]].dtype == types[0].dtype
        ):
            return inputs
        if types and not any(kind.size for kind in types) and not operation.has_effects:
            return tuple(self._constant(np.zeros(kind.shape), kind) for kind in types)
        if name == "scan" and not params["length"]:
            constant, carried = scan_counts(params)
            return inputs[constant:][:carried] + tuple(self._constant(np.zeros(x.shape), x) for x in types[carried:])
        if name in TRANSPARENT_CALLS:
            return self._inline(Graph.read(params[TRANSPARENT_CALLS[name]]), inputs)
        if name == "call_hi_primitive":  # one that JAX itself expands into others
            examples = jax.tree.unflatten(params["_prim"].in_tree, [self.types[slot] for slot in inputs])
            return self._inline(Graph.trace(params["_prim"].expand, *examples)[0], inputs)
        if name == "jit" and not isinstance(params["jaxpr"], Graph):
            by_point = [place for place, slot in enumerate(inputs) if self.varying[slot] & _LANES > 1]
            if params["name"] == marks.SWEEP or (params["name"] == marks.KERNEL and by_point):
                return self._inline(kernels.around_core(Graph.read(params["jaxpr"]), operation, by_point), inputs)
        if name == "platform_index":
            place = next(k for k, names in enumerate(params["platforms"]) if names is None or "cpu" in names)
            return (self._constant(place, types[0]),)
        if name in ("cond", "select_n") and (first := self.known.get(inputs[0])) is not None and first.size == 1:
            if name == "select_n":
                return (inputs[1 + int(first.item())],)
            return self._inline(Graph.read(params["branches"][int(first.item())]), inputs[1:])
        is_plain = name in rules.ELEMENTWISE or name in rules.RULES
        if is_plain and (earlier := self._seen.get(key := (name, inputs, *params.values()))):
            return earlier
        if is_plain and all(slot in self.known for slot in inputs) and (rule := self._rule(operation, inputs, types)):
            with np.errstate(all="ignore"):
                found = rule(*(self.known[slot] for slot in inputs))
            found = found if operation.primitive.multiple_results else [found]
            outputs = tuple(map(self._constant, found, types))
        else:
            bits = self._bits(inputs)
            if name == marks.map_p.name:
                inner = self._map_body(operation, inputs)
                changes = _CHANGES if bits & (_CHANGES | 1) else 0
                outputs = tuple(map(self._new, types, [inner.varying[slot] & bits | changes for slot in inner.outputs]))
                self._inner[outputs] = inner
            else:
                outputs = tuple(self._new(kind, _CHANGES if name == marks.longest_p.name else bits) for kind in types)
            self._pending.append((operation, inputs, outputs))
        if is_plain:
            self._seen[key] = outputs
        return outputs

    def _bits(self, slots: Sequence[int]) -> int:
        return reduce(or_, [self.varying[slot] for slot in slots], 0)

    def _lengths(self, bits: int) -> Shape:
        return tuple(n if bits >> (self.depth - 1 - k) & 1 else 1 for k, n in enumerate(self.lanes))

    def _map_body(self, operation: Operation, inputs: tuple[int, ...]) -> "_Routine":
        shared = operation.params["shared"]
        sizes = [self.types[slot].size for slot in inputs[:shared] if self.varying[slot] & 1]
        has_loop = any(
            inner.name == "while" or inner.params.get("name") == marks.SERIAL_KERNEL
            for inner in operation.params["body"].operations
        )
        if has_loop and self.depth == 1 and max(sizes, default=0) <= _MOST_COPIED:
            return _Routine(
                operation.params["body"], (), [self.varying[s] | (k >= shared) for k, s in enumerate(inputs)]
            )
        varying = [self.varying[slot] | (place >= shared) << self.depth for place, slot in enumerate(inputs)]
        return _Routine(operation.params["body"], (self.types[inputs[-1]].shape[0], *self.lanes), varying, self.calls)

    def _schedule(self) -> list[tuple[_Step, list[int]]]:
        """The steps that the outputs need, each with the values that it is the last to read."""
        live, steps = set(self.outputs), []
        for operation, inputs, outputs in reversed(self._pending):
            if operation.has_effects or live.intersection(outputs):
                step = self._step(operation, inputs, outputs, live)
                steps.append((step, [slot for slot in step.inputs if slot not in live and slot not in self.known]))
                live.update(step.inputs)
                size = max((self.types[slot].size for slot in outputs), default=0)
                numbers = size * math.prod(self._lengths(self._bits(outputs)))
                self.operations, self.largest = self.operations + 1, max(self.largest, numbers)
                self._fixed_cost += _CALL_SECONDS
                self._cost_a_section += _NUMBER_SECONDS * numbers * (self._bits(outputs) & 1)
        self.least_cost_a_section += self._cost_a_section
        return steps[::-1]

    def _rule(self, operation: Operation, inputs: tuple[int, ...], types: list[ShapedArray]) -> Function | None:
        if operation.name == "div" and types[0].dtype.kind == "f":
            return np.divide
        if operation.name in rules.ELEMENTWISE:
            return rules.ELEMENTWISE[operation.name]
        shapes = [self.types[slot].shape for slot in inputs]
        site = rules.CallSite(operation.params, shapes, types[0].shape, types[0].dtype, self.depth)
        try:
            return rules.RULES[operation.name](site) if operation.name in rules.RULES else None
        except NotImplementedError:
            return None

    def _nested(self, jaxpr: Jaxprs | Graph, varying: Sequence[int], calls: int = 1) -> "_Routine":
        return self._adopt(_Routine(Graph.read(jaxpr), self.lanes, varying, self.calls * max(calls, 1)), calls)

    def _adopt(self, body: "_Routine", calls: int = 1) -> "_Routine":
        self.least_cost_a_section += calls * body.least_cost_a_section
        self.operations, self.largest = self.operations + body.operations, max(self.largest, body.largest)
        return body

    def _step(self, operation: Operation, inputs: tuple[int, ...], outputs: tuple[int, ...], live: set[int]) -> _Step:
        name, params, types = operation.name, operation.params, [self.types[slot] for slot in outputs]
        varying, bits = [self.varying[slot] for slot in inputs], self._bits(inputs)
        function: Function
        if name == marks.longest_p.name:
            return _Step(lambda x: x.max(keepdims=True), inputs, outputs[0], False)
        if name == callbacks.call_p.name:
            function = _call_back
        elif name == marks.map_p.name:
            body, ranks = self._adopt(self._inner[outputs]), [self.types[slot].ndim for slot in inputs]
            if body.depth == self.depth:
                function = partial(control.mapped_as_sections, body, params["shared"], types[0].shape[0])
            else:
                function = partial(control.mapped, body, params["shared"], ranks, [kind.ndim for kind in types])
        elif name == "while":
            tested, stepped = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            state = [bits | _CHANGES] * len(outputs)
            test = self._nested(params["cond_jaxpr"], varying[:tested] + state)
            body = self._nested(params["body_jaxpr"], varying[tested:stepped] + state, _USUAL_ITERATIONS)
            function = partial(control.loop, test, body, tested, stepped)
        elif name == "cond":
            function = partial(control.branch, [self._nested(branch, varying[1:], 0) for branch in params["branches"]])
        elif name == "scan":
            constant, carried = scan_counts(params)
            varying[constant:] = [bits | _CHANGES] * carried + [x | _CHANGES for x in varying[constant + carried :]]
            shapes = [kind.shape for kind in types[carried:]]
            order = range(params["length"])[:: -1 if params["reverse"] else 1]
            function = partial(control.scan, self._nested(params["jaxpr"], varying), constant, carried, order, shapes)
        elif name == "jit" and params["name"] == marks.DISTINCT:
            function = partial(control.distinct, self._nested(params["jaxpr"], varying))
        elif name == "jit":
            wanted = [
                place for place, slot in enumerate(outputs) if slot in live or params["name"] == marks.SERIAL_KERNEL
            ]
            graph = Graph.read(params["jaxpr"])
            graph = replace(graph, outputs=tuple(graph.outputs[place] for place in wanted)).pruned()
            function = self._kernel(graph, inputs, params["name"])
            outputs = tuple(outputs[place] for place in wanted)
        elif rule := self._rule(operation, inputs, types):
            numbers = types[0].size * math.prod(self._lengths(bits))
            if isinstance(rule, np.ufunc) and len(inputs) == 2 and numbers >= rules.MANY:
                rule = rules.on_many(rule, types[0].dtype)
            return _Step(rule, inputs, outputs if operation.primitive.multiple_results else outputs[0], False)
        else:
            places = range(len(inputs) + len(outputs))
            alone = operation._replace(inputs=tuple(places[: len(inputs)]), outputs=tuple(places[len(inputs) :]))
            graph = Graph(alone.inputs, {}, (alone,), alone.outputs, [self.types[s] for s in inputs + outputs])
            function = self._kernel(graph, inputs, None)
        return _Step(function, inputs, outputs, True)

    def _kernel(self, graph: Graph, inputs: tuple[int, ...], mark: str | None) -> Function:
        """A step that runs the graph in NumPy while its budget lasts, and then compiled.

        With no mark the graph is one operation that has no NumPy rule, and is always compiled.
        """
        varying = [self.varying[slot] for slot in inputs]
        lanes = self._lengths(self._bits(inputs))
        try:
            body = self._nested(graph, varying, calls=0) if mark else None
        except Unsupported:
            body = None
        if body is not None and any(inner.primitive is callbacks.call_p for inner in graph.everything()):
            return body
        varies = tuple(Varies(min(bits & _LANES, 2)) for bits in varying)
        compiled = kernels.compiled(graph, varies, mark == marks.SERIAL_KERNEL)

        def run_kernel(run: _Run, operands: list[np.ndarray]) -> list[np.ndarray]:
            sections = max((x.shape[-1] for x in operands), default=1)
            if body is not None and compiled not in run.already_compiled:
                compile_seconds = _COMPILE_SECONDS + _COMPILE_SECONDS_AN_OPERATION * body.operations
                share = _SWEEPS_SHARE if mark == marks.SWEEP else _KERNELS_SHARE
                budget = run.budgets.setdefault(compiled, _Budget(compile_seconds * share))
                least_cost = body.least_cost_a_section * sections * run.chunks * self.calls
                if budget.spent + least_cost > budget.allowed:
                    budget.spent = math.inf
                else:
                    run.open_budgets.append(budget)
                    try:
                        with run.unlocked() if body.largest * sections >= _IN_CACHE else nullcontext():
                            return control.in_slices(partial(body, run), operands, max(_IN_CACHE // body.largest, 1))
                    except _OverBudget as exceeded:
                        if exceeded.budget is not budget:
                            raise
                    finally:
                        run.open_budgets.pop()
            with run.unlocked():
                return compiled(operands, (*lanes, sections), run.stop)

        return run_kernel


def _call_back(run: _Run, operands: list[np.ndarray]) -> list[np.ndarray]:
    with run.unlocked():  # the function may run programs of its own
        return [callbacks.answer(*operands)]


@contextmanager
def _without_collection() -> Iterator[None]:
    """A trace makes a million small objects and no garbage. Searching them for cycles would add a third to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class HostProgram:
    """function(shared, own) for many sections, of which each has its `own`.

    Args:
        shared: an example of what all sections get.
        own: an example of what one section gets.
    """

    def __init__(self, function: Callable[[PyTree, PyTree], PyTree], shared: PyTree, own: PyTree) -> None:
        with marks.tracing(), _without_collection():
            graph, self._structure = Graph.trace(function, shared, own)
            counts = [len(jax.tree.leaves(part)) for part in (shared, own)]
            self._body = _Routine(graph, (), [0] * counts[0] + [1] * counts[1])
        self._input_types = [graph.types[slot] for slot in graph.inputs]
        self._output_types = [graph.types[slot] for slot in graph.outputs]

    def __call__(
        self, shared: PyTree, own: PyTree, sections: int, chunks: float, compiled_kernels: CompiledKernels, stop: Event
    ) -> PyTree:
        """The results, with the sections first, given `own` with the sections last.

        Args:
            chunks: how many such calls the job makes, which decides what is worth compiling.
            stop: once it is set, the call soon raises `Stopped`.
        """
        given = [np.asarray(x)[..., None] for x in jax.tree.leaves(shared)] + jax.tree.leaves(own)
        operands = [x.astype(kind.dtype, copy=False) for x, kind in zip(given, self._input_types, strict=True)]
        run = _Run(chunks, stop, compiled_kernels.settled)
        with _small_steps_lock, np.errstate(all="ignore"):
            found = self._body(run, operands)
        compiled_kernels.pending.update(
            kernel for kernel, budget in run.budgets.items() if budget.spent > budget.allowed
        )
        leaves = [
            np.broadcast_to(x, (*kind.shape, sections)) for x, kind in zip(found, self._output_types, strict=True)
        ]
        return jax.tree.unflatten(self._structure, [np.moveaxis(x, -1, 0) for x in leaves])


def each(function: Callable[[Array], PyTree], values: np.ndarray) -> PyTree:
    """function(value) for each of some numbers, at once and in NumPy, even while something else is being traced."""
    with jax.core.eval_context():
        return HostProgram(lambda _, value: function(value), None, values[0])(
            None, values, len(values), 1, CompiledKernels(), Event()
        )
