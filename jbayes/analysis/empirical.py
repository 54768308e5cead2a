"""Learn a prior's numbers from the network. They are parameters that all sections share, under vague priors."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike
from jaxtyping import Int

from jbayes._jax import settings
from jbayes.batch import Fit, fit
from jbayes.batch.fitting import read
from jbayes.batch.pooling import solving
from jbayes.batch.pooling.modes import Approached, approach
from jbayes.batch.workload import FitSettings, Workload
from jbayes.engines.quadrature import MAX_DIMENSION
from jbayes.model.beliefs import Model, PriorBySection
from jbayes.model.family import StatedPrior
from jbayes.model.section import Row
from jbayes.model.space import as_vector, assemble, labels
from jbayes.model.status import DEFAULT_TOL, FitWarning
from jbayes.numerics.newton import Laplace
from jbayes.numerics.trees import take
from jbayes.priors.hyperparameters import Hyperparameters, hyperparameters_of
from jbayes.priors.packing import pack
from jbayes.tables import frames, keys
from jbayes.tables.frames import NativeTable, Table

_PRECISION = 0.3  # sds, of the learned numbers
# With the logarithm of every positive number known to this sd, taking them all as known narrows a section's intervals
# by about a percent.
_AS_GOOD_AS_KNOWN = 0.15
_STEPS, _FAMILY = "steps from the learned numbers", "family's place"
_LEAST_SHARE_USED = 0.95  # of the sections, below which a warning says how many have no posterior


@dataclass(frozen=True)
class LearnedPrior:
    """A prior whose numbers were learned from a table, as `empirical_bayes` gives it.

    Attributes:
        prior: the whole table's prior, at the most probable numbers.
        by_family: each family's prior, by its name. It is empty without `family=`.
        model: the model under the learned prior, which `fit` here uses and `load` takes. Where the numbers are unsure,
            it carries that doubt.
        log_evidence: the log evidence of the sections that were used, at the learned numbers.
    """

    prior: StatedPrior
    by_family: dict[Hashable, StatedPrior]
    model: Model
    log_evidence: float
    _by: list[str]
    _family: str | None
    _columns: dict[str, np.ndarray]  # a value for each family, and last the network's

    def sections(self, table: NativeTable) -> NativeTable | None:
        """Give each section the numbers of its family's prior. A new family gets those of `prior`.

        Args:
            table: a table with the `by` and `family` columns.

        Returns:
            The table that `jbayes.fit` takes as `sections=` with `model`, or None where there are no families.

        Example:
            >>> counts = jb.models.poisson("failed", exposure="years", prior={"rate": dist.Gamma(2, 20)})
            >>> makes = pumps.assign(make="X")
            >>> learned = jb.empirical_bayes(counts, makes, by="fleet", family="make")
            >>> learned.sections(makes)["fleet"].tolist()
            ['A', 'B']
        """
        if self._family is None:
            return None
        sections, names, member = _families(Table(table, "the table"), self._by, self._family)
        places = {name: place for place, name in enumerate(self.by_family)}
        own = np.array([places.get(name, -1) for name in names], int)[member]
        columns = {name: values[own] for name, values in self._columns.items()}
        return frames.build(
            sections, 1, columns | ({_FAMILY: own % (len(places) + 1)} if self.model.form.shared else {})
        )

    def fit(self, table: NativeTable, **options: Any) -> Fit:
        """Fit every section of a table under its family's learned prior.

        Args:
            table: the observations, which need not be those that the prior was learned from.
            options: further arguments of `jbayes.fit`, but for `by` and `sections`.

        Returns:
            A `Fit`.

        Example:
            >>> rng = np.random.default_rng(0)
            >>> cracks = pd.DataFrame({"section": range(200), "count": rng.poisson(rng.gamma(4, 2, 200))})
            >>> start = jb.models.poisson("count", prior={"rate": dist.Gamma(1, 1)})
            >>> learned = jb.empirical_bayes(start, cracks, by="section")
            >>> learned.fit(cracks.head(3))
            <Fit of rate in 3 sections: 3 ok>
        """
        return fit(
            self.model, table, self._by, sections=self.sections(table), **{"weight": self.model.weight, **options}
        )

    def __repr__(self) -> str:
        names = [
            "network" if k == len(self.by_family) else repr(name) for k, name in enumerate([*self.by_family, None])
        ]
        lines = (
            f"{name}: " + ", ".join(f"{label}={x[k]:.4g}" for label, x in self._columns.items())
            for k, name in enumerate(names)
        )
        return "\n".join(lines)


def empirical_bayes(
    model: Model,
    table: NativeTable,
    by: str | Sequence[str],
    *,
    weight: str | None = None,
    family: str | None = None,
    learn: Sequence[str] | None = None,
    shrinkage: float = 5,
    sample: int = 10_000,
    seed: int = 0,
) -> LearnedPrior:
    """Learn the numbers of the model's prior from the sections' evidences.

    The stated prior gives only the form and a start. Where the numbers are unsure, the model that is learned carries
    that into every result.

    Args:
        model: a model with one proper prior for all sections, and no shared parameters.
        table: the observations, a row each, as in `fit`.
        by: the column or columns that name a section.
        weight: a column that counts like rows, as in `fit`. The result's own `fit` then takes it too.
        family: a column that is the same in all of a section's rows. Each family gets a prior of its own.
        learn: the parameters whose priors are learned; by default all.
        shrinkage: a family's prior is drawn toward the whole table's as if by this many more sections.
        sample: the most sections of a family that are used, drawn at random.
        seed: the random seed for that sample.

    Returns:
        A `LearnedPrior`.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> cracks = pd.DataFrame({"section": range(200), "count": rng.poisson(rng.gamma(4, 2, 200))})
        >>> start = jb.models.poisson("count", prior={"rate": dist.Gamma(1, 1)})
        >>> learned = jb.empirical_bayes(start, cracks, by="section")
        >>> round(float(learned.prior["rate"].mean))  # the true mean is 8
        8
    """
    if getattr(getattr(model, "form", None), "by_section", None) or getattr(model, "shared", None):
        raise ValueError(
            "empirical_bayes starts from one prior for all sections, with no shared=. Give it that, and family=."
        )
    if not (shrinkage > 0 and sample >= 1):
        raise ValueError(f"shrinkage and sample must be positive, not {shrinkage} and {sample}.")
    by = frames.as_names(by)
    workload = read(model, table, by, None, FitSettings("auto", DEFAULT_TOL, seed, progress=False), weight)
    model, dataset = model.weighted_by(weight), workload.dataset
    if workload.layout.dimension > MAX_DIMENSION and not dataset.layout.has_closed_form:
        raise ValueError(f"The evidence takes quadrature, and so at most {MAX_DIMENSION} dimensions. Use linear=.")
    stated = _StatedPrior(_hyperparameters(model, learn), *jax.tree.flatten(model))
    names, member = _families(Table(table, "the table"), by, family)[1:] if family else ([], np.zeros(0, int))
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.rows.counts))

    def under(learning: Model, sections: np.ndarray) -> Workload:
        return Workload.of(learning, dataset.take(np.sort(sections[:sample])), workload.settings)

    if not len(shuffled):
        raise ValueError("There are no rows to learn from.")
    vague = under(stated.learning(model), shuffled)
    approached = _approach(vague)
    overall, log_evidence = take(approached.modes, 0), approached.evidence.total_at_anchor
    found = [overall]
    if family:
        # A family lies about the network as so many of its sections would, and the network's own place is unsure too.
        spread = overall.cholesky * np.sqrt(len(vague) / shrinkage + 1)
        drawn = stated.stepping(model, partial(stated.from_steps, overall.position, spread))
        found, log_evidence = [], 0.0
        for place in range(len(names)):
            members = shuffled[member[shuffled] == place]
            if not len(members):
                found.append(overall._replace(cholesky=spread))
                continue
            modes, evidence, _ = _approach(under(drawn, members))
            steps = take(modes, 0)
            found.append(
                steps._replace(position=overall.position + spread @ steps.position, cholesky=spread @ steps.cholesky)
            )
            log_evidence += evidence.total_at_anchor
        found.append(overall)

    with settings.for_tables():
        stacked = [np.asarray(x) for x in jax.jit(jax.vmap(stated.leaves_at))(np.array([x.position for x in found]))]
        *priors, prior = (stated.prior([x[k] for x in stacked]) for k in range(len(found)))
    learned_leaves = [x.reshape(len(x), -1) for x, n in zip(stacked, stated.free.numbers, strict=True) if n.range]
    columns = dict(zip(labels(stated.shapes), np.concatenate(learned_leaves, axis=1).T, strict=True))
    choleskys = np.array([x.cholesky for x in found])
    doubt = np.linalg.norm(choleskys, axis=2).max(initial=0, where=stated.free.is_logarithm)
    # Where precise sections agree and vague ones do not, a narrow prior and a wide one are both modes.
    is_alone = len(approached.modes.log_mass) == 1
    if doubt < _AS_GOOD_AS_KNOWN and (is_alone or family):
        learned = model.with_prior(stated.from_columns if family else prior, family=model.family)
    elif family:
        learned = stated.stepping(model, partial(stated.from_columns_and_steps, choleskys))
        known = solving.prior_alone(under(drawn, shuffled[:1]))
        learned = learned.knowing(replace(known, is_near_normal=True, is_final=True))
    else:
        unsure = under(stated.learning(model, overall), shuffled) if is_alone else vague
        learned = solving.pooled(unsure, approached=approached).model
        learned = learned.knowing(learned.known and replace(learned.known, is_final=True))
    return LearnedPrior(prior, dict(zip(names, priors, strict=True)), learned, log_evidence, by, family, columns)


def _approach(workload: Workload) -> Approached:
    """The modes of the shared parameters, with a warning if many sections were left out."""
    outer = solving.outer_of(workload)
    approached = approach(outer, workload, outer.centre(), _PRECISION)
    if (used := len(approached.evidence)) < _LEAST_SHARE_USED * len(workload):
        left_out = f"{len(workload) - used:,} of {len(workload):,}"
        warnings.warn(
            f"empirical_bayes left out {left_out} sections, which have no posterior.", FitWarning, stacklevel=3
        )
    return approached


def _hyperparameters(model: Model, learn: Sequence[str] | None) -> Hyperparameters:
    stated, learn = model.prior, None if learn is None else frames.as_names(learn)
    if not isinstance(stated, dict):
        if learn is not None:
            raise ValueError("A NormalInverseGamma prior is learned whole, so leave out learn=.")
        return Hyperparameters(tuple(hyperparameters_of(stated, "", True)))
    each = {
        name: hyperparameters_of(pack(prior), f"{name}.", learn is None or name in learn)
        for name, prior in stated.items()
    }
    able = [name for name, numbers in each.items() if any(number.range for number in numbers)]
    if not able or set(learn or ()) - set(able):
        unable = [name for name in learn or stated if name not in able]
        raise ValueError(f"Cannot learn {unable}: each must be a parameter with a prior such as Normal or Gamma.")
    return Hyperparameters(tuple(number for numbers in each.values() for number in numbers))


def _families(
    table: Table, by: list[str], family: str
) -> tuple[frames.Frame, list[Hashable], Int[np.ndarray, " sections"]]:
    """The sections' keys, the families' names, and each section's place among those."""
    pairs = Table(keys.group(table, list(dict.fromkeys([*by, family]))).keys, table.name)
    sections, groups = keys.group(pairs, by), keys.group(pairs, [family])
    if np.any(sections.counts > 1):
        raise ValueError(
            f"Column {family!r} has several values for {keys.describe(sections.keys, int(sections.counts.argmax()))}."
        )
    return sections.keys, groups.keys.get_column(family).to_list(), groups.of_rows()


