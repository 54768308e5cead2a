"""The NumPy rules give what XLA gives on awkward values, in each kind of number."""

import inspect
from threading import Event

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jbayes._jax import host
from jbayes._jax.host.rules import ELEMENTWISE

pytestmark = pytest.mark.usefixtures("float64")

VALUES = {
    "floats": np.array([0, -0.0, 1, -1, 0.5, -0.5, -2, 2.5, 3.7, 1e-9, 30, -800, 1e20, np.inf, -np.inf, np.nan]),
    "integers": np.array([0, 1, -1, 2, -2, 7, -7, 63, 64, 65, -(2**63), 2**63 - 1]),
    "unsigned": np.array([0, 1, 2, 31, 32, 33, 2**32 - 1], np.uint32),
    "booleans": np.array([False, True]),
}
# At a pole or outside their domains, SciPy and XLA may differ between NaN and a limit.
SPECIAL = {"digamma", "igamma", "igammac", "lgamma", "regularized_incomplete_beta"}
ALIASES = {name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")} | {"regularized_incomplete_beta": "betainc"}
PLAIN = {name for name in ELEMENTWISE if hasattr(lax, ALIASES.get(name, name))} - SPECIAL - {"polynomial", "select_n"}


def assert_same_as_xla(functions, *columns):
    """Each function gets a value of each column. One that JAX refuses for their dtypes is left out."""

    def every(_, own):
        found = {}
        for name, function in functions.items():
            try:
                found[name] = function(*own)
            except TypeError:
                assert own[0].dtype != float or name in ("and", "or", "xor", "not") or name.startswith("shift"), name
        return found

    program = host.HostProgram(every, None, [x[0] for x in columns])
    ours = program(None, [np.moveaxis(x, 0, -1) for x in columns], len(columns[0]), 1, host.CompiledKernels(), Event())
    theirs = jax.jit(jax.vmap(every, (None, 0)))(None, columns)
    for (path, found), expected in zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(theirs), strict=True):
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, np.asarray(expected), 1e-9, 1e-13, err_msg=str(path), strict=True)
        else:
            np.testing.assert_array_equal(found, np.asarray(expected), err_msg=str(path), strict=True)


def elementwise(names):
    def on_enough(function):
        parameters = inspect.signature(function).parameters.values()
        count = sum(x.default is x.empty for x in parameters)
        return lambda *operands: function(*operands[:count])

    return {name: on_enough(getattr(lax, ALIASES.get(name, name))) for name in sorted(names)}


def triples(values):
    return [x.ravel() for x in np.meshgrid(values, values, values)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", VALUES)
def test_elementwise_rules(kind):
    conversions = {f"to {to}": lambda x, *_, to=to: x.astype(to) for to in ("int64", "int32", "uint8", "bool")}
    names = PLAIN - {"clamp"} if kind == "booleans" else PLAIN  # older versions of XLA cannot compile that
    assert_same_as_xla(elementwise(names) | conversions, *triples(VALUES[kind]))


@pytest.mark.slow
def test_special_functions_in_their_domains():
    assert_same_as_xla(elementwise(SPECIAL), *triples(np.array([1e-3, 0.5, 1, 2.5, 30])))


ON_ARRAYS = {
    "sorts": lambda x, i: (jnp.argsort(x, 0), jnp.argsort(x, 1, descending=True), jnp.lexsort(x)),
    "top": lambda x, i: lax.top_k(x, 2),
    "extremes": lambda x, i: (x.argmax(0), x.argmin(1), x.max(0), x.all(1), lax.cummin(x, 1, reverse=True)),
    "window": lambda x, i: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 1), [(-1, 0), (0, 1)]),
    "reads": lambda x, i: (x.at[i].get(mode="clip"), x.at[:, i].get(mode="fill"), x[i, i[::-1]]),
    "writes": lambda x, i: (x.at[i].max(x[1:], mode="drop"), x.at[i[0], 1:].set(x[0, 1:], mode="clip")),
    "unsigned places": lambda x, i: lax.dynamic_slice(x[0], [jnp.abs(i[0]).astype("uint64")], [2]),
    "an empty scan": lambda x, i: lax.scan(lambda last, row: (row, last), x[0], x[:0]),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", VALUES)
def test_rules_on_arrays_with_ties_and_places_out_of_range(kind):
    random = np.random.default_rng(0)
    assert_same_as_xla(ON_ARRAYS, random.choice(VALUES[kind], (40, 4, 3)), random.integers(-6, 7, (40, 3)))
