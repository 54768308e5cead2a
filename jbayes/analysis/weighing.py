"""Which of several models the data favour."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from jbayes._jax import settings
from jbayes.batch import Fit, checking
from jbayes.batch.solving import Solved
from jbayes.batch.weights import of_rows
from jbayes.batch.workload import Workload
from jbayes.model.status import Status
from jbayes.tables import frames, keys
from jbayes.tables.frames import NativeTable

_SCORES = {"evidence": "log_evidence", "loo": "log_predictive"}  # the column of each criterion


def weigh_models(
    fits: Mapping[str, Fit], prior: Sequence[float] | None = None, *, criterion: str = "evidence"
) -> NativeTable:
    """Find which of several models each section favours.

    Args:
        fits: two or more fits of the same rows, by the model's name.
        prior: a positive prior weight for each model; by default they are equal.
        criterion: "evidence" gives `log_evidence` and posterior probabilities. "loo" gives `log_predictive`, the sum of
            that in `Fit.check`, and uses it in the evidence's place. It also serves for improper priors and NUTS.

    Returns:
        A table with a row for each section and `model`: the score, and the `probability` that follows. A section's
        probabilities are NaN unless every model is "ok" and has a score.

    Example:
        >>> def fitted(prior):
        ...     return jb.fit(jb.models.poisson("failed", exposure="years", prior={"rate": prior}), pumps, by="fleet")
        >>> table = jb.weigh_models({"sound": fitted(dist.Gamma(2, 20)), "frail": fitted(dist.Gamma(20, 20))})
        >>> table.query("model == 'sound'")["probability"].round(2).tolist()
        [1.0, 1.0]
    """
    if criterion not in _SCORES:
        raise ValueError(f"criterion must be one of {list(_SCORES)}, not {criterion!r}.")
    weights = np.ones(len(fits)) if prior is None else np.asarray(prior, float)
    if len(fits) < 2 or weights.shape != (len(fits),) or not np.all(weights > 0):
        raise ValueError("Give a dict of two or more fits, and a positive prior weight for each or none.")
    solved: list[Solved] = [fit.solved for fit in fits.values()]
    first, expected, orders = solved[0].workload.dataset, _response_sums(solved[0].workload), []
    for name, other in zip(fits, solved, strict=True):
        dataset = other.workload.dataset
        same = dataset.keys.columns == first.keys.columns and len(dataset) == len(first)
        if not (same and np.all((own := keys.match(dataset.keys, first.keys, f"the fit {name!r}")) >= 0)):
            raise ValueError(f"The fit {name!r} has other sections than {next(iter(fits))!r}.")
        sums = _response_sums(other.workload)[own]
        shared = min(sums.shape[1], expected.shape[1])
        if not np.allclose(sums[:, :shared], expected[:, :shared], rtol=1e-9, atol=0, equal_nan=True):
            raise ValueError(
                f"The fit {name!r} is of other readings than {next(iter(fits))!r}, so their scores do not compare."
            )
        orders.append(own)
    frames.check_free(first.keys.columns, ["model", _SCORES[criterion], "probability"], "the table")
    columns = []
    for name, other, own in zip(fits, solved, orders, strict=True):
        score = _log_evidence(name, other) if criterion == "evidence" else _log_predictive(other)
        columns.append(np.where(other.report.status == Status.OK, score, np.nan)[own])
    scores = np.column_stack(columns)
    found = {
        "model": (list(map(str, fits)), np.tile(np.arange(len(fits)), len(first))),
        _SCORES[criterion]: scores.ravel(),
        "probability": softmax(scores + np.log(weights), axis=1).ravel(),
    }
    return frames.build(first.keys, len(fits), found)


def _log_evidence(name: str, solved: Solved) -> np.ndarray:
    report = solved.report
    if np.isnan(report.log_evidence[report.status == Status.OK]).all() and len(solved.workload):
        raise ValueError(
            f"The fit {name!r} has no evidence. That takes a proper prior, and a method other than NUTS. "
            'Use criterion="loo".'
        )
    return report.log_evidence


def _log_predictive(solved: Solved) -> np.ndarray:
    found = checking.check(solved)
    return np.bincount(found.section, found.units * found.log_predictive, len(solved.workload))


def _response_sums(workload: Workload) -> np.ndarray:
    """Each section's count of units, the sum of its response where the model names one, and those of other outcomes."""
    rows, model = workload.dataset.rows.compact(), workload.model
    owner = np.repeat(np.arange(len(workload)), rows.counts)
    with settings.for_tables():
        recorded = [rows.columns[model.response] if model.response else 1, *model.family.outcomes(rows.columns)]
    units = of_rows(rows, model.weight)
    sums = [np.bincount(owner, units * np.nan_to_num(np.asarray(x)), len(workload)) for x in [1, *recorded]]
    return np.column_stack(sums)
