"""Each family's regression of its readings on age and the covariates."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

import jbayes as jb
from jbayes.pavement.state import State
from jbayes.status import FitWarning


def table(state: State, levels: Mapping[str, float], prior: Any) -> Any:
    visits = state.histories.visits
    visits = visits._replace(start=visits.time - visits.age).take(~np.isnan(visits.covariates).any(axis=1))
    if not len(visits.time):
        raise ValueError(f"No visit has all of the covariates {state.settings.covariates}.")
    design = np.column_stack([np.ones(len(visits.time)), visits.time - visits.start, visits.covariates])
    columns, value = {f"x{k}": x for k, x in enumerate(design.T[1:])}, state.values(visits.value)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # the table has the statuses
        rows = pa.table({"family": visits.family, "value": value, **columns})
        fitted = jb.fit(jb.models.linear("value", list(columns), prior), rows, by="family")
    summary, checks = fitted.summary(list(levels.values())), fitted.diagnostics()
    families, names = checks["family"].to_numpy(), ["intercept", "history_age", *state.settings.covariates, "sigma"]
    labels = summary["parameter"].to_pylist()[: len(names)]
    order = [labels.index(name) for name in ("intercept", *columns, "sigma")]
    found = {name: summary[name].to_numpy().reshape(len(families), -1)[:, order] for name in ("mean", "sd", *levels)}
    mean, widening = found.pop("mean"), np.ones((len(families), len(names)))
    for k, family in enumerate(families):
        own = visits.family == family
        if np.isfinite(mean[k, :-1]).all():
            widening[k, :-1] = _widening(design[own], value[own] - design[own] @ mean[k, :-1], visits.section[own])
    widened = {name: x * widening if name == "sd" else mean + (x - mean) * widening for name, x in found.items()}
    member = np.repeat(np.arange(len(families)), len(names))
    result = {
        "family": (state.histories.families, families[member]),
        "parameter": (names, np.tile(np.arange(len(names)), len(families))),
        **{name: x.ravel() for name, x in {"mean": mean, **widened}.items()},
        "visits": checks["n"].take(member),
        "status": checks["status"].take(member),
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
