"""Read a NumPyro model as a prior and a likelihood.

Nothing is concluded from the program's values on some rows. Its trace proves how the rows depend on each other, or else
it is run on each section's real rows.

A prior that cannot be taken out of the program, as one that reads the data cannot, is replaced by a *stand-in*: a flat
density on the same support. The likelihood then carries the site's own density.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro.primitives import Messenger

from jbayes.model.translation.family import FromNumPyro
from jbayes.model.translation.likelihoods import choose_form
from jbayes.model.translation.priors import read_priors
from jbayes.model.translation.survey import optional_columns, trace_program
from jbayes.tables.frames import NativeTable


def translate(function: Callable[..., object], example: NativeTable, fixed: Mapping[str, object]) -> dict[str, Any]:
    """The arguments of an equal `Model`."""
    inner = function
    while isinstance(inner, Messenger):  # a handler hides the signature of what it wraps
        inner = inner.fn
    names = [
        argument.name
        for argument in inspect.signature(inner).parameters.values()
        if argument.name not in fixed
        and argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        and (
            argument.name in example
            if example is not None
            else argument.default is None or argument.default is argument.empty
        )
    ]
    if not names:
        raise ValueError("The NumPyro model must take its data as arguments that are named as the columns.")
    shapes = {name: (0,) if example is None else _shape(name, example[name]) for name in names}
    with jax.enable_x64(True):
        traces = trace_program(partial(function, **fixed), shapes)
        program, priors = read_priors(traces)
        form, is_unpadded = choose_form(program, traces)
        family = FromNumPyro(is_unpadded, optional_columns(program), program.stand_ins, program, priors)
    return {"prior": priors, "family": family, **form}


def _shape(name: str, column: object) -> tuple[int, ...]:
    values = np.asarray(column)
    if not values.ndim:
        raise ValueError(f"example= holds columns, but {name!r} is one value. Give it by name: {name}={column!r}.")
    return (len(values), *np.shape(values[0])) if len(values) else values.shape  # a table's cell may hold a vector
