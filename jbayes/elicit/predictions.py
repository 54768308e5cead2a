"""A regression's prior from experts' predictions of the response."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpyro.distributions as dist

from jbayes.elicit.parameters import Quantiles, from_quantiles, read_scatter, sigma_quantiles
from jbayes.elicit.result import Answer, Elicited, answers, pool
from jbayes.priors import NormalInverseGamma
from jbayes.tables import keys
from jbayes.tables.frames import Table


def from_predictions(
    table: Any,
    response: str,
    covariates: Sequence[str] | str,
    *,
    intercept: bool = True,
    worth: float | None = None,
    scatter: Quantiles | float | None = None,
    expert: str | None = None,
    how: str = "mixture",
) -> Elicited:
    """Zellner's g-prior for `models.linear`, centred on the least-squares fit to a table of predictions.

    Args:
        worth: how many real readings an expert's table is worth. By default, as many as there are coefficients.
        scatter: quantiles of the sd of real readings, or its median. By default the scatter of the predictions about
            their fit, which is too small if the expert had a formula in mind.
        expert: a column. Each expert gets a prior, and these are pooled with equal weights.
        how: as in `pool`.

    Misses are in units of the scatter.

    >>> from_predictions(opinions, "iri", ["age", "traffic"], worth=5, scatter=0.1, expert="engineer").prior
    """
    covariates, rows = (
        [covariates] if isinstance(covariates, str) else list(covariates),
        Table(table, "the predictions"),
    )
    names = [*covariates, response]
    numbers = np.column_stack([rows.numbers(name) for name in names])
    for row, column in np.argwhere(~np.isfinite(numbers))[:1]:
        raise ValueError(f"Column {names[column]!r} of the predictions has no finite number in row {row}.")
    x, y = np.column_stack([np.ones((len(rows), int(intercept))), numbers[:, :-1]]), numbers[:, -1]
    worth = x.shape[1] if worth is None else worth
    if not 0 < worth < np.inf or not len(rows):
        raise ValueError(f"There must be some predictions, and worth must be a positive number of readings: {worth}.")
    groups, priors, report = keys.group(rows, [expert] if expert else []), [], list[Answer]()
    order = np.arange(len(rows)) if groups.order is None else groups.order
    for position, (start, count) in enumerate(zip(groups.starts, groups.counts, strict=True)):
        own, who = order[start : start + count], keys.describe(groups.keys, position) if expert else "the table"
        size = np.maximum(np.linalg.norm(x[own], axis=0), 1e-300)
        scaled, _, rank, _ = np.linalg.lstsq(x[own] / size, y[own])
        if rank < x.shape[1]:
            raise ValueError(f"The predictions of {who} do not settle every coefficient: vary each of {covariates}.")
        fitted = x[own] @ (scaled / size)
        sum_squares, df = _scatter(scatter, y[own], fitted, count - rank, worth, who)
        priors.append(NormalInverseGamma(scaled / size, x[own].T @ x[own] * worth / count, sum_squares, df))
        misses = (fitted - y[own]) / np.sqrt(sum_squares / df)
        report += answers(who if expert else response, np.full(count, np.nan), y[own], fitted, misses)
    return Elicited(priors[0] if len(priors) == 1 else pool(priors, how=how), report)


def _scatter(stated: Any, y: np.ndarray, fitted: np.ndarray, spare: int, worth: float, who: str) -> tuple[float, float]:
    """The sum of squares and the degrees of freedom."""
    if stated is None:
        squares = np.sum((y - fitted) ** 2)
        if not spare or squares <= 1e-18 * np.sum(y**2):
            raise ValueError(f"The predictions of {who} fit exactly, so they say nothing of the noise. Give scatter=.")
        return squares / spare * worth, worth
    levels, sigmas = read_scatter(stated)
    if len(levels) == 1:
        return (sigmas[0] / sigma_quantiles(1, worth, levels)[0]) ** 2, worth
    variance = from_quantiles(dict(zip(levels, sigmas**2, strict=True)), dist.InverseGamma).prior
    return 2 * float(variance.rate), 2 * float(variance.concentration)
