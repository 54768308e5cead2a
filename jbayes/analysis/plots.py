"""Pictures of a fit, most of one section. They need the `plot` extra, and each gives its matplotlib axes."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy.special import smirnovi

from jbayes.analysis import sensitivity, survival
from jbayes.batch import Fit, checking, deriving, queries, weights
from jbayes.batch.dataset import Ragged
from jbayes.batch.solving import Solved, solve_all
from jbayes.model.beliefs import CANNOT_PREDICT, Model
from jbayes.model.space import Parameters, labels
from jbayes.model.status import Status
from jbayes.posterior.result import check_parameter
from jbayes.tables import keys
from jbayes.tables.frames import NativeTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["calibration", "curve", "posterior", "reliability"]

_MOST_PITS = 2**24  # of more units than this, a sample is shown


def posterior(
    fit: Fit,
    parameter: str,
    section: NativeTable | Hashable = None,
    *,
    reference: sensitivity.Reference = None,
    axes: "Axes | None" = None,
) -> "Axes":
    """Plot the prior, the likelihood and the posterior of one parameter, each with unit area.

    A curve with no finite area is left out.

    Args:
        fit: any fit.
        parameter: its name, or that of one element, as `Fit.summary` gives it.
        section: the key of the section, as in `Fit.select`. A fit of one section needs none.
        reference: the prior under which the posterior stands for the likelihood, as in `reference_fit`.
        axes: the matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> counts = jb.models.poisson("failed", exposure="years", prior={"rate": dist.Gamma(2, 20)})
        >>> failures = jb.fit(counts, pumps, by="fleet")
        >>> jb.plots.posterior(failures, "rate", "A").get_legend_handles_labels()[1]
        ['Prior', 'Likelihood', 'Posterior']
    """
    fit, axes = _one_section(fit, section, axes)
    workload, shapes = fit.solved.workload, fit.solved.workload.dataset.layout.shapes
    names, owner = labels(shapes), parameter.partition("[")[0]
    check_parameter(parameter, dict.fromkeys(names, ()))
    element, within = names.index(parameter), labels({owner: shapes[owner]}).index(parameter)
    found: dict[str, Solved] = {
        "Prior": solve_all(sensitivity.without_rows(workload)),
        "Likelihood": solve_all(sensitivity.under_reference(workload, reference)),
        "Posterior": fit.solved,
    }
    found = {label: x for label, x in found.items() if x.report.status[0] <= Status.INACCURATE}
    # Each curve has its own points, so that a narrow one is smooth beside a wide one.
    spans = {
        label: x.ask(queries.Quantiles(), 1, np.array([0.001, 0.05, 0.95, 0.999])).values[0, element]
        for label, x in found.items()
    }
    for (label, (low, *middle, high)), style in zip(spans.items(), ["--", ":", "-"][-len(found) :], strict=True):
        x = np.linspace(max(low, middle[0] - np.ptp(middle)), min(high, middle[1] + np.ptp(middle)), 201)
        axes.plot(x, found[label].ask(queries.MarginalPdf(owner), len(x), x)[0, :, within], style, label=label)
    axes.set_ylim(bottom=0)
    return _finish(axes, parameter, "Density")


def curve(
    fit: Fit,
    x: str,
    section: NativeTable | Hashable = None,
    *,
    at: ArrayLike | None = None,
    others: Mapping[str, float] | None = None,
    level: float = 0.9,
    axes: "Axes | None" = None,
) -> "Axes":
    """Plot a section's readings, with the fitted mean, its credible band, and the band of a new reading.

    Args:
        fit: the fit of a model with `likelihood=`.
        x: the column along the horizontal axis.
        section: the key of the section, as in `Fit.select`. A fit of one section needs none.
        at: the values of `x`; by default from its least to half its range past its greatest.
        others: values for the other columns that the model reads; by default their means in the section.
        level: the probability within each band.
        axes: the matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> jb.plots.curve(fit, "age", "A").get_ylabel()
        'iri'
    """
    fit, axes = _one_section(fit, section, axes)
    dataset, response = fit.solved.workload.dataset.compact(), str(fit.model.response)
    if (predictors := dataset.layout.predictors) is None:
        raise ValueError(CANNOT_PREDICT)
    if x not in predictors:
        raise ValueError(f"The model does not read {x!r}; it reads {list(predictors)}.")
    seen, levels = dataset.rows.columns, np.array([(1 - level) / 2, 0.5, (1 + level) / 2])
    if at is None and not len(seen[x]):
        raise ValueError("The section has no rows, so give at=.")
    at = (
        np.linspace(seen[x].min(), seen[x].max() + (np.ptp(seen[x]) or 2) / 2, 48)
        if at is None
        else np.asarray(at, float)
    )
    units, others = weights.of_rows(dataset.rows, fit.model.weight), others or {}
    fixed = {
        name: others[name] if name in others else np.mean(units @ seen[name]) / units.sum()
        for name in predictors
        if name != x
    }
    rows = {x: at, **{name: np.full(len(at), value, float) for name, value in fixed.items()}}
    new = deriving.predict(fit.solved, Ragged(rows, np.zeros(1, int), np.array([len(at)])), np.zeros(1, int), levels)
    typed: dict[str, np.ndarray] = {name: column.astype(dataset.layout.columns[name]) for name, column in rows.items()}
    mean = deriving.derive(fit.solved, queries.Derive(_mean_response), levels, (fit.model, typed))[0][""][0]
    axes.fill_between(at, new[:, 2], new[:, 4], color="C0", alpha=0.15, lw=0, label=f"{level:.0%} of new readings")
    _band(axes, at, mean[:, 2:], level)
    axes.plot(seen[x], seen[response], "ko", markersize=4, label="Readings")
    return _finish(axes, x, response)


def reliability(
    fit: Fit,
    times: ArrayLike,
    section: NativeTable | Hashable = None,
    *,
    at: Mapping[str, float] | None = None,
    level: float = 0.9,
    axes: "Axes | None" = None,
) -> "Axes":
    """Plot a new unit's chance of lasting to each time, with its credible band.

    Args:
        fit: the fit of a lifetime model.
        times: the ages along the horizontal axis.
        section: the key of the section, as in `Fit.select`. A fit of one section needs none.
        at: the unit's covariates, as in `survival.reliability`.
        level: the probability within the band.
        axes: the matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> jb.plots.reliability(lives, np.linspace(0, 20, 21), "A").get_ylabel()
        'Reliability'
    """
    fit, axes = _one_section(fit, section, axes)
    table = nw.from_native(survival.reliability(fit, times, [(1 - level) / 2, 0.5, (1 + level) / 2], at=at))
    _band(axes, table["time"].to_numpy(), table.select(table.columns[-3:]).to_numpy(), level)
    axes.set_ylim(0, 1.02)
    return _finish(axes, str(fit.model.response), "Reliability")


def calibration(
    fit: Fit, section: NativeTable | Hashable = None, *, level: float = 0.95, seed: int = 0, axes: "Axes | None" = None
) -> "Axes":
    """Plot the share of the readings' leave-one-out PITs under each value, less that value.

    A PIT is a reading's place in its predictive CDF, as in `Fit.check`. For a right model the curve is flat. A fall and
    then a rise means that the predictions are too wide, and the reverse that they are too narrow.

    Args:
        fit: the fit of a model whose `likelihood=` has a CDF.
        section: some sections, as in `Fit.select`. By default the readings of all sections are pooled.
        level: the chance that the whole curve stays within the band, were the PITs independent and uniform.
        seed: the random seed for a discrete or censored reading, whose PIT is drawn evenly from the span that it
            covers.
        axes: the matplotlib axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> jb.plots.calibration(fit).get_xlabel()
        'Leave-one-out PIT'
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    found = checking.check((fit if section is None else fit.select(section)).solved)
    rng, share = np.random.default_rng(seed), min(1, _MOST_PITS / max(found.units.sum(), 1))
    copies = (share * found.units + rng.random(len(found.units))).astype(int)
    pit = np.repeat(found.below, copies) + rng.random(copies.sum()) * np.repeat(found.upto - found.below, copies)
    pit = np.sort(pit[~np.isnan(pit)])
    if not len(pit):
        raise ValueError(
            "No reading has a PIT. That takes a likelihood= with a CDF, and a posterior without the reading."
        )
    axes, at = _axes_or_new(axes), np.linspace(0, 1, 501)
    reach = smirnovi(len(pit), (1 - level) / 2)  # the Kolmogorov–Smirnov limit, on each side
    low, high = np.maximum(-reach, -at), np.minimum(reach, 1 - at)
    axes.fill_between(at, low, high, color="C0", alpha=0.15, lw=0, label=f"{level:.0%} band of a right model")
    axes.plot(at, np.searchsorted(pit, at, "right") / len(pit) - at, color="C0", label=f"{len(pit):,} readings")
    return _finish(axes, "Leave-one-out PIT", "Share of readings below, less the PIT")


