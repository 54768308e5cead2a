"""The NumPy interpreter gives what JAX gives, for each kind of operation."""

from threading import Event

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from jbayes._jax import host

pytestmark = pytest.mark.usefixtures("float64")

SECTIONS = np.random.default_rng(0).normal(size=(7, 4, 3))
SECTIONS[0, 1, 1], SECTIONS[1, 0, 2], SECTIONS[2, 2] = np.nan, np.inf, 0.0
SHARED = np.array([0.5, -1.5, 2.0])


def index(x):
    """From -6 to 6 or so, and so often out of range."""
    return jnp.nan_to_num(3 * x, posinf=9).astype(int)


def halvings(x):
    return lax.while_loop(lambda s: s[0] > 0.01, lambda s: (s[0] / 2, s[1] + 1), (jnp.abs(x), 0))[1]


FUNCTIONS = {
    "arithmetic": lambda s, x: (x + s, x * s / (1 + x), x**3, jnp.abs(x) ** s, -x % s, jnp.sign(x), jnp.round(2 * x)),
    "integers": lambda s, x: (index(x) // 2, lax.div(index(x), 2), lax.rem(index(x), 4), index(x) >> 1, index(x) & 3),
    "extremes": lambda s, x: (jnp.maximum(x, s), x.max(0), x.min(), jnp.argmax(x, 1), jnp.clip(x, -1, s)),
    "special": lambda s, x: (special.gammaln(x), special.erfc(x), special.log_ndtr(x), jnp.logaddexp(x, s)),
    "shapes": lambda s, x: (x.T, x.reshape(2, 6), x[::-1, 1:], jnp.pad(x, 1), jnp.concatenate([x, s[None]]), x[::2]),
    "sums": lambda s, x: (x.sum(1), x.prod(0), jnp.cumsum(x, 0), (x > 0).any(1), x @ s, x.T @ x),
    "sorts": lambda s, x: (jnp.sort(x, 0), jnp.argsort(x[:, 1]), lax.top_k(x[3], 2)),
    "reads": lambda s, x: (s[index(x)], x[index(x[3, 0])], jnp.take(s, index(x)), x[index(x[3]), jnp.arange(3)]),
    "slices": lambda s, x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (index(x[3, 0]), 1), (2, 2)), (1, 0)),
    "writes": lambda s, x: (s.at[index(x[3, 0])].set(9.0), s.at[index(x[:, 0])].add(x[:, 1]), s.at[index(x[3])].max(1)),
    "branches": lambda s, x: lax.switch(index(x[3, 0]), [lambda: x[0], lambda: s, lambda: s * x[3]]),
    "loops of uneven length": lambda s, x: halvings(x[3, 0]),
    "scans": lambda s, x: lax.scan(lambda total, row: (total * row + s, total), s, x, reverse=True),
    "maps of loops": lambda s, x: host.vmap(halvings)(x[3]),
    "maps of maps": lambda s, x: host.vmap(lambda row: host.vmap(lambda c: row * c + x[3], 0, 1)(s))(x),
    "gradients": lambda s, x: jax.hessian(lambda s: jnp.sum(jnp.tanh(x[3] * s) ** 2))(s),
    "what has no rule": lambda s, x: jnp.linalg.solve(jnp.eye(3) * 9 + x[3], s),
}


def on_host(function, chunks=1, stop=None):
    program = host.HostProgram(function, SHARED, SECTIONS[0])
    return program(SHARED, np.moveaxis(SECTIONS, 0, -1), len(SECTIONS), chunks, host.CompiledKernels(), stop or Event())


def assert_same_as_jax(found, function):
    expected = jax.jit(jax.vmap(function, (None, 0)))(SHARED, SECTIONS)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-10, atol=1e-14, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_operation(name):
    assert_same_as_jax(on_host(FUNCTIONS[name]), FUNCTIONS[name])


@pytest.mark.parametrize(("chunks", "is_compiled"), [(1, False), (1e9, True)])
@pytest.mark.parametrize("mark", [host.kernel, host.sweep])
def test_a_kernel_is_compiled_only_for_a_job_that_repays_it(mark, chunks, is_compiled, compilations):
    def function(shared, x):
        return mark(lambda: jnp.sum(jnp.exp(-(x[3, 0] ** 2) * np.linspace(0, len(mark.__name__), 4096)) * shared[0]))

    found = on_host(function, chunks)
    assert bool(compilations) == is_compiled
    assert_same_as_jax(found, function)


def test_a_stopped_job_does_no_more():
    stop = Event()
    stop.set()
    with pytest.raises(host.Stopped):
        on_host(lambda s, x: lax.while_loop(lambda n: n > 0, lambda n: n + 1, 1 + x[3, 0] ** 2), stop=stop)
