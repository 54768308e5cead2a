"""A traced function as a flat list of operations on numbered values. This is the only reader of jaxprs.

The number of a value is its *slot*. A *place* is a position in a list, such as that of a function's inputs.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.core import ShapedArray, Tracer
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive, Var
from jax.interpreters.partial_eval import dce_jaxpr
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike
from jaxtyping import PyTree

Jaxprs = Jaxpr | ClosedJaxpr  # one class since JAX 0.11

# Calls whose only purpose is a transformation's rule, with the parameter that holds the body of each.
TRANSPARENT_CALLS = {
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "remat2": "jaxpr",
}
KERNEL_PREFIX = "jbayes_"  # a `jit` whose name starts so is a mark for the interpreter, and is never inlined

_JUMPS = frozenset({"gt", "ge", "lt", "le", "sign", "floor", "ceil", "round", "rem", "argmax", "argmin"})


def is_traced(*trees: object) -> bool:
    """Whether any leaf is known only to a JAX transformation."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


class Operation(NamedTuple):
    primitive: Primitive
    params: dict[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    has_effects: bool = False

    @property
    def name(self) -> str:
        return self.primitive.name

    def bind(self, *operands: ArrayLike) -> Sequence[Array]:
        found = self.primitive.bind(*operands, **self.primitive.get_bind_params(self.params))
        return found if self.primitive.multiple_results else [found]

    def bodies(self) -> Iterator["Graph"]:
        """The functions that it calls, as a loop or a branch does."""
        for value in self.params.values():
            for part in value if isinstance(value, tuple) else [value]:
                if isinstance(part, Graph | Jaxprs):
                    yield part if isinstance(part, Graph) else Graph.read(part)


@dataclass(frozen=True, eq=False)
class Graph:
    """Two graphs are equal where they compute the same thing in the same way, whichever functions they came from."""

    inputs: tuple[int, ...]
    constants: dict[int, Any]
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]
    types: list[ShapedArray]  # of each value

    @classmethod
    def trace(
        cls, function: Callable[..., PyTree], *examples: PyTree, without_rules: bool = False
    ) -> tuple["Graph", PyTreeDef]:
        """The graph of a function of pytrees, from leaves to leaves, and the structure of its result."""
        # JAX remembers a trace by the function's identity, and would miss a changed global.
        jaxpr, shapes = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*examples)
        return cls.read(jaxpr, without_rules), jax.tree.structure(shapes)

    @classmethod
    def read(cls, jaxpr: "Jaxprs | Graph", without_rules: bool = False) -> "Graph":
        """With every `jit` inlined, and `without_rules` for derivatives the calls that carry those too.

        Operations that nothing reads are left out.
        """
        if isinstance(jaxpr, Graph):
            return jaxpr
        constants: dict[int, Any] = {}
        operations: list[Operation] = []
        types: list[ShapedArray] = []

        def new(aval: Any) -> int:
            types.append(aval)
            return len(types) - 1

        def constant(value: ArrayLike, aval: Any) -> int:
            constants[len(types)] = value
            return new(aval)

        def inline(jaxpr: Jaxprs, arguments: Sequence[int]) -> tuple[int, ...]:
            known = dict(zip(jaxpr.invars, arguments, strict=True))
            for variable, value in zip(jaxpr.constvars, getattr(jaxpr, "consts", ()), strict=True):
                known[variable] = constant(value, variable.aval)

            def slots(atoms: Sequence[Var | Literal]) -> tuple[int, ...]:
                return tuple([constant(a.val, a.aval) if isinstance(a, Literal) else known[a] for a in atoms])

            for equation in jaxpr.eqns:
                primitive, params, inputs = equation.primitive, equation.params, slots(equation.invars)
                if primitive.name == "jit" and not params["name"].startswith(KERNEL_PREFIX):
                    outputs = inline(params["jaxpr"], inputs)
                elif without_rules and primitive.name in TRANSPARENT_CALLS:
                    outputs = inline(params[TRANSPARENT_CALLS[primitive.name]], inputs)
                else:
                    outputs = tuple([new(variable.aval) for variable in equation.outvars])
                    operations.append(Operation(primitive, params, inputs, outputs, bool(equation.effects)))
                known.update(zip(equation.outvars, outputs, strict=True))
            return slots(jaxpr.outvars)

        inputs = tuple(new(variable.aval) for variable in jaxpr.invars)
        outputs = inline(jaxpr, inputs)
        return cls(inputs, constants, tuple(operations), outputs, types).pruned()

    def pruned(self) -> "Graph":
        """Without what the outputs do not need. NumPyro's argument checks leave much of that."""
        inputs, live, kept = set(self.inputs), set(self.outputs), []
        for operation in reversed(self.operations):
            needed = [slot for slot in operation.outputs if slot in live and slot not in inputs]
            if needed or operation.has_effects:
                live.update(operation.inputs)
                kept.append(operation)
        constants = {slot: value for slot, value in self.constants.items() if slot in live}
        return replace(self, constants=constants, operations=tuple(reversed(kept)))

    def idle_inputs(self) -> set[int]:
        """Those that no output reads, even though a loop or a branch may be given them."""
        jaxpr = jax.make_jaxpr(self)(*(self.types[slot] for slot in self.inputs)).jaxpr
        is_read = dce_jaxpr(jaxpr, [True] * len(self.outputs))[1][-len(self.inputs) :]
        return {slot for slot, read in zip(self.inputs, is_read, strict=False) if not read}

    def lifted(self, every: bool = False) -> tuple["Graph", list[Array]]:
        """With the tracers that it closes over, or `every` array, as its first inputs. Also gives those."""
        moved = {slot: x for slot, x in self.constants.items() if isinstance(x, Tracer) or (every and np.ndim(x))}
        kept = {slot: x for slot, x in self.constants.items() if slot not in moved}
        return replace(self, inputs=(*moved, *self.inputs), constants=kept), list(moved.values())

    def with_own_constants(self) -> "Graph":
        """With copies of its NumPy arrays, which their owner could change later."""
        copies = {s: np.array(x, self.types[s].dtype) for s, x in self.constants.items() if _is_numpy_array(x)}
        return replace(self, constants=self.constants | copies)

    def __call__(self, *arguments: ArrayLike) -> list[Array]:
        values: dict[int, Any] = self.constants | dict(zip(self.inputs, arguments, strict=True))
        for operation in self.operations:
            values.update(zip(operation.outputs, operation.bind(*(values[s] for s in operation.inputs)), strict=True))
        return [values[slot] for slot in self.outputs]

    def everything(self) -> Iterator[Operation]:
        """Its operations, and those inside them."""
        for operation in self.operations:
            yield operation
            for body in operation.bodies():
                yield from body.everything()

    @cached_property
    def may_jump(self) -> bool:
        """Whether it compares or rounds anything. Differentiation sees no slope in a jump."""
        return any(operation.name in _JUMPS for operation in self.everything())

    @cached_property
    def _identity(self) -> tuple[Hashable, ...]:
        names: dict[int, Hashable] = {slot: place for place, slot in enumerate(self.inputs)}
        names |= {slot: constant_key(value, self.types[slot]) for slot, value in self.constants.items()}
        steps: list[Hashable] = [tuple((self.types[s].shape, self.types[s].dtype) for s in self.inputs)]
        for place, operation in enumerate(self.operations):
            params = tuple((name, parameter_key(value)) for name, value in sorted(operation.params.items()))
            steps.append((operation.name, params, *(names[slot] for slot in operation.inputs)))
            names.update((slot, (place, k)) for k, slot in enumerate(operation.outputs))
        return (*steps, tuple(names[slot] for slot in self.outputs))

    @cached_property
    def _hash(self) -> int:
        return hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._identity == other._identity)


def _is_numpy_array(value: object) -> bool:
    return not isinstance(value, jax.Array) and np.ndim(value) > 0  # type: ignore[arg-type]


def constant_key(value: Any, aval: ShapedArray) -> Hashable:
    if isinstance(value, Tracer):
        return "tracer", id(value)
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            value = jax.random.key_data(value)
    array = np.asarray(value)
    return aval.shape, aval.dtype, hashlib.blake2b(array.tobytes()).digest() if array.size > 8 else array.tobytes()


def parameter_key(value: Any) -> Hashable:
    if isinstance(value, Jaxprs):
        return Graph.read(value)
    if isinstance(value, tuple):
        return tuple(map(parameter_key, value))
    # A rule for a derivative is wrapped anew in every trace. Where it was written stands for it.
    if hasattr(value, "call_wrapped"):
        return value.debug_info.func_src_info
    return value


def scan_counts(params: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:  # before JAX 0.11
        return params["num_consts"], params["num_carry"]
    constant, carried, _ = params["ft_in"].unpack()
    return len(constant), len(carried)
