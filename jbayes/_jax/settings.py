"""The settings that jbayes works under, whatever its caller's are, and the options that it compiles with."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import jax
from jax._src.xla_bridge import backends_are_initialized

Options = dict[str, bool | int | str]

CPU_OPTIONS: Options = {
    "xla_cpu_prefer_vector_width": 512,  # where the CPU has such vectors, exp and log take half as long
    "xla_cpu_experimental_ynn_fusion_type": "",  # that library's short sums take five times as long as XLA's own
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the cores are already busy with other chunks
    "xla_cpu_multi_thread_eigen": False,
    "xla_backend_optimization_level": 1,  # compiles sooner, and runs no slower
}
# Tuning takes seconds, and its choice could vary between runs.
ACCELERATOR_OPTIONS: Options = {"xla_gpu_autotune_level": 0}

_forked_from_jax: list[bool] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forked_from_jax.append(backends_are_initialized()))


@contextmanager
def standard() -> Iterator[None]:
    """JAX's defaults for what our own code relies on: it broadcasts, mixes types, and carries NaN on purpose."""
    if any(_forked_from_jax):
        raise RuntimeError(
            "This process was forked from one that had used JAX, which would hang here. "
            'Start workers with multiprocessing.get_context("spawn").'
        )
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.default_prng_impl("threefry2x32"),
        jax.transfer_guard("allow"),
    ):
        yield


@contextmanager
def for_tables() -> Iterator[None]:
    """Those, in float64. A thread inherits none of them."""
    with standard(), jax.enable_x64(True):
        yield


@cache
def compiler_options(for_cpu: bool) -> Options:
    return accepted(CPU_OPTIONS if for_cpu else ACCELERATOR_OPTIONS)


def accepted(options: Options) -> Options:
    """Those that this XLA knows. It renames options between releases, and they only add speed."""
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {name: value for name, value in options.items() if len(options) > 1 and accepted({name: value})}
    return options
