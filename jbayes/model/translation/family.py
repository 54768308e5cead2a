"""What a fit must know of a translated model, and the check of it against NumPyro on real rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions.distribution import validation_enabled
from numpyro.infer.util import log_density

from jbayes._jax import host
from jbayes.model.family import OwnModel
from jbayes.model.section import Section
from jbayes.model.translation.likelihoods import FEW
from jbayes.model.translation.priors import Priors
from jbayes.model.translation.program import Program, explained
from jbayes.priors.dependent import resolve

if TYPE_CHECKING:
    from jbayes.model.beliefs import Model

_PHASES = np.array([0.0, 2.0])  # each picks a value of the parameters


@dataclass(frozen=True)
class FromNumPyro(OwnModel):
    reads_all_rows: bool
    may_be_empty: tuple[str, ...]
    # Compiled programs are shared by equal families and equal traces, whichever function those came from.
    program: Program = field(compare=False, repr=False)
    own_priors: Priors = field(compare=False, repr=False)  # the model's may since have been replaced by `with_prior`

    @property
    def is_unpadded(self) -> bool:
        return self.reads_all_rows

    @property
    def workable_length(self) -> int:
        return next(iter(self.program.columns.values())).shape[0]

    @property
    def optional(self) -> tuple[str, ...]:
        return self.may_be_empty

    def verify(self, model: "Model", rows: Mapping[str, np.ndarray]) -> None:
        count = len(next(iter(rows.values())))
        if not count:
            return
        both = partial(self._log_densities, model, rows)
        try:
            try:
                ours, theirs = host.each(both, _PHASES)
            except host.Unsupported:
                ours, theirs = jax.jit(jax.vmap(both))(_PHASES)
        except _TooShort:
            return
        # Ours is minus infinity where a value or an argument is invalid, which NumPyro does not check in a trace.
        wrong = np.isfinite(ours) & ~np.isclose(ours, theirs, rtol=1e-6, atol=1e-6)
        if wrong.any():
            place = np.argmax(wrong)
            raise ValueError(
                f"On a section of {count} rows, the translated model's log density is {ours[place]:.8g} where "
                f"NumPyro's is {theirs[place]:.8g}. The NumPyro model may branch on the number of rows, or read "
                "something that has changed since from_numpyro. Translate it again, or write a log_joint_likelihood."
            )

    def _log_densities(self, model: "Model", rows: Mapping[str, np.ndarray], phase: Array) -> tuple[Array, Array]:
        program, data = self.program, {name: jnp.asarray(column) for name, column in rows.items()}
        count = len(next(iter(rows.values())))
        sites = program.sites({}, program.blank_rows(), phase=phase)
        p = {name: sites[name].value for name in self.own_priors}
        try:
            with explained(count), handlers.block(), validation_enabled(False):
                theirs = log_density(program.function, (), data, p)[0]
        except ValueError as error:
            if count < FEW:
                raise _TooShort from error
            raise
        ours = model.log_likelihood(p, Section.masked(data, jnp.ones(count, bool)), looped=False)
        for name, prior in self.own_priors.items():
            ours += jnp.sum(resolve(prior, p).log_prob(p[name]))
        return ours, jnp.asarray(theirs)


class _TooShort(Exception):
    """NumPyro cannot run the program on so few rows, as where a lag leaves a plate empty."""