@dataclass(frozen=True)
class _StatedPrior:
    """The stated prior, and priors by section that have its form and other numbers."""

    free: Hyperparameters
    leaves: list[ArrayLike]
    structure: PyTreeDef

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {number.label: number.shape for number in self.free.learned}

    def prior(self, leaves: Sequence[ArrayLike]) -> StatedPrior:
        return jax.tree.unflatten(self.structure, leaves).prior

    def leaves_at(self, position: Array) -> Sequence[ArrayLike]:
        return self.free.leaves(position, self.leaves)

    def learning(self, model: Model, near: Laplace | None = None) -> Model:
        """The model with the numbers as shared parameters under vague priors, to be sought `near` a mode."""
        with settings.for_tables():
            start = self.free.vector(self.leaves)
            if not np.isfinite(start).all():
                raise ValueError("The stated prior is the start, and must be proper.")
            return model.with_prior(
                self.from_coordinates, shared=self.free.vague_priors(start, near), family=model.family
            )

    def stepping(self, model: Model, prior: PriorBySection) -> Model:
        """The model under `prior`, whose shared parameters are standard normal steps from the learned numbers."""
        steps = dist.Normal(np.zeros(len(self.free.is_logarithm)), 1)
        return model.with_prior(prior, shared={_STEPS: steps}, family=model.family)

    def _in_columns(self, section: Row) -> list[ArrayLike]:
        stated = assemble([section[label] for label in labels(self.shapes)], self.shapes)
        return [stated[n.label] if n.range else x for n, x in zip(self.free.numbers, self.leaves, strict=True)]

    def from_coordinates(self, section: Row) -> StatedPrior:
        return self.prior(self.leaves_at(as_vector(section, [number.coordinates for number in self.free.learned])))

    def from_columns(self, section: Row) -> StatedPrior:
        return self.prior(self._in_columns(section))

    def from_steps(self, position: Array | np.ndarray, cholesky: Array | np.ndarray, section: Row) -> StatedPrior:
        return self.prior(self.leaves_at(position + jnp.sum(cholesky * section[_STEPS], axis=1)))

    def from_columns_and_steps(self, choleskys: np.ndarray, section: Row) -> StatedPrior:
        cholesky = jnp.asarray(choleskys)[section[_FAMILY].astype(int)]
        return self.from_steps(self.free.vector(self._in_columns(section)), cholesky, section)
