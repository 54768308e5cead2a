"""A prior for the network and for each of its families, and the model that reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._jax import settings
from jbayes.analysis.empirical.evidence import maximise
from jbayes.batch import Fit, fit
from jbayes.batch.fitting import read
from jbayes.batch.workload import Settings
from jbayes.engines.quadrature import MAX_DIMENSION
from jbayes.model.beliefs import Model
from jbayes.model.section import Row
from jbayes.model.space import labels
from jbayes.model.status import DEFAULT_TOL
from jbayes.priors.hyperparameters import Hyperparameters, numbers_of
from jbayes.priors.packing import pack
from jbayes.tables import frames, keys
from jbayes.tables.frames import Table

_ANCHOR = 1 / 3**2  # the stated prior keeps a log spread finite where the data would send it to infinity


@dataclass(frozen=True)
class LearnedPrior:
    """`prior` is the whole network's, and `by_family` has each family's. `model` is ready to fit."""

    prior: Any
    by_family: dict[Any, Any]
    model: Model
    log_evidence: float  # of the sections that were used
    _by: list[str]
    _family: str | None
    _columns: dict[str, np.ndarray]  # a value for each family, and last the network's

    def sections(self, table: Any) -> Any:
        """What `fit` takes as `sections=` with `model`: each section's prior numbers. A new family gets `prior`."""
        if self._family is None:
            return None
        sections, names, member = _families(Table(table, "the table"), self._by, self._family)
        places = {name: place for place, name in enumerate(self.by_family)}
        own = np.array([places.get(name, -1) for name in names], int)[member]
        return frames.build(sections, 1, {name: values[own] for name, values in self._columns.items()})

    def fit(self, table: Any, **options: Any) -> Fit:
        """Every section under its family's prior."""
        return fit(self.model, table, self._by, sections=self.sections(table), **options)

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
    table: Any,
    by: str | Sequence[str],
    *,
    family: str | None = None,
    learn: Sequence[str] | None = None,
    shrinkage: float = 5,
    sample: int = 10_000,
    seed: int = 0,
) -> LearnedPrior:
    """Learn the numbers of the model's prior by maximising the summed log evidence. The stated prior is the start.

    Args:
        family: a column, the same in all of a section's rows. Each family gets a prior of its own.
        learn: the parameters whose priors are learned; by default all.
        shrinkage: a family's prior is drawn toward the network's as if by this many more sections.
        sample: the most sections of a family that are used, drawn at random.

    >>> empirical_bayes(model, surveys, by="section", family="surface").fit(surveys).summary()
    """
    if getattr(getattr(model, "form", None), "by_section", None):
        raise ValueError("empirical_bayes starts from one prior for all sections. Give it that, and family=.")
    if not (shrinkage > 0 and sample >= 1):
        raise ValueError(f"shrinkage and sample must be positive, not {shrinkage} and {sample}.")
    by, workload = frames.as_names(by), read(model, table, by, None, Settings("auto", DEFAULT_TOL, seed, False))
    network = workload.network
    if workload.plan.dimension > MAX_DIMENSION and not network.plan.has_closed_form:
        raise ValueError(f"The evidence takes quadrature, and so at most {MAX_DIMENSION} dimensions. Use linear=.")
    free, (leaves, structure) = _hyperparameters(model, learn), jax.tree.flatten(model)
    names, member = _families(Table(table, "the table"), by, family)[1:] if family else ([], None)
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(network.rows.counts))

    with settings.for_tables():
        start = np.asarray(jax.jit(free.vector)(leaves))
    chosen, anchor = np.sort(shuffled[:sample]), np.diag(np.where(free.is_location, 0, _ANCHOR))
    vectors, log_evidence, information = maximise(
        workload.take(chosen), free, np.zeros(len(chosen), int), start, anchor, 1
    )
    if member is not None:
        ranked = shuffled[keys.stable_order(member[shuffled])]
        chosen = np.sort(ranked[np.arange(len(ranked)) - np.searchsorted(member[ranked], member[ranked]) < sample])
        pull = shrinkage * information[0] + anchor
        each, log_evidence, _ = maximise(workload.take(chosen), free, member[chosen], vectors[0], pull, len(names))
        vectors = np.concatenate([each, vectors])

    with settings.for_tables():
        stacked = [np.asarray(x) for x in jax.jit(jax.vmap(free.leaves, (0, None)))(vectors, leaves)]
        *priors, overall = (jax.tree.unflatten(structure, [x[k] for x in stacked]).prior for k in range(len(vectors)))
    values = np.concatenate([x.reshape(len(x), -1) for x, n in zip(stacked, free.numbers, strict=True) if n.range], 1)
    columns = dict(zip(labels({number.label: number.shape for number in free.learned}), values.T, strict=True))
    fixed = tuple(() if n.range else tuple(np.ravel(x).tolist()) for n, x in zip(free.numbers, leaves, strict=True))
    learned = model.with_prior(_FromColumns(structure, free, fixed) if family else overall, family=model.family)
    return LearnedPrior(overall, dict(zip(names, priors, strict=True)), learned, log_evidence, by, family, columns)


def _hyperparameters(model: Model, learn: Sequence[str] | None) -> Hyperparameters:
    stated, learn = model.prior, None if learn is None else frames.as_names(learn)
    if not isinstance(stated, dict):
        if learn is not None:
            raise ValueError("A NormalInverseGamma prior is learned whole, so leave out learn=.")
        return Hyperparameters(tuple(numbers_of(stated, "", True)))
    each = {name: numbers_of(pack(prior), f"{name}.", learn is None or name in learn) for name, prior in stated.items()}
    able = [name for name, numbers in each.items() if any(number.range for number in numbers)]
    if not able or set(learn or ()) - set(able):
        unable = [name for name in learn or stated if name not in able]
        raise ValueError(f"Cannot learn {unable}: each must be a parameter with a prior such as Normal or Gamma.")
    return Hyperparameters(tuple(number for numbers in each.values() for number in numbers))


def _families(table: Table, by: list[str], family: str) -> tuple[Any, list[Any], np.ndarray]:
    """The sections' keys, the families' names, and each section's place among those."""
    pairs = Table(keys.group(table, list(dict.fromkeys([*by, family]))).keys, table.name)
    sections, groups = keys.group(pairs, by), keys.group(pairs, [family])
    if np.any(sections.counts > 1):
        raise ValueError(
            f"Column {family!r} has several values for {keys.describe(sections.keys, int(sections.counts.argmax()))}."
        )
    return sections.keys, groups.keys.get_column(family).to_list(), groups.of_rows()


@dataclass(frozen=True)
class _FromColumns:
    """A prior by section. Equal ones share compiled programs."""

    structure: Any
    free: Hyperparameters
    fixed: tuple[tuple[float, ...], ...]

    def __call__(self, section: Row) -> Any:
        leaves = [
            jnp.array([section[label] for label in labels({n.label: n.shape})] if n.range else fixed).reshape(n.shape)
            for n, fixed in zip(self.free.numbers, self.fixed, strict=True)
        ]
        return jax.tree.unflatten(self.structure, leaves).prior
