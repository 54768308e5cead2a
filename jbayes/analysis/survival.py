"""Reliability, hazard and life with credible bands, from the fit of a lifetime model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jbayes.batch import Fit, deriving
from jbayes.batch.queries import Derive
from jbayes.batch.results import read_levels, summary_names
from jbayes.engines.contract import LEVELS
from jbayes.model.family import as_age
from jbayes.model.section import Row
from jbayes.model.space import Parameters
from jbayes.model.status import Status
from jbayes.models.censoring import Lifetime
from jbayes.tables import frames
from jbayes.tables.frames import NativeTable

__all__ = ["hazard", "life", "reliability", "remaining_life"]

Values = Mapping[str, float]  # one number for each of some columns
_Kind = Literal["reliability", "hazard", "life"]


def reliability(
    fit: Fit,
    times: ArrayLike,
    quantiles: Sequence[float] = LEVELS,
    known: Values | None = None,
    *,
    at: Values | None = None,
) -> NativeTable:
    """Find the chance that a new unit outlasts each time.

    Args:
        fit: the fit of `models.weibull`, `lognormal`, `gamma` or `exponential`.
        times: one or more ages, none of them negative.
        quantiles: the levels of the quantiles. Each names a column: 0.05 gives `q05`, and 0.975 gives `q97.5`.
        known: values for columns such as a known shape. They may be given in `at` as well.
        at: the unit's covariates, such as `{"stress": 1.5}`.

    Returns:
        A table with a row for each section and `time`: the `mean`, which is the predictive chance, the `sd` and the
        quantiles.

    Example:
        >>> jb.survival.reliability(lives, 10)["mean"].round(1).tolist()
        [0.4, 0.5]
    """
    times, levels = _read(times, "times", np.inf), read_levels(quantiles)
    query = Derive(_SurvivalQuantity(_family(fit), "reliability"), _as_reliability)
    found = _summaries(fit, query, times, levels, _unit(fit, known, at))
    at_zero = np.arange(2 + len(levels)) != 1  # every summary is 1 but the sd, which is 0
    found[:, times == 0] = np.where(fit.solved.report.status > Status.INACCURATE, np.nan, 1)[:, None, None] * at_zero
    return _table(fit, "time", times, summary_names(levels), found)


def hazard(
    fit: Fit,
    times: ArrayLike,
    quantiles: Sequence[float] = LEVELS,
    known: Values | None = None,
    *,
    at: Values | None = None,
) -> NativeTable:
    """Find the failure rate among units that have lasted to each time.

    Args:
        fit: the fit of `models.weibull`, `lognormal`, `gamma` or `exponential`.
        times: one or more ages, none of them negative.
        quantiles: the levels of the quantiles. Each names a column: 0.05 gives `q05`, and 0.975 gives `q97.5`.
        known: values for columns such as a known shape. They may be given in `at` as well.
        at: the unit's covariates, such as `{"stress": 1.5}`.

    Returns:
        A table with a row for each section and `time`, and the quantiles of the rate. They are NaN at time 0.

    Example:
        >>> jb.survival.hazard(lives, 5)["q50"].round(2).tolist()
        [0.1, 0.06]
    """
    return _on_log_scale(
        fit, "hazard", "time", _read(times, "times", np.inf), read_levels(quantiles), _unit(fit, known, at)
    )


def life(
    fit: Fit,
    shares: ArrayLike = 0.5,
    quantiles: Sequence[float] = LEVELS,
    known: Values | None = None,
    *,
    at: Values | None = None,
) -> NativeTable:
    """Find the age by which a share of units has failed.

    Args:
        fit: the fit of `models.weibull`, `lognormal`, `gamma` or `exponential`.
        shares: one or more shares below 1. 0.5 gives the median life, and 0.1 the B10 life.
        quantiles: the levels of the quantiles. Each names a column: 0.05 gives `q05`, and 0.975 gives `q97.5`.
        known: values for columns such as a known shape. They may be given in `at` as well.
        at: the unit's covariates, such as `{"stress": 1.5}`.

    Returns:
        A table with a row for each section and `share`, and the quantiles of that age.

    Example:
        >>> jb.survival.life(lives, 0.1)["q50"].round().tolist()
        [3.0, 4.0]
    """
    return _on_log_scale(
        fit, "life", "share", _read(shares, "shares", 1), read_levels(quantiles), _unit(fit, known, at)
    )


def remaining_life(
    fit: Fit, units: NativeTable, age: str | None = None, quantiles: Sequence[float] = LEVELS
) -> NativeTable:
    """Predict how much longer each working unit will last.

    Args:
        fit: the fit of `models.weibull`, `lognormal`, `gamma` or `exponential`.
        units: a table of units that still work, with the `by` columns, their ages and their covariates.
        age: the column of ages; by default the model's column of times or, where that is empty, its `after`.
        quantiles: the levels of the quantiles. Each names a column: 0.05 gives `q05`, and 0.975 gives `q97.5`.

    Returns:
        The rows of `units`, with the quantiles of the further time.

    Example:
        >>> working = pd.DataFrame({"fleet": ["B"], "years": [11.0]})
        >>> jb.survival.remaining_life(lives, working)["q50"].round().tolist()
        [4.0]
    """
    family, levels, table = _family(fit), read_levels(quantiles), frames.Table(units, "the units")
    names, ages = summary_names(levels)[2:], table.numbers(age or family.time)
    frames.check_free(table.frame.columns, names, table.name)
    if age is None and family.after in table.frame.columns:
        ages = np.where(np.isnan(ages), table.numbers(str(family.after)), ages)
    found = deriving.predict_table(fit.solved, table, levels, as_age(ages, np.nan, np), moments=False)[:, 2:]
    return frames.extend(table, {name: found[:, k] - ages for k, name in enumerate(names)})


@dataclass(frozen=True)
class _SurvivalQuantity:
    """The log life, the log hazard or, for reliability, minus the log cumulative hazard.

    On those scales each is nearly straight in the parameters, so that few nodes resolve it.
    """

    family: Lifetime
    kind: _Kind

    def __call__(self, p: Parameters, points: Array, row: Row) -> Array:
        def at(x: Array) -> Array:
            if self.kind == "life":
                return self.family.log_life(p, row, x)
            if self.kind == "hazard":
                return self.family.log_hazard(p, row, jnp.log(x))
            return -self.family.log_cumulative_hazard(p, row, jnp.log(x))

        return jax.vmap(at)(points)


def _as_reliability(score: Array) -> Array:
    return jnp.exp(-jnp.exp(-score))


def _family(fit: Fit) -> Lifetime:
    if not isinstance(fit.model.family, Lifetime):
        raise TypeError("This takes the fit of models.weibull, lognormal, gamma or exponential.")
    return fit.model.family


def _read(points: ArrayLike, name: str, high: float) -> np.ndarray:
    found = np.ravel(np.asarray(points, float))
    if not len(found) or not np.all((found >= 0) & (found < high)):
        raise ValueError(f"{name} must be from 0 to below {high:g}, not {points!r}.")
    return found


def _unit(fit: Fit, known: Values | None, at: Values | None) -> dict[str, float]:
    """The row of the unit that is asked about."""
    _family(fit)
    needed = fit.solved.workload.dataset.layout.predictors or ()
    example = "at={" + ", ".join(f"{name!r}: ..." for name in needed or ["stress"]) + "}"
    if not isinstance(at, Mapping | None):
        raise TypeError(f"at= takes a dict with a number for each covariate, as in {example}, not {at!r}.")
    given = {**(known or {}), **(at or {})}
    if missing := [name for name in needed if name not in given]:
        raise ValueError(f"The lifetime depends on {missing}. Give their values, as in {example}.")
    if unread := [name for name in at or () if name not in needed]:
        raise ValueError(f"at= has {unread}, but the lifetime depends on {list(needed) or 'no column'}.")
    return {name: _number(name, given[name]) for name in needed}


def _number(name: str, value: float) -> float:
    try:
        number = float(value) if np.ndim(value) == 0 else np.nan
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise ValueError(f"The value of {name!r} must be one finite number, not {value!r}.")
    return number


def _summaries(fit: Fit, query: Derive, points: np.ndarray, levels: np.ndarray, row: Values) -> np.ndarray:
    """By section, point and summary. NaN at zero."""
    found = np.full((len(fit), len(points), 2 + len(levels)), np.nan)
    if len(fit) and points.any():
        arguments = points[points > 0], row
        found[:, points > 0] = deriving.derive(fit.solved, query, levels, arguments, len(points))[0][""]
    return found


def _on_log_scale(
    fit: Fit, kind: _Kind, label: str, points: np.ndarray, levels: np.ndarray, row: Values
) -> NativeTable:
    found = _summaries(fit, Derive(_SurvivalQuantity(_family(fit), kind), moments=False), points, levels, row)
    with np.errstate(over="ignore"):
        return _table(fit, label, points, summary_names(levels)[2:], np.exp(found[..., 2:]))


def _table(fit: Fit, label: str, points: np.ndarray, names: list[str], found: np.ndarray) -> NativeTable:
    sections = fit.solved.workload.dataset.keys
    frames.check_free(sections.columns, [label, *names], "the table")
    columns = {label: np.tile(points, len(fit)), **{name: found[..., k].ravel() for k, name in enumerate(names)}}
    return frames.build(sections, len(points), columns)
