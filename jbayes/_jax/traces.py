"""A user's function, traced once and replayed ever after, so that later changes to what it reads cannot reach it."""

import io
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct, lax
from jax.core import ShapedArray
from jax.extend.core import set_current_trace, take_current_trace
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jbayes._jax import loops
from jbayes._jax.advice import with_advice
from jbayes._jax.graph import Graph

Offer = Mapping[str, ShapeDtypeStruct]  # a dict argument, of which the function may read any part
Example = ShapeDtypeStruct | Offer


class _Skeleton(NamedTuple):
    """An object without its arrays. NumPyro's own flattening would drop a distribution's checks and derived numbers."""

    pickled: bytes
    references: tuple[object, ...]  # classes, functions and nested traces, which are kept as they are

    @classmethod
    def of(cls, thing: object) -> tuple["_Skeleton", list[jax.Array]]:
        arrays: list[jax.Array] = []
        references: list[object] = []

        class Packer(pickle.Pickler):
            def persistent_id(self, part: object) -> tuple[bool, int] | None:
                if not isinstance(part, jax.Array | type | FunctionType | _Recording):
                    return None
                kept = arrays if isinstance(part, jax.Array) else references
                kept.append(part)  # type: ignore[arg-type]
                return kept is arrays, len(kept) - 1

            def reducer_override(self, part: object) -> Any:
                return (Traced, (None, part.recordings)) if isinstance(part, Traced) else NotImplemented

        file = io.BytesIO()
        Packer(file).dump(thing)
        return cls(file.getvalue(), tuple(references)), arrays

    def fill(self, arrays: list[jax.Array]) -> Any:
        references = self.references

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, place: tuple[bool, int]) -> object:
                is_array, index = place
                return jnp.asarray(arrays[index]) if is_array else references[index]

        return Unpacker(io.BytesIO(self.pickled)).load()


class _Recording(NamedTuple):
    graph: Graph  # from the captured tracers, and then what was read
    read: tuple[tuple[int, str | None], ...]  # the argument of each input, and its name where that is a dict
    result: _Skeleton
    float_type: np.dtype


@jax.tree_util.register_pytree_node_class
class _RecordingDict(Mapping[str, jax.Array]):
    """A dict that notes what is read. A JAX transformation that is given it takes all of it, and names nothing."""

    def __init__(self, offer: Offer, provide: Callable[[str, ShapeDtypeStruct], jax.Array]) -> None:
        self._offer, self._provide = offer, provide
        self.named: set[str] = set()

    def __getitem__(self, name: str) -> jax.Array:
        self.named.add(name)
        return self._provide(name, self._offer[name])

    def __or__(self, other: Mapping[str, object]) -> dict[str, object]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, object]) -> dict[str, object]:
        return {**other, **self}

    def __iter__(self) -> Iterator[str]:
        return iter(self._offer)

    def __len__(self) -> int:
        return len(self._offer)

    def tree_flatten(self) -> tuple[list[jax.Array], tuple[str, ...]]:
        return [self._provide(name, kind) for name, kind in self._offer.items()], tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: list[jax.Array]) -> dict[str, jax.Array]:
        return dict(zip(names, values, strict=True))


