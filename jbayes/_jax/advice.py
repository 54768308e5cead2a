"""Say what to write, where a user's function asks for the value of a tracer."""

import linecache
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jax import errors

_LIBRARIES = frozenset({"contextlib", "jax", "jaxlib", "jbayes", "numpy", "numpyro", "scipy"})
_ADVICE: dict[type[Exception], tuple[str, str]] = {  # what was done, and what to write; subclasses come first
    errors.TracerBoolConversionError: (
        "was used as a condition, as by if, and, or, not, max or min",
        "jnp.where(condition, a, b) for if; &, | and ~ for and, or and not; and jnp.maximum(a, b) or "
        "jnp.minimum(a, b) for max or min",
    ),
    errors.ConcretizationTypeError: (
        "was turned into a Python number, as by math.log, float() or int(), or used as a size",
        "jnp.log for math.log, and so on; leave out float(); and write x.astype(int) for int(x). Sizes must be fixed",
    ),
    errors.TracerArrayConversionError: (
        "was given to NumPy or SciPy, as in np.exp(x), or used as an index of a NumPy array",
        "jnp.exp for np.exp, jax.scipy for scipy, and so on; and jnp.asarray(values)[index] for values[index]",
    ),
    errors.TracerIntegerConversionError: (
        "was used as a Python integer, as an index of a list or in range()",
        "jnp.asarray(values)[index] for values[index], and loop over a fixed range with jnp.where",
    ),
    errors.NonConcreteBooleanIndexError: (
        "was used to pick elements, as in x[x > 0]",
        "jnp.where(condition, x, 0), which keeps the shape",
    ),
}


@contextmanager
def with_advice() -> Iterator[None]:
    """Only the message changes. The exception keeps its class, and its traceback into the user's code."""
    try:
        yield
    except tuple(_ADVICE) as error:
        done, remedy = next(advice for kind, advice in _ADVICE.items() if isinstance(error, kind))
        error.args = (
            f"A parameter or a column {done}. jbayes traces your function with JAX, so these have no values yet. "
            f"With `import jax.numpy as jnp`, write {remedy}.{_place(error)}",
        )
        raise


def _place(error: Exception) -> str:
    """The innermost line that is the user's own."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            code = frame.f_code
            source = linecache.getline(code.co_filename, line).strip()
            return f"\nIn {code.co_name}, at line {line} of {Path(code.co_filename).name}{f': {source}' * bool(source)}"
    return ""
