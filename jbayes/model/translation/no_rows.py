"""What is left of a NumPyro program's likelihood in a section with no rows.

Few programs run on no rows, since a plate cannot be empty. Their observations are then simply absent, but a factor may
remain, and a prior that reads the rows has no meaning.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jbayes._jax.dependence import Dependence
from jbayes.model.translation.program import Program, Values, explained
from jbayes.model.translation.survey import Trace


@dataclass(frozen=True)
class NoRows:
    """The sites that count, by how their densities are found."""

    steady: tuple[str, ...]  # these read neither the rows nor their number, so any rows will do
    emptied: tuple[str, ...]  # these have whatever density the program gives them on empty columns
    undefined: tuple[str, ...]

    @classmethod
    def of(cls, program: Program, traces: Sequence[Trace], proof: Sequence[Dependence] | None) -> "NoRows":
        first, last = traces[0], traces[-1]
        steady, emptied, undefined = list[str](), list[str](), list[str]()
        for place, (name, site) in enumerate(first.likelihood_sites(program.stand_ins).items()):
            twin = last.sites.get(name, site)
            graph = first.part([site.log_prob, *site.checks])
            reads_rows = not set(graph.inputs).isdisjoint(first.columns.values())
            if not reads_rows and name in last.sites and graph == last.part([twin.log_prob, *twin.checks]):
                is_maybe_one_a_row = name in first.observed and first.names != last.names
                (emptied if is_maybe_one_a_row else steady).append(name)
            elif name in program.stand_ins:
                undefined.append(name)
            elif name in first.factors and name in last.sites:
                is_total = proof is not None and proof[place].is_total
                if not is_total and not _vanishes(name, first, last):
                    emptied.append(name)
        return cls(tuple(steady), tuple(emptied), tuple(undefined))

    def terms(self, program: Program, p: Values) -> Array:
        totals = dict.fromkeys(self.undefined, jnp.asarray(-jnp.inf))
        if self.steady:
            sites = program.likelihood_sites(p, program.blank_rows())
            totals |= {name: sites[name].total() for name in self.steady}
        if self.emptied:
            try:
                with explained(0):
                    sites = program.likelihood_sites(p, program.blank_rows(0))
                    totals |= {name: sites[name].total() for name in self.emptied if name in sites}
            except ValueError:
                totals |= dict.fromkeys(self.emptied, jnp.asarray(-jnp.inf))
        return program.terms(totals.items())


def _vanishes(name: str, first: Trace, last: Trace) -> bool:
    """Whether a site's density has an axis that shrinks to nothing with the rows."""
    shapes = (trace.graph.types[trace.sites[name].log_prob].shape for trace in (first, last))
    return any(few < many and few * last.length <= many * first.length for few, many in zip(*shapes, strict=False))
