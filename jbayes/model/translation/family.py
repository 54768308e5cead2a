"""What a fit must know of a translated model, and the check of it against NumPyro on real rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.infer.util import log_density
from numpyro.primitives import Messenger

from jbayes._jax import host
from jbayes.model.family import Origin, OwnModel, StatedPrior
from jbayes.model.section import Section
from jbayes.model.sharing import Priors
from jbayes.model.translation.likelihoods import FEW
from jbayes.model.translation.priors import is_stand_in
from jbayes.model.translation.program import Program, explained
from jbayes.priors.dependent import resolve
from jbayes.priors.truncated import with_exact_tails

if TYPE_CHECKING:
    from jbayes.model.beliefs import Model

_PHASES = np.array([0.0, 2.0])  # each picks a value of the parameters
_TOLERANCE = 1e-6  # relative and absolute, between the two log densities


@dataclass(frozen=True)
class FromNumPyro(OwnModel):
    reads_all_rows: bool
    may_be_empty: tuple[str, ...]
    carried: tuple[str, ...]  # the parameters whose priors are still stand-ins, with densities in the likelihood
    # Compiled programs are shared by equal families and equal traces, whichever function those came from.
    program: Program = field(compare=False, repr=False)
    own_priors: Priors = field(compare=False, repr=False)  # the model's may since have been replaced by `with_prior`

    @property
    def origin(self) -> Origin:
        return "from_numpyro", {"model": self.program.function}

    @property
    def is_unpadded(self) -> bool:
        return self.reads_all_rows

    @property
    def workable_length(self) -> int:
        return self.program.length

    @property
    def optional(self) -> tuple[str, ...]:
        return self.may_be_empty

    def under(self, stated: StatedPrior) -> "FromNumPyro":
        priors = stated if isinstance(stated, Mapping) else {}
        return replace(self, carried=tuple(name for name in self.program.stand_ins if is_stand_in(priors.get(name))))

    def priors(self, stated: StatedPrior) -> Priors:
        for name, prior in stated.items() if isinstance(stated, Mapping) else ():
            if is_stand_in(prior) and name not in self.carried:
                raise ValueError(
                    f"The prior of {name!r} is a stand-in for one that the NumPyro model works out itself. It can be "
                    f"kept only in a dict of priors, under its own name. Give {name!r} a distribution."
                )
        return super().priors(stated)

    def joint_total(self, terms: Array, mask: Array) -> Array:
        places = [1 + self.program.stand_ins.index(name) for name in self.carried]
        return sum((terms[place] for place in places), terms[0])

    def verify(self, model: "Model", rows: Mapping[str, np.ndarray]) -> None:
        count = len(next(iter(rows.values())))
        if not count:
            return
        rows = {name: column for name, column in rows.items() if name in self.program.columns}  # NumPyro has no weights
        both = partial(self._log_densities, model.with_prior(self.own_priors).weighted_by(None), rows)
        try:
            try:
                ours, theirs = host.each(both, _PHASES)
            except host.Unsupported:
                ours, theirs = jax.jit(jax.vmap(both))(_PHASES)
        except _CannotRun:
            return
        # Ours is minus infinity where an argument is invalid, which NumPyro does not check in a trace.
        wrong = np.isfinite(ours) & ~np.isclose(ours, theirs, rtol=_TOLERANCE, atol=_TOLERANCE)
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
            with explained(count), handlers.block():
                theirs = log_density(_ExactTails(program.function), (), data, p)[0]
        except ValueError as error:
            if count < FEW or self.is_unpadded:
                raise _CannotRun from error
            raise
        ours = model.log_likelihood(p, Section.masked(data, jnp.ones(count, bool)), looped=False)
        for name, prior in self.own_priors.items():
            ours += jnp.sum(resolve(prior, p).log_prob(p[name]))
        return ours, jnp.asarray(theirs)


class _ExactTails(Messenger):
    """NumPyro's rounding in a truncated distribution is no fault of the translation."""

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample":
            msg["fn"] = with_exact_tails(msg["fn"])


class _CannotRun(Exception):
    """NumPyro cannot run the program on this number of rows, as where a lag leaves a plate empty."""
