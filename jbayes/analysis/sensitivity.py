"""How much of a posterior is the prior's, and whether the data dispute it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from jbayes._jax import settings
from jbayes.batch import Fit, weights
from jbayes.batch.failures import report_failures
from jbayes.batch.solving import solve_all
from jbayes.batch.workload import Workload
from jbayes.engines.contract import SDS_IN_90_PERCENT, Engine, Law
from jbayes.engines.quadrature import MAX_DIMENSION, Quadrature
from jbayes.model.beliefs import Model, PriorBySection
from jbayes.model.density import Density
from jbayes.model.family import StatedPrior
from jbayes.model.section import Row
from jbayes.model.space import Space, assemble, elements, labels
from jbayes.model.status import Status
from jbayes.numerics.trees import take
from jbayes.priors import Flat, InverseChi, Jeffreys
from jbayes.priors.dependent import parents, resolve
from jbayes.tables import frames
from jbayes.tables.frames import NativeTable

# The median between the ends of the 99% interval, which decide a conflict, and then those of the 90% interval.
_LEVELS = np.array([0.005, 0.5, 0.995, 0.05, 0.95])
_LEAST_WIDTH = 0.3  # of the prior's, so that a parameter of which the data say nothing raises no alarm

# The prior for "the data alone": None for the default, "jeffreys", "uniform", or any that a `Model` takes.
Reference: TypeAlias = str | StatedPrior | PriorBySection | None


def reference_fit(fit: Fit, prior: Reference = None) -> Fit:
    """Fit the same rows under a prior that lets the data speak alone, as a benchmark.

    Args:
        fit: the fit whose rows and likelihood are used.
        prior: "jeffreys", "uniform", or any prior. The default gives least squares for a regression, and is uniform for
            a one-parameter family. Otherwise it is uniform on each parameter or, for a positive one, on its logarithm.

    Returns:
        A `Fit`. A section with few rows often has an improper posterior, which its status says.

    Example:
        >>> counts = jb.models.poisson("failed", exposure="years", prior={"rate": dist.Gamma(2, 20)})
        >>> failures = jb.fit(counts, pumps, by="fleet")
        >>> jb.reference_fit(failures).summary()["mean"].round(3).tolist()
        [0.125, 0.061]
    """
    return Fit(report_failures(solve_all(under_reference(fit.solved.workload, prior, "quadrature"))))


def under_reference(workload: Workload, prior: Reference, quadrature: str | Engine | None = None) -> Workload:
    """The same rows under a reference prior. `quadrature` is the method where there is no closed form.

    By default that is one careful rung: more would spend most of their time on sections with barely a posterior.
    """
    model = workload.model
    if prior is None or isinstance(prior, str):
        with settings.for_tables():
            dtypes = workload.dataset.layout.attributes
            example = {
                name: np.nan_to_num(x[:1].sum()).astype(dtypes[name]) for name, x in workload.dataset.attributes.items()
            }
            prior = _reference(model, example, prior)
    workload = Workload.of(model.with_prior(prior), workload.dataset, workload.settings)
    layout = workload.layout
    method = "auto" if layout.has_closed_form or layout.dimension > MAX_DIMENSION else quadrature or Quadrature()
    return replace(workload, settings=replace(workload.settings, method=method))


def _reference(model: Model, attributes: Row, kind: str | None) -> StatedPrior:
    if kind not in (None, "jeffreys", "uniform"):
        raise ValueError(f'A reference prior is "jeffreys", "uniform" or a prior, not {kind!r}.')
    priors = model.priors(attributes)
    if kind is None and (own := model.family.reference(priors)) is not None:
        return own
    typical = Space(priors).typical if any(map(parents, priors.values())) else {}

    def vague(prior: Distribution) -> Distribution:
        if kind == "jeffreys":
            if prior.shape():
                raise ValueError("A Jeffreys prior is derived for scalar parameters only.")
            return Jeffreys(prior.support)
        if kind is None and isinstance(prior.support, type(constraints.positive)):
            return InverseChi(np.zeros(prior.shape()), 0.0)
        return Flat(prior.support, prior.shape())

    return {name: vague(resolve(prior, typical)) for name, prior in priors.items()}


def without_rows(workload: Workload) -> Workload:
    """A workload whose posteriors are the priors. It has one section, unless the prior is by section."""
    workload = workload if workload.dataset.attributes else workload.take(np.arange(min(len(workload), 1)))
    return workload.first_rows(np.zeros(len(workload), int))


def influence(
    fit: Fit, *, after: Sequence[int] | None = None, reference: Reference | Literal[False] = None
) -> NativeTable:
    """Measure how much of each posterior is the prior's, and whether the data dispute the prior.

    Args:
        fit: any fit.
        after: numbers of rows, such as `range(1, 11)`, to follow each section as its rows come in, in table order. With
            `weight=` they are numbers of units.
        reference: the prior for "the data alone", as in `reference_fit`. False leaves that fit out, and its columns.

    Returns:
        A table with a row for each section, number of rows `n` and `parameter`. `mean`, `sd`, `q50` and `status` are
        the posterior's. With the prefix `data_` they are of the data alone, and the first three with `prior_` of the
        prior. `prior_weight` is the prior's share of the posterior mean in a closed form, and elsewhere the squared
        ratio of the posterior's 90% interval to the prior's. `data_weight` is the rest. `conflict` is true where the
        median has moved further than the prior expected in 99 cases of 100.

    Example:
        >>> counts = jb.models.poisson("failed", exposure="years", prior={"rate": dist.Gamma(2, 20)})
        >>> failures = jb.fit(counts, pumps, by="fleet")
        >>> jb.influence(failures)[["fleet", "prior_weight", "conflict"]].round(3)
          fleet  prior_weight  conflict
        0     A         0.385     False
        1     B         0.377     False
    """
    posterior, workload = fit.solved, fit.solved.workload
    prior, source = solve_all(without_rows(workload)), np.arange(len(workload))
    if after is not None:
        steps = np.unique(np.asarray(after))
        if steps.dtype.kind not in "iu" or steps[0] < 0:
            raise ValueError(f"after must hold whole numbers of rows, such as range(1, 11), not {after!r}.")
        source, step = np.nonzero(steps <= weights.units(workload)[:, None])
        workload = weights.first_units(workload.take(source), steps[step])
        posterior = solve_all(workload)
    if not len(workload):
        raise ValueError("There is no section to report on.")
    own = np.minimum(source, len(prior.workload) - 1)
    alone = {} if reference is False else {"data_": solve_all(under_reference(workload, reference)).report}
    before, (found, width, weight) = take(prior.report, own), posterior.ask(_quantiles_and_weight, 1, _LEVELS)
    expected, prior_width, _ = take(prior.ask(_quantiles_and_weight, 1, _LEVELS), own)

    with np.errstate(all="ignore"):
        narrowing = np.where(np.isnan(prior_width), 0 * width, width / prior_width) ** 2
        weight = np.where(np.isnan(weight), np.minimum(narrowing, 1), weight)
        weight[before.status == Status.INVALID_DATA] = np.nan  # a prior that reads the rows has no width without them
        # Before the data, the move of the posterior's centre has the prior's variance less the posterior's.
        move = found[..., 1] - expected[..., 1]
        old, new = (np.where(move > 0, x[..., 2] - x[..., 1], x[..., 1] - x[..., 0]) for x in (expected, found))
        conflict = move**2 > np.maximum(old**2 - new**2, (_LEAST_WIDTH * old) ** 2)

    names = labels(workload.dataset.layout.shapes)
    columns: dict[str, frames.ResultColumn] = {"n": np.repeat(weights.units(workload), len(names))}
    columns["parameter"] = names, np.tile(np.arange(len(names)), len(workload))
    for prefix, report in {"prior_": before, **alone, "": posterior.report}.items():
        columns |= {f"{prefix}mean": report.mean.flatten(), f"{prefix}sd": report.sd.flatten()}
        columns[f"{prefix}q50"] = report.quantiles[..., 1].flatten()
    columns |= {"prior_weight": weight.ravel(), "data_weight": 1 - weight.ravel(), "conflict": conflict.ravel()}
    for prefix, report in {**alone, "": posterior.report}.items():
        columns[f"{prefix}status"] = [status.label for status in Status], np.repeat(report.status, len(names))
    frames.check_free(workload.dataset.keys.columns, list(columns), "the table")
    return frames.build(workload.dataset.keys, len(names), columns)


def _quantiles_and_weight(density: Density, law: Law, own: None, levels: Array) -> tuple[Array, Array, Array]:
    """Quantiles, the gap between the last two on the marginal scale, and the prior's weight in a closed form."""
    space, found, weight = density.space, law.quantiles(density, levels)[0], law.prior_weight(density)

    def scaled(values: Array) -> Array:
        p = {name: space.to_marginal_scale(name, x) for name, x in assemble(values, space.shapes).items()}
        return jnp.stack(elements(p, space.shapes))

    middle, width = scaled(found[:, 1]), jnp.abs(scaled(found[:, -1]) - scaled(found[:, -2]))
    for element, axis in enumerate(space.axes):
        if axis in space.components:  # what pulls is the component that the data favour, not the mixture's whole width
            centres, spreads = space.components[axis]
            nearness = jax.nn.softmax(-(((middle[element] - centres) / spreads) ** 2) / 2 - jnp.log(spreads))
            share = nearness @ jnp.minimum(width[element] / (SDS_IN_90_PERCENT * spreads), 1) ** 2
            weight = weight.at[element].set(jnp.where(jnp.isnan(weight[element]), share, weight[element]))
    return found, width, weight
