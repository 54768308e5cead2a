"""Which of several models the data favour."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from jbayes._jax import settings
from jbayes.batch import Fit
from jbayes.batch.climbing import Climb
from jbayes.batch.workload import Workload
from jbayes.model.status import Status
from jbayes.tables import frames, keys


def weigh_models(fits: Mapping[str, Fit], prior: Sequence[float] | None = None) -> Any:
    """A row a section and model: `log_evidence` and the model's posterior `probability`, from fits of the same rows.

    `prior` has a weight for each model. A section's probabilities are NaN unless every model is "ok" with an evidence.
    """
    weights = np.ones(len(fits)) if prior is None else np.asarray(prior, float)
    if len(fits) < 2 or weights.shape != (len(fits),) or not np.all(weights > 0):
        raise ValueError("Give a dict of two or more fits, and a positive prior weight for each or none.")
    climbs: list[Climb] = [fit.climb for fit in fits.values()]
    first, expected, columns = climbs[0].workload.network, _response_sums(climbs[0].workload), []
    for name, other in zip(fits, climbs, strict=True):
        network, report = other.workload.network, other.report
        same = network.keys.columns == first.keys.columns and len(network) == len(first)
        if not (same and np.all((own := keys.match(network.keys, first.keys, f"the fit {name!r}")) >= 0)):
            raise ValueError(f"The fit {name!r} has other sections than {next(iter(fits))!r}.")
        sums = _response_sums(other.workload)[own]
        shared = min(sums.shape[1], expected.shape[1])
        if not np.allclose(sums[:, :shared], expected[:, :shared], 1e-9, 0, True):
            raise ValueError(
                f"The fit {name!r} is of other readings than {next(iter(fits))!r}, so evidences do not compare."
            )
        if np.isnan(report.log_evidence[report.status == Status.OK]).all() and len(network):
            raise ValueError(
                f"The fit {name!r} has no evidence. That takes a proper prior, and a method other than NUTS."
            )
        columns.append(np.where(report.status == Status.OK, report.log_evidence, np.nan)[own])
    log_evidence = np.column_stack(columns)
    frames.check_free(first.keys.columns, ["model", "probability"], "the table")
    found = {
        "model": (list(map(str, fits)), np.tile(np.arange(len(fits)), len(first))),
        "log_evidence": log_evidence.ravel(),
        "probability": softmax(log_evidence + np.log(weights), axis=1).ravel(),
    }
    return frames.build(first.keys, len(fits), found)


def _response_sums(workload: Workload) -> np.ndarray:
    """Each section's count of rows, the sum of its response where the model names one, and those of other outcomes."""
    rows, model = workload.network.rows.compact(), workload.model
    owner = np.repeat(np.arange(len(workload)), rows.counts)
    with settings.for_tables():
        recorded = [rows.columns[model.response] if model.response else 1, *model.family.outcomes(rows.columns)]
    sums = (
        np.bincount(owner, np.broadcast_to(np.nan_to_num(np.asarray(x)), owner.shape), len(workload)) for x in recorded
    )
    return np.column_stack([rows.counts, *sums])
