"""Fit a named curve to each section's latest history, under priors that the default model learned from the network."""

import warnings
from collections.abc import Mapping
from functools import cache

import numpy as np
import numpyro.distributions as dist
import pyarrow as pa
from jax import Array

import jbayes as jb
from jbayes import FitWarning, Status
from jbayes.models.curves import CURVES
from jbayes.pavement.model.forecaster import Curves
from jbayes.pavement.settings import normal_between
from jbayes.pavement.state import NetworkState

_TOL = 0.2  # posterior sds, which is far less than a forecast's spread


def fit(state: NetworkState, progress: bool | None) -> NetworkState:
    """The state with the curve's forecasts, for each section whose fit is ok. The others keep the default model's."""
    visits, last, settings = state.histories.visits, state.histories.last, state.settings
    last = last[last >= 0]
    rows = np.flatnonzero(np.isin(visits.history, visits.history[last]))
    member, age = np.searchsorted(last, rows), visits.age
    origin = np.flatnonzero(state.forecaster.origins.visit >= 0)[last]
    priors = {"history": np.arange(len(last)), **_priors(state, last)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # sections() has the statuses
        fitted = jb.fit(
            _model(str(settings.curve), settings.worsens),
            pa.table({"history": member, "age": age[rows], "value": state.values(visits.value[rows])}),
            by="history",
            sections=pa.table(priors),
            method="quadrature",
            tol=_TOL,
            progress=progress,
        )
    status = np.array([Status[label.upper()] for label in fitted.diagnostics()["status"].to_pylist()])
    ok, summary = np.flatnonzero(status == Status.OK), fitted.summary()
    means = summary["mean"].to_numpy().reshape(len(last), -1).T
    coefficients = dict(zip(summary["parameter"][: len(means)].to_pylist(), means, strict=True))
    taken = np.full(len(state.forecaster.origins.time), -1)
    taken[origin[ok]] = ok
    forecaster = state.forecaster._replace(
        origins=state.forecaster.origins._replace(curve=taken),
        curves=Curves(str(settings.curve), settings.sign, coefficients, age[last]),
    )
    return state._replace(forecaster=forecaster, coefficients={**coefficients, "status": status})


@cache  # a new function would be compiled again
def _model(name: str, worsens: str) -> jb.Model:
    def prior(section: Mapping[str, Array]) -> dict[str, dist.Distribution]:
        return {
            key: (dist.Normal if key == "initial" else dist.LogNormal)(section[f"{key} mean"], section[f"{key} sd"])
            for key in (*CURVES[name].names, "sigma")
        }

    return jb.models.curve(name, "value", "age", prior=prior, worsens=worsens)


def _priors(state: NetworkState, last: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and sd of `initial`, and of the log of each other parameter."""
    visits, measure, name = state.histories.visits, state.histories.measure, str(state.settings.curve)
    forecaster, own = state.forecaster, visits.take(last)
    alike = forecaster.like(own.value, own.family, 0 * own.family - 1, own.covariates)
    rate = np.maximum(forecaster.rate(alike), 0.01 * measure.step)
    noise = np.maximum(
        np.ptp(forecaster.blended(alike, 0 * rate, np.array([-1.0, 0, 1])), axis=0) / 3, 0.1 * measure.step
    )
    heads = np.flatnonzero(visits.first)
    initial = state.values(visits.value[heads])
    size = np.maximum(np.abs(visits.value[last]), measure.step)
    normals = {
        "initial": (np.median(initial), np.hypot(2 * initial.std(), 10 * measure.step)),
        "rate": (np.log(rate), 0.8),
        "growth": (np.log(np.minimum(rate / size, 0.2)), 0.7),
        "change": (np.log((10 if name == "power" else 25) * rate), 0.8),
        "exponent": (np.log(1.2), 0.3),
        "midpoint": (np.log(14), 0.5),
        "width": (np.log(4.5), 0.35),
        "sigma": (np.log(1.5 * noise + measure.resolution / 3), 0.5),
    }
    for key, pair in state.settings.prior.items():
        normals[key] = normal_between(*(pair if key == "initial" else np.log(pair)))
    return {
        f"{key} {part}": np.broadcast_to(number, len(last)).astype(float)
        for key in (*CURVES[name].names, "sigma")
        for part, number in zip(("mean", "sd"), normals[key], strict=True)
    }
