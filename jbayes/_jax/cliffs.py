"""Find the inputs that move a jump in a function. Differentiation sees no slope in a jump, and so misses that."""

from collections.abc import Collection

import numpy as np

from jbayes._jax.graph import Graph

_ORDERINGS = frozenset({"gt", "ge", "lt", "le"})
_STEPS = frozenset({"floor", "ceil", "round"})
_LOGIC = frozenset({"and", "or", "not", "reduce_and", "reduce_or", "broadcast_in_dim", "reshape", "squeeze"})


def moving_jumps(graph: Graph, variables: Collection[int]) -> set[int]:
    """The inputs of comparisons with any of `variables`, where the function then jumps. All are places.

    A choice between two branches that both read the variables is taken to be continuous, as in a hinge or in `ndtr`.
    """
    variables, nothing = set(variables), frozenset[int]()
    reads = {slot: frozenset([place]) for place, slot in enumerate(graph.inputs)}
    compared: dict[int, frozenset[int]] = {}  # for each truth value, the inputs of the comparisons behind it
    infinite = {slot for slot, x in graph.constants.items() if isinstance(x, float | np.ndarray) and np.isinf(x).all()}
    found = set[int]()
    for operation in graph.operations:
        own = nothing.union(*(reads.get(slot, nothing) for slot in operation.inputs))
        behind = nothing.union(*(compared.get(slot, nothing) for slot in operation.inputs))
        reads.update(dict.fromkeys(operation.outputs, own))
        if operation.name in ("broadcast_in_dim", "convert_element_type") and operation.inputs[0] in infinite:
            infinite.update(operation.outputs)
        elif operation.name in _ORDERINGS and own & variables:
            compared.update(dict.fromkeys(operation.outputs, own))
        elif operation.name in _STEPS and own & variables:
            found |= own
        elif operation.name in _LOGIC:
            compared.update(dict.fromkeys(operation.outputs, behind))
        elif operation.name == "select_n":
            branches = operation.inputs[1:]
            in_branches = nothing.union(*(reads.get(slot, nothing) for slot in branches))
            if infinite.intersection(branches) or not behind & variables <= in_branches:
                found |= behind
        elif operation.name == "convert_element_type":
            found |= behind
    return found