class Traced:
    """Equal to another where the two computed the same. It may return any object that holds arrays."""

    def __init__(
        self, function: Callable[..., object] | None, recordings: list[tuple[_Recording, list[jax.Array]]]
    ) -> None:
        self.function, self.recordings = function, recordings

    @classmethod
    def of(
        cls, function: Callable[..., object], *examples: Example, finish: Callable[..., object] = lambda found: found
    ) -> "Traced":
        """Trace finish(function(*examples)). A function that is traced already gains these shapes, if it lacks them."""
        if not isinstance(function, Traced):
            return cls(function, [_record(lambda *arguments: finish(function(*arguments)), examples)])
        if function._recording_for(examples) is not None or function.function is None:
            return function
        return cls(
            function.function, function.recordings + cls.of(function.function, *examples, finish=finish).recordings
        )

    def _recording_for(
        self, arguments: Sequence[PyTree]
    ) -> tuple[_Recording, list[jax.Array], list[tuple[ArrayLike, ShapedArray]]] | None:
        for recording, captured in self.recordings:
            inputs = [arguments[place] if name is None else arguments[place][name] for place, name in recording.read]
            types = [recording.graph.types[slot] for slot in recording.graph.inputs[len(captured) :]]
            shapes_agree = all(getattr(x, "shape", ()) == kind.shape for x, kind in zip(inputs, types, strict=True))
            if shapes_agree and recording.float_type == jnp.result_type(float):
                return recording, captured, list(zip(inputs, types, strict=True))
        return None

    def __call__(self, *arguments: PyTree) -> Any:
        found = self._recording_for(arguments)
        # Under `shard_map` every value has a type for the mesh, which a recording cannot know.
        if self.function is not None and (found is None or loops.under_shard_map()):
            return self.function(*arguments)
        assert found is not None
        recording, captured, inputs = found
        return recording.result.fill(recording.graph(*captured, *(jnp.asarray(x, kind.dtype) for x, kind in inputs)))

    @property
    def graph(self) -> Graph:
        recording, _ = self.recordings[0]
        return recording.graph

    def _identity(self) -> tuple[tuple[_Recording, tuple[int, ...]], ...]:
        return tuple((recording, tuple(map(id, captured))) for recording, captured in self.recordings)

    def __hash__(self) -> int:
        return hash(self._identity())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._identity() == other._identity()

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object]]:
        """A trace cannot leave its process, so the function goes in its place."""
        return _itself, (self.function,)


def _itself(function: Callable[..., object]) -> Callable[..., object]:
    return function


def _record(function: Callable[..., object], examples: tuple[Example, ...]) -> tuple[_Recording, list[jax.Array]]:
    """What the function reads is not known beforehand. It gets placeholders, at which the graph is then cut."""
    placeholders: dict[tuple[int, str | None], jax.Array] = {}
    skeletons: list[_Skeleton] = []
    readers: dict[int, _RecordingDict] = {}

    def run() -> list[jax.Array]:
        with take_current_trace() as outermost:
            pass

        def provide(place: int, name: str | None, kind: ShapeDtypeStruct) -> jax.Array:
            if (place, name) not in placeholders:
                with set_current_trace(outermost):  # the first read may be inside a loop or a branch
                    placeholders[place, name] = lax.optimization_barrier(jnp.ones(kind.shape, kind.dtype))
            return placeholders[place, name]

        def argument(place: int, example: Example) -> jax.Array | _RecordingDict:
            if isinstance(example, Mapping):
                readers[place] = _RecordingDict(example, lambda name, kind: provide(place, name, kind))
                return readers[place]
            return provide(place, None, example)

        skeleton, arrays = _Skeleton.of(function(*(argument(place, x) for place, x in enumerate(examples))))
        skeletons.append(skeleton)
        return [*placeholders.values(), *arrays]

    with with_advice():
        graph, count = Graph.trace(run)[0], len(placeholders)
    read, whole = dict(zip(graph.outputs, placeholders, strict=False)), replace(graph, outputs=graph.outputs[count:])
    unnamed = {slot for slot, (place, name) in read.items() if name is not None and name not in readers[place].named}
    if unnamed:  # those that are idle stay placeholders, so that a table need not hold numbers for them
        idle = unnamed & replace(whole, inputs=tuple(read)).pruned().idle_inputs()
        read = {slot: source for slot, source in read.items() if slot not in idle}
    graph, captured = replace(whole, inputs=tuple(read)).pruned().lifted()
    return _Recording(graph.with_own_constants(), tuple(read.values()), skeletons[0], jnp.result_type(float)), captured


def holds_code_from_outside(thing: object, packages: tuple[str, ...]) -> bool:
    """Whether an object has, at any depth, a function or an instance of a class that is from none of these packages."""
    references = _Skeleton.of(thing)[0].references
    known = (*packages, "builtins", "copyreg", "functools", "jax", "numpy")
    return any(getattr(part, "__module__", "jax").partition(".")[0] not in known for part in references)
