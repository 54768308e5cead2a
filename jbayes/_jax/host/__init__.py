"""Run a traced function of one section on many sections with NumPy, and compile only its kernels.

XLA takes some 15 ms to compile each fused loop, and a search with its summaries has hundreds, nearly all on a few
numbers a section. NumPy does those for thousands of sections at once, and starts at once. The few stretches that touch
every node are marked as kernels, and are compiled where the job is large enough to repay that.

`marks` is what a traced function writes, `interpreter` runs the trace, and `kernels` compiles the marked stretches.
`rules`, `indexing` and `control` are JAX's primitives in NumPy.
"""

from jbayes._jax.host.callbacks import call, registered
from jbayes._jax.host.interpreter import CompiledKernels, HostProgram, Stopped, Unsupported, each
from jbayes._jax.host.marks import by_distinct_values, is_tracing, kernel, longest, sweep, vmap

__all__ = [
    "CompiledKernels",
    "HostProgram",
    "Stopped",
    "Unsupported",
    "by_distinct_values",
    "call",
    "each",
    "is_tracing",
    "kernel",
    "longest",
    "registered",
    "sweep",
    "vmap",
]
