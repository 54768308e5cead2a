"""The priors of a NumPyro program's latent sites."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution
from numpyro.distributions.distribution import validation_enabled

from jbayes.model.sharing import Prior, Priors
from jbayes.model.translation.program import Program, Refusal, SampleSite, Values, explained
from jbayes.model.translation.survey import Trace
from jbayes.priors.dependent import Given
from jbayes.priors.improper import Flat


class StandIn(Flat):
    """A density of one on a site's support. The likelihood carries the site's own density."""

    def log_prob(self, value: ArrayLike) -> Array:
        return jnp.where(self.support(value), 0.0, -jnp.inf)  # type: ignore[misc]

    def log_mass(self) -> Array:
        return jnp.zeros(())


@jax.tree_util.register_static
class GivenStandIn(Given):
    """A stand-in on a support that moves with other parameters."""


def is_stand_in(prior: object) -> bool:
    return isinstance(prior, StandIn | GivenStandIn)


def read_priors(traces: Sequence[Trace]) -> tuple[Program, Priors]:
    """A prior that reads the data or their number, or has a mask or a scale, gets a stand-in."""
    first, stand_ins = traces[0], []
    parents: dict[str, tuple[str, ...]] = {}

    def reads(name: str, part: str) -> tuple[str, ...] | None:
        """The other parameters that a part of a site reads, or None if it reads anything else."""
        graphs = [trace.part(getattr(trace.sites[name], part)) for trace in traces]
        found = tuple(other for other, slot in first.parameters.items() if slot in graphs[0].inputs and other != name)
        return found if len(found) == len(graphs[0].inputs) and graphs[0] == graphs[-1] else None

    for name in first.shapes:
        found = None if name in first.weighted else reads(name, "distribution")
        if found is None:
            stand_ins.append(name)
            found = reads(name, "support")
        if found is None:
            raise Refusal(
                f"The bounds of the prior of {name!r} depend on the data. Sample it between fixed bounds and rescale "
                "it in the model, or use a prior by section."
            )
        parents[name] = found

    program = replace(first.program, stand_ins=tuple(stand_ins))
    roots = [name for name in parents if not parents[name]]
    with explained(first.length):
        sites = _sites_until(program, roots[-1], {})

    def prior(name: str) -> Prior:
        if not parents[name]:
            return _prior(program, name, sites[name])
        kind = GivenStandIn if name in stand_ins else Given
        return kind(parents[name], partial(_given, program, name, parents[name]))

    return program, {name: prior(name) for name in parents}


def _sites_until(program: Program, name: str, p: Values) -> dict[str, SampleSite]:
    """The trace has shown that no prior which is kept reads the blank rows. Other sites may be invalid on them."""
    with validation_enabled(False):
        return program.sites(p, program.blank_rows(), until=name)


def _given(program: Program, name: str, parents: tuple[str, ...], *values: Array) -> Distribution:
    sites = _sites_until(program, name, dict(zip(parents, values, strict=True)))
    return _prior(program, name, sites[name])


def _prior(program: Program, name: str, site: SampleSite) -> Distribution:
    if name in program.stand_ins:
        return StandIn(site.distribution.support, (program.shapes or {})[name])
    return site.distribution
