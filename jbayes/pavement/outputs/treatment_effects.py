"""What each type of treatment does, and how long it lasts."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from jbayes.pavement.catalogue import Treatment
from jbayes.pavement.data.histories import ANY_TREATMENT
from jbayes.pavement.data.treatment_types import comparable
from jbayes.pavement.model import unread
from jbayes.pavement.model.fans import NINETY
from jbayes.pavement.model.origins import Origins
from jbayes.pavement.model.unread import Effect
from jbayes.pavement.outputs import remaining_life
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import NativeTable

_CASES = 200  # of each type, over which its life is taken
_POINTS = ("q05", "q50", "q95")


def table(
    state: NetworkState, thresholds: Float[np.ndarray, " sections"] | None, horizon: int, catalogue: Sequence[Treatment]
) -> NativeTable:
    """A type is shown on the roads that it was used on. One with no history is shown on those of all the others."""
    histories, forecaster, visits, sign = state.histories, state.forecaster, state.histories.visits, state.settings.sign
    assert forecaster.restoration is not None
    counts, paces = forecaster.restoration.counts, forecaster.paces
    has_records = len(state.records.treatments.cells) > 0
    types = [Treatment(name) for name in histories.treatments if has_records or name != ANY_TREATMENT]
    named = {comparable(x.name): x for x in [*types, *state.settings.catalogue, *catalogue]}
    heads = np.flatnonzero(visits.first)[visits.in_order_of_readings()]
    repaired = heads[
        (visits.treatment[heads] >= 0) & (heads > 0) & (visits.section[heads - 1] == visits.section[heads])
    ]
    worn = np.flatnonzero(visits.value >= np.quantile(visits.value, 0.8))
    slots = 1 + paces.design.slots.family + paces.design.treatment_slot[: len(counts)]
    rows, of_visits = [], forecaster.origins.take(forecaster.origins.visit >= 0)
    for stated in named.values():
        effect = Effect.of(stated, forecaster, histories, state.settings)
        is_learned = comparable(histories.treatments[effect.kind]) == comparable(stated.name)
        own = repaired[visits.treatment[repaired] == effect.kind] if is_learned else repaired[:0]
        before = next(cases for cases in (own - 1, repaired - 1, worn) if len(cases))
        before = before[np.unique(np.arange(_CASES) * len(before) // _CASES)]
        roads = unread.treated(
            forecaster, histories, sign, effect, of_visits.take(before), np.tile(visits.value[before], (3, 1))
        )
        after = np.sort(state.values(np.median(forecaster.measure.as_read(forecaster.at(roads, 0, NINETY)), axis=1)))
        # Its pace is set against the mean of all the treatments that were done.
        contrast = np.eye(len(counts))[effect.kind] - (counts + 1e-9) / np.sum(counts + 1e-9)
        sd = np.sqrt(contrast @ paces.covariance[np.ix_(slots, slots)] @ contrast)
        pace = (effect.stated.ageing or 1) * np.exp(contrast @ paces.effects[slots] + sd * NINETY)
        row = {"cases": len(own), "before": np.median(state.values(visits.value[before]))}
        row |= {
            f"{name}_{point}": x
            for name, own in (("after", after), ("pace", pace))
            for point, x in zip(_POINTS, own, strict=True)
        }
        if thresholds is not None:
            row |= _life(state, roads, thresholds[roads.section], horizon)
        rows.append(row)
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return state.table(None, {"treatment": [stated.name for stated in named.values()]} | columns)


def _life(state: NetworkState, roads: Origins, thresholds: np.ndarray, horizon: int) -> dict[str, float]:
    """Quantiles of the years until one of these roads passes its own threshold. Roads that have none are left out."""
    levels = {f"life_{point}": level for point, level in zip(_POINTS, ndtr(NINETY), strict=True)}
    limited = np.flatnonzero(~np.isnan(thresholds))[:, None]
    if not len(limited):
        return dict.fromkeys(levels, np.nan)
    years = remaining_life.years_to(horizon)
    edges = state.forecaster.measure.edge(state.settings.sign * thresholds[limited], inclusive=False)
    scores = state.forecaster._replace(origins=roads).scores(limited, years, edges[None])[0]
    ended = ndtri(ndtr(np.maximum.accumulate(-scores, axis=1)).mean(0))[None]
    return {name: life[0] for name, life in remaining_life.lives(ended, years, levels).items()}