def _mean_response(p: Parameters, model: Model, rows: dict[str, Array]) -> Array:
    return jax.vmap(lambda row: jnp.reshape(model.observation(p, row).mean, ()))(rows)


def _axes_or_new(axes: "Axes | None") -> "Axes":
    import matplotlib.pyplot as plt

    return axes or plt.subplots(layout="constrained")[1]


def _one_section(fit: Fit, section: NativeTable | Hashable, axes: "Axes | None") -> tuple[Fit, "Axes"]:
    fit = fit if section is None else fit.select(section)
    if len(fit) != 1:
        raise ValueError(f"A plot is of one section, and there are {len(fit):,}. Name one with section=.")
    sections, status = fit.solved.workload.dataset.keys, Status(fit.solved.report.status[0])
    if status > Status.INACCURATE:
        raise ValueError(f"There is no posterior for {keys.describe(sections, 0)}: {status.advice}.")
    axes = _axes_or_new(axes)
    if sections.columns:
        axes.set_title(keys.describe(sections, 0), parse_math=False)
    return fit, axes


def _band(axes: "Axes", x: np.ndarray, quantiles: np.ndarray, level: float) -> None:
    axes.fill_between(
        x, quantiles[:, 0], quantiles[:, 2], color="C0", alpha=0.35, lw=0, label=f"{level:.0%} credible band"
    )
    axes.plot(x, quantiles[:, 1], color="C0", label="Median")


def _finish(axes: "Axes", x: str, y: str) -> "Axes":
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.legend()
    return axes
