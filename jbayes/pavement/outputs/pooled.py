"""Each family's regression of its readings on age and the covariates."""

import warnings
from collections.abc import Mapping

import numpy as np

import jbayes as jb
from jbayes.pavement.state import NetworkState
from jbayes.priors import NormalInverseGamma
from jbayes.priors.mixtures import RegressionMixture
from jbayes.tables.frames import NativeTable

RegressionPrior = NormalInverseGamma | RegressionMixture | None


def table(state: NetworkState, levels: Mapping[str, float], prior: RegressionPrior) -> NativeTable:
    visits = state.histories.visits
    design, value = (
        np.column_stack([np.ones(len(visits.time)), visits.age, visits.covariates]),
        state.values(visits.value),
    )
    complete = ~np.isnan(design).any(axis=1)
    if not complete.any():
        raise ValueError(f"No visit has all of the covariates {state.settings.covariates}.")
    families, counts = np.unique(visits.family[complete], return_counts=True)
    columns = {f"x{k}": x for k, x in enumerate(design[complete].T)}
    rows = {"family": visits.family[complete], "value": value[complete], **columns}
    with warnings.catch_warnings(action="ignore", category=jb.FitWarning):  # the table has each family's status
        model = jb.models.linear("value", list(columns), prior, intercept=False)
        fit = jb.fit(model, rows, "family", method="conjugate", progress=False)
    summary = fit.summary([*levels.values()])
    found = np.column_stack([summary[name] for name in ("mean", "sd", *levels)])
    for family, coefficients in zip(families, found.reshape(len(families), len(columns) + 1, -1)[:, :-1], strict=True):
        own, mean = complete & (visits.family == family), coefficients[:, :1]
        if np.isfinite(mean).all():
            widening = _widening(design[own], value[own] - design[own] @ mean[:, 0], visits.section[own])[:, None]
            coefficients[:, 1:2] *= widening
            coefficients[:, 2:] = mean + (coefficients[:, 2:] - mean) * widening
    names = ["intercept", "history_age", *state.settings.covariates, "sigma"]
    result = {
        "family": (state.histories.families, np.repeat(families, len(names))),
        "parameter": (names, np.tile(np.arange(len(names)), len(families))),
        **dict(zip(["mean", "sd", *levels], found.T.copy(), strict=True)),
        "visits": np.repeat(counts, len(names)),
        "status": (fit.diagnostics()["status"].to_pylist(), np.repeat(np.arange(len(families)), len(names))),
    }
    return state.table(None, result)


def _widening(design: np.ndarray, residual: np.ndarray, section: np.ndarray) -> np.ndarray:
    """A section's visits are not independent: the cluster-robust sd of each coefficient over the ordinary one."""
    influence, heads = np.linalg.pinv(design), np.flatnonzero(np.diff(section, prepend=-1))
    robust = (
        np.sum(np.add.reduceat(influence * residual, heads, axis=1) ** 2, axis=1) * len(heads) / max(len(heads) - 1, 1)
    )
    ordinary = np.sum(influence**2, axis=1) * np.mean(residual**2)
    return np.sqrt(np.maximum(robust / np.where(ordinary > 0, ordinary, 1), 1))
