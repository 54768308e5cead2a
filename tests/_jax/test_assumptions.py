"""What jbayes assumes of JAX's unstable parts. A failure here after an upgrade says what to mend in `jbayes/_jax`."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax

from jbayes._jax import backend, cliffs, host, settings
from jbayes._jax.graph import TRANSPARENT_CALLS, Graph, is_traced, scan_counts
from jbayes._jax.host import marks
from jbayes._jax.traces import Traced

NUMBER = jax.ShapeDtypeStruct((), jnp.float32)


def graph(function, arguments=1, **options):
    return Graph.trace(function, *[NUMBER] * arguments, **options)[0]


def names(function, **options):
    return [operation.name for operation in graph(function, **options).operations]


def test_every_compiler_option_is_known():
    assert settings.accepted(settings.CPU_OPTIONS) == settings.CPU_OPTIONS


def test_an_unknown_option_does_not_take_the_others_with_it():
    assert settings.accepted({"xla_no_such_option": 1, **settings.CPU_OPTIONS}) == settings.CPU_OPTIONS


def test_the_default_device_can_be_read():
    assert backend.default_device() is None
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        assert backend.default_device() == cpu and backend.on_cpu()


def test_a_started_backend_can_be_seen():
    jax.devices()
    assert settings.backends_are_initialized()


def test_a_tracer_can_be_seen():
    assert jax.jit(lambda x: is_traced([x]))(1.0) and not is_traced(jnp.ones(2), np.ones(2))


def test_a_jit_is_inlined_unless_it_marks_a_kernel():
    assert names(jax.jit(lambda x: jax.jit(lax.sin)(x))) == ["sin"]
    with marks.tracing():
        (call,) = graph(lambda x: host.kernel(lambda: lax.sin(x))).operations
    assert (call.name, call.params["name"]) == ("jit", marks.KERNEL)


def test_each_call_that_carries_a_rule_can_be_opened():
    forward, backward = jax.custom_jvp(lax.sin), jax.custom_vjp(lax.sin)
    forward.defjvps(lambda tangent, *_: tangent)
    backward.defvjp(lambda x: (x, None), lambda _, tangent: (tangent,))
    calls = [forward, backward, jax.custom_batching.sequential_vmap(lax.sin), jax.checkpoint(lax.sin)]
    assert [names(call) for call in calls] == [[name] for name in TRANSPARENT_CALLS]
    assert [names(call, without_rules=True) for call in calls] == [["sin"]] * 4


def test_a_scan_says_what_it_carries():
    found = graph(lambda x: lax.scan(lambda state, item: ((state[1] * x, item), None), (x, x), jnp.ones(3))[0])
    assert scan_counts(found.operations[-1].params) == (1, 2)


def test_graphs_are_equal_where_they_compute_the_same():
    def looped(rate, weights):
        return graph(lambda x: lax.fori_loop(0, 3, lambda _, y: jnp.sum(rate * y * weights), x))

    first = looped(2.0, np.ones(300))
    assert first == looped(2.0, np.ones(300)) and hash(first) == hash(looped(2.0, np.ones(300)))
    assert first != looped(2.5, np.ones(300))
    assert first != looped(2.0, np.where(np.arange(300) == 150, 2.0, 1.0))


@pytest.mark.parametrize(
    ("function", "jumps"),
    [(jnp.exp, False), (jnp.floor, True), (lambda x: x > 0, True), (lambda x: lax.map(jnp.sign, x[None]), True)],
)
def test_a_jump_is_seen_at_any_depth(function, jumps):
    assert graph(function).may_jump == jumps


@pytest.mark.parametrize(
    ("function", "moving"),
    [
        (lambda top, y: jnp.where(y < top, -jnp.log(top), -jnp.inf), {0, 1}),
        (lambda at, x: 2.0 * (x > at), {0, 1}),
        (lambda knee, x: jnp.where(x > knee, x - knee, 0.0), set()),
        (lambda mean, y: (y - mean) ** 2, set()),
    ],
)
def test_the_inputs_that_move_a_cliff_are_found(function, moving):
    assert cliffs.moving_jumps(graph(function, 2), [0]) == moving


def test_a_trace_keeps_a_distribution_and_the_values_that_it_read():
    scales = np.array([1.0, 2.0])
    traced = Traced.of(lambda row: dist.Normal(row["x"], scales), {"x": NUMBER, "unread": NUMBER})
    scales[:] = 9
    normal = traced({"x": jnp.float32(3)})
    assert type(normal) is dist.Normal
    np.testing.assert_array_equal([normal.mean, normal.variance], [[3, 3], [1, 4]])
