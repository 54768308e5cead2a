import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jbayes._jax import host, lanes


@pytest.mark.parametrize("size", [1, 4, 11])
def test_blocks_keep_each_lanes_answer_and_retry_only_those_that_ask(size):
    rng = np.random.default_rng(size)
    values, lengths = rng.normal(size=(2, size, 9)).astype(np.float32), rng.integers(0, 10, (2, size))

    def one(row, length):
        def total(attempt):
            found = lax.fori_loop(
                0, host.longest(length), lambda k, total: total + jnp.where(k < length, row[k], 0), 0.0
            )
            return (found, attempt), found > 0

        return lanes.in_blocks(total, length, 4, attempts=3)

    expected = np.sum(values * (np.arange(9) < lengths[..., None]), axis=-1)
    mapped = jax.vmap(one)
    for (found, attempts), part in (mapped(values[0], lengths[0]), 0), (jax.vmap(mapped)(values, lengths), ...):
        np.testing.assert_allclose(found, expected[part], atol=1e-5)
        np.testing.assert_array_equal(attempts, np.where(expected[part] > 0, 0, 2))


@pytest.mark.parametrize("top", [0.5, 2.0])
def test_work_that_a_lane_needs_has_its_gradient(top):
    values = np.array([[0.1, 0.2], [0.3, top]], np.float32)

    def one(x):
        return jnp.where(x > 1, lanes.where_needed(x > 1, lambda: x**3), -x)

    def nested(function):
        return jax.vmap(jax.vmap(function))

    expected, slope = np.where(values > 1, values**3, -values), np.where(values > 1, 3 * values**2, -1)
    np.testing.assert_allclose(nested(one)(values), expected, rtol=1e-6)
    np.testing.assert_allclose(nested(jax.grad(one))(values), slope, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: nested(one)(x).sum()))(values), slope, rtol=1e-6)


def test_work_is_skipped_in_the_lanes_that_do_not_need_it():
    seen = []

    def one(x):
        def work():
            jax.debug.callback(seen.append, x)
            return x

        return lanes.where_needed(x > 1, work)

    jax.block_until_ready(jax.vmap(one)(np.array([0.0, 3.0, 0.5, 2.0], np.float32)))
    jax.effects_barrier()
    assert sorted(map(float, seen)) == ([2, 3] if jax.default_backend() == "cpu" else [0, 0.5, 2, 3])
