"""Folded sums and maxima, and traces that are run again in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jbayes._jax.precision import in_single
from jbayes._jax.reductions import largest, place_of_largest, total

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("length", [1, 17, 48, 1024])
def test_folds_equal_numpy(length):
    x, y = np.random.default_rng(length).normal(size=(2, 3, length))
    found = jax.jit(jax.vmap(lambda x: (total(x, jnp.asarray(y)), largest(x), place_of_largest(x))))(x)
    np.testing.assert_allclose(found[0], x @ y.T, atol=1e-12)
    assert np.array_equal(found[1], x.max(axis=1)) and np.array_equal(found[2], x.argmax(axis=1))
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: total(x, x)))(x[0]), 2 * x[0])


def test_float32_reaches_into_loops_and_gives_back_float64():
    def add_up(step):
        return lax.fori_loop(0, 100, lambda _, so_far: so_far + step, jnp.ones(()))

    rough = jax.jit(lambda step: in_single(lambda: add_up(step)))
    assert rough(1e-9).dtype == np.float64 and rough(1e-9) == 1 < add_up(1e-9)
    assert rough(0.25) == 26
