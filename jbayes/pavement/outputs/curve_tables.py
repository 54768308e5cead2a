"""Each section's forecast as one deterministic curve, for a system that takes a formula."""

import numpy as np

from jbayes.models.curves import CURVES
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import NativeTable

_EXPONENTS = (0.5, 3.0)


def table(state: NetworkState, years: int | None) -> NativeTable:
    """Each section's deterministic curve: its coefficients, or its values over these years."""
    forecaster, visits, sign, name = state.forecaster, state.histories.visits, state.settings.sign, state.settings.curve
    origins, measure = forecaster.origins.take(state.current), state.histories.measure
    origin, start, named = state.current, origins.time, origins.curve >= 0
    # For the blend, it is the power curve from the last visit that meets its median then and ten years on.
    now, early, middle, late = (forecaster.median(origins, years) for years in (0, 4, 10, 16))
    growths = np.maximum(np.array([early, late]) - now, 1e-9 * measure.step)
    columns = {
        "initial": state.values(now),
        "change": np.maximum(middle - now, 0),
        "exponent": np.clip(np.log(growths[1] / growths[0]) / np.log(16 / 4), *_EXPONENTS),
    }
    kinds, age = ["power", name or "power"], np.where(named, visits.age[origins.visit], 0)
    for key in dict.fromkeys([*columns, *CURVES[kinds[1]].names]):
        own = np.full(len(origin), np.nan)
        own[state.histories.counts > 0] = state.coefficients.get(key, np.nan)
        columns[key] = np.where(named, own, columns.get(key, np.nan))
    if years is None:
        formulas = [CURVES[kind].formula.replace("±", "+" if sign > 0 else "-") for kind in kinds]
        described = {"curve": (kinds, named.astype(int)), "formula": (formulas, named.astype(int))}
        used = {key: values for key, values in columns.items() if not np.isnan(values).all()}
        return state.table(np.arange(len(origin)), {**described, "age_zero": state.dates(start - age), **used})
    time = state.yearly(start, np.arange(years + 1))[1]
    ages, p = (age - start)[:, None] + time, {key: values[:, None] for key, values in columns.items()}
    default, chosen = (CURVES[kind].mean(np, p, ages, sign) for kind in kinds)
    value = np.clip(sign * np.where(named[:, None], chosen, default), measure.low, measure.high)
    rows = {state.settings.date: state.dates(time), "curve_age": ages, state.settings.value: state.values(value)}
    return state.table(np.repeat(np.arange(len(origin)), years + 1), {key: x.ravel() for key, x in rows.items()})
