"""Run NumPyro's NUTS kernel in stages, until the draws are good enough."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int
from numpyro.infer.hmc import HMCState, hmc

from jbayes._jax import host
from jbayes._jax.backend import on_cpu


class Chain(NamedTuple):
    state: HMCState
    draws: Float[Array, "draws dimension"]
    evaluations: Int[Array, ""]
    divergences: Int[Array, ""]


class _ChainProgress(NamedTuple):
    chains: Chain
    reached: Int[Array, ""]  # the draws that every chain has
    goal: Int[Array, ""]


class ChainSettings(NamedTuple):
    warmup: int
    length: int  # the most draws that a chain can hold
    forward_mode: bool
    target_accept: float
    evaluations_at_once: int


def run(
    log_density: Callable[[Array], Array],
    starts: Float[Array, "chains dimension"],
    key: Array,
    settings: ChainSettings,
    first: int,
    budget: Array,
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

    def stage(progress: _ChainProgress) -> _ChainProgress:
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
        is_out_of_budget = count < goal
        next_goal = jnp.minimum(wanted(chains, count), settings.length)
        return _ChainProgress(chains, count, jnp.where(is_out_of_budget, count, next_goal))

    chains = host.kernel(lambda: jax.vmap(start)(starts, jax.random.split(key, len(starts))), serial=True)
    progress = _ChainProgress(chains, jnp.asarray(0), jnp.asarray(first))
    progress = lax.while_loop(lambda progress: progress.reached < progress.goal, stage, progress)
    return progress.chains, progress.reached
