"""Primitives that hold a graph, and stand for a JAX function of it until a transformation needs to look inside."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jbayes._jax.graph import Graph

Expansion = Callable[..., list[Array]]  # of the operands, with the primitive's parameters by keyword


class ByIdentity(Graph):
    """JAX hashes a primitive's parameters whenever it binds it, and a graph's own hash reads all of the graph."""

    @classmethod
    def of(cls, graph: Graph) -> "ByIdentity":
        return cls(graph.inputs, graph.constants, graph.operations, graph.outputs, graph.types)

    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]


def standing_for(
    name: str, expand: Expansion, types: Callable[..., list[ShapedArray]], mapped: Expansion | None = None
) -> Primitive:
    """A primitive that runs, and is differentiated, as `expand`.

    Under `vmap` it is mapped(operands, their axes), whose results have their lanes first. The default maps `expand`.
    """

    def jvp(
        primals: Sequence[Array], tangents: Sequence[Array | ad.Zero], **parameters: object
    ) -> tuple[list[Array], list[Array]]:
        moving = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

        def of_moving(*values: Array) -> list[Array]:
            moved = dict(zip(moving, values, strict=True))
            return expand(*(moved.get(place, x) for place, x in enumerate(primals)), **parameters)

        return jax.jvp(of_moving, [primals[place] for place in moving], [tangents[place] for place in moving])

    def batched(
        operands: Sequence[Array], axes: Sequence[int | None], **parameters: object
    ) -> tuple[list[Array], list[int]]:
        if mapped is None:
            found = jax.vmap(partial(expand, **parameters), tuple(axes))(*operands)
        else:
            found = mapped(operands, axes, **parameters)
        return found, [0] * len(found)

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(expand)
    primitive.def_abstract_eval(types)
    mlir.register_lowering(primitive, mlir.lower_fun(expand))
    ad.primitive_jvps[primitive], batching.primitive_batchers[primitive] = jvp, batched
    return primitive
