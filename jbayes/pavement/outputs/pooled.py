"""Each family's regression of its readings on age and the covariates."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

import jbayes as jb
from jbayes import Status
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
    columns = tuple(f"x{k}" for k in range(design.shape[1]))
    model, found, statuses = jb.models.linear("value", columns, prior, intercept=False), [], []
    # Families differ so much in size that `jb.fit` would compile a program for each. Here all share one length.
    slots = np.arange(1 << int(counts.max()).bit_length())
    for family in families:
        own = np.flatnonzero(complete & (visits.family == family))
        rows = own[np.minimum(slots, len(own) - 1)]
        data = {"value": value[rows], **dict(zip(columns, design[rows].T, strict=True))}
        with jax.enable_x64(True):
            named, status = jax.device_get(_summarise(model, data, slots < len(own), np.array([*levels.values()])))
        summary = np.array([named[name] for name in (*columns, "sigma")])
        mean = summary[:-1, :1]
        if np.isfinite(mean).all():
            widening = _widening(design[own], value[own] - design[own] @ mean[:, 0], visits.section[own])[:, None]
            summary[:-1, 1:] = np.hstack([summary[:-1, 1:2] * widening, mean + (summary[:-1, 2:] - mean) * widening])
        found.append(summary)
        statuses.append(int(status))
    names = ["intercept", "history_age", *state.settings.covariates, "sigma"]
    result = {
        "family": (state.histories.families, np.repeat(families, len(names))),
        "parameter": (names, np.tile(np.arange(len(names)), len(families))),
        **dict(zip(["mean", "sd", *levels], np.concatenate(found).T.copy(), strict=True)),
        "visits": np.repeat(counts, len(names)),
        "status": ([status.label for status in Status], np.repeat(statuses, len(names))),
    }
    return state.table(None, result)


@jax.jit
def _summarise(
    model: jb.Model, data: Mapping[str, ArrayLike], mask: Array | np.ndarray, levels: ArrayLike
) -> tuple[dict[str, Array], Array]:
    """Each parameter's mean, sd and quantiles in one row, and the status."""
    posterior = jb.infer(model, data, mask=mask, method=jb.Conjugate())
    parts = posterior.mean, posterior.sd, posterior.quantile(levels)
    return jax.tree.map(lambda *numbers: jnp.hstack(numbers), *parts), posterior.status


def _widening(design: np.ndarray, residual: np.ndarray, section: np.ndarray) -> np.ndarray:
    """A section's visits are not independent: the cluster-robust sd of each coefficient over the ordinary one."""
    influence, heads = np.linalg.pinv(design), np.flatnonzero(np.diff(section, prepend=-1))
    robust = (
        np.sum(np.add.reduceat(influence * residual, heads, axis=1) ** 2, axis=1) * len(heads) / max(len(heads) - 1, 1)
    )
    ordinary = np.sum(influence**2, axis=1) * np.mean(residual**2)
    return np.sqrt(np.maximum(robust / np.where(ordinary > 0, ordinary, 1), 1))
