"""Run NumPyro's NUTS kernel in stages, until the draws are good enough."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.hmc import hmc

from jbayes._jax import host
from jbayes._jax.backend import on_cpu


class Chain(NamedTuple):
    state: Any
    draws: Array
    evaluations: Array
    divergences: Array


class ChainSettings(NamedTuple):
    warmup: int
    length: int  # the most draws that a chain can hold
    forward_mode: bool
    target_accept: float
    evaluations_at_once: int


def run(
    log_density: Callable[[Array], Array],
    starts: Array,
    key: Array,
    settings: ChainSettings,
    first: int,
    budget: Any,
    wanted: Callable[[Chain, Array], Array],
) -> tuple[Chain, Array]:
    """Draw `first` in each chain, and then go on to wanted(chains, count) while that is more.

    The coordinates should be whitened already: a diagonal mass matrix lets XLA compile a chain into a single loop.
    A chain stops after `budget` evaluations. Gives the chains and the count that all have reached.
    """
    start_kernel, kernel = hmc(lambda z: -log_density(z))
    warmup = settings.warmup

    def start(position: Array, key: Array) -> Chain:
        state = start_kernel(
            position,
            warmup,
            step_size=0.5,
            target_accept_prob=settings.target_accept,
            trajectory_length=None,
            forward_mode_differentiation=settings.forward_mode,
            rng_key=key,
        )
        return Chain(state, jnp.tile(position, (settings.length, 1)), jnp.asarray(0), jnp.asarray(0))

    def step(chain: Chain) -> Chain:
        state, index = kernel(chain.state), chain.state.i - warmup
        draws = lax.dynamic_update_index_in_dim(chain.draws, state.z, jnp.maximum(index, 0), 0)
        return Chain(
            state, draws, chain.evaluations + state.num_steps, chain.divergences + (state.diverging & (index >= 0))
        )

    def stage(progress: tuple[Chain, Array, Array]) -> tuple[Chain, Array, Array]:
        chains, _, goal = progress

        def unfinished(chain: Chain) -> Array:
            return (chain.state.i < warmup + goal) & (chain.evaluations < budget)

        def extend(chain: Chain) -> Chain:
            pause = chain.evaluations + settings.evaluations_at_once
            return lax.while_loop(lambda c: unfinished(c) & (c.evaluations < pause), step, chain)

        def extend_all(chains: Chain) -> Chain:
            # On a CPU, chains in lockstep would each wait for the deepest tree.
            return host.kernel(lambda: lax.map(extend, chains) if on_cpu() else jax.vmap(extend)(chains), serial=True)

        chains = lax.while_loop(lambda chains: unfinished(chains).any(), extend_all, chains)
        count = jnp.maximum(chains.state.i.min() - warmup, 1)
        return chains, count, jnp.where(count < goal, count, jnp.minimum(wanted(chains, count), settings.length))

    chains = host.kernel(lambda: jax.vmap(start)(starts, jax.random.split(key, len(starts))), serial=True)
    return lax.while_loop(
        lambda progress: progress[1] < progress[2], stage, (chains, jnp.asarray(0), jnp.asarray(first))
    )[:2]
