"""A regression's prior from experts' predictions of the response."""

from collections.abc import Sequence

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float

from jbayes.elicit.parameters import Quantiles, from_quantiles, read_scatter, sigma_quantiles
from jbayes.elicit.result import Answer, Elicited, answers, pool
from jbayes.priors import NormalInverseGamma
from jbayes.tables import keys
from jbayes.tables.frames import NativeTable, Table

_EXACT_FIT = 1e-18  # residuals whose squares are under this share of the predictions' own are only rounding


def from_predictions(
    table: NativeTable,
    response: str,
    covariates: Sequence[str] | str,
    *,
    intercept: bool = True,
    worth: float | None = None,
    scatter: Quantiles | float | None = None,
    expert: str | None = None,
    how: str = "mixture",
) -> Elicited:
    """Fit a prior for `models.linear` to a table of an expert's predictions.

    It is Zellner's g-prior, centred on the least-squares fit to the table.

    Args:
        table: A row for each case that was put to an expert.
        response: The column of predicted responses.
        covariates: The columns that describe the cases, in the order that the model has them.
        intercept: Whether the model has an intercept.
        worth: How many real readings an expert's table is worth. By default it is the number of coefficients.
        scatter: Quantiles of the sd of real readings, or its median. By default it is the scatter of the predictions
            about their fit, which is too small if the expert had a formula in mind.
        expert: A column that names the experts. Each gets a prior, and these are pooled with equal weights.
        how: The way that they are pooled, as in `pool`.

    Returns:
        The result, whose `prior` is a `NormalInverseGamma` or a mixture of them. Misses are in units of the scatter.

    Example:
        >>> opinions = pd.DataFrame({"age": [0, 10, 20], "iri": [1.0, 1.5, 2.0]})
        >>> jb.elicit.from_predictions(opinions, "iri", "age", worth=5, scatter=0.1).prior.mean.round(2).tolist()
        [1.0, 0.05]
    """
    covariates = [covariates] if isinstance(covariates, str) else list(covariates)
    rows = Table(table, "the predictions")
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
        norms = np.maximum(np.linalg.norm(x[own], axis=0), 1e-300)
        scaled, _, rank, _ = np.linalg.lstsq(x[own] / norms, y[own])
        if rank < x.shape[1]:
            raise ValueError(f"The predictions of {who} do not settle every coefficient: vary each of {covariates}.")
        fitted = x[own] @ (scaled / norms)
        sum_squares, df = _scatter(scatter, y[own], fitted, count - rank, worth, who)
        priors.append(NormalInverseGamma(scaled / norms, x[own].T @ x[own] * worth / count, sum_squares, df))
        misses = (fitted - y[own]) / np.sqrt(sum_squares / df)
        report += answers(who if expert else response, np.full(count, np.nan), y[own], fitted, misses)
    return Elicited(priors[0] if len(priors) == 1 else pool(priors, how=how), report)


def _scatter(
    stated: Quantiles | float | None,
    y: Float[np.ndarray, " rows"],
    fitted: Float[np.ndarray, " rows"],
    residual_df: int,
    worth: float,
    who: str,
) -> tuple[float, float]:
    """The prior's sum of squares and degrees of freedom, from the stated scatter or else from the residuals."""
    if stated is None:
        squares = np.sum((y - fitted) ** 2)
        if not residual_df or squares <= _EXACT_FIT * np.sum(y**2):
            raise ValueError(f"The predictions of {who} fit exactly, so they say nothing of the noise. Give scatter=.")
        return squares / residual_df * worth, worth
    levels, sigmas = read_scatter(stated)
    if len(levels) == 1:
        return (sigmas[0] / sigma_quantiles(1, worth, levels)[0]) ** 2, worth
    variance = from_quantiles(dict(zip(levels, sigmas**2, strict=True)), dist.InverseGamma).prior
    return 2 * float(variance.rate), 2 * float(variance.concentration)
