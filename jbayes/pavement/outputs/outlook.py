"""The share of a network's length in each condition, year by year."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from jbayes.pavement.data import dates
from jbayes.pavement.data.positions import locate, spaced
from jbayes.pavement.outputs import bands as banding
from jbayes.pavement.state import State

_COMMON = np.linspace(-3.5, 3.5, 11)  # the normal scores of the shift that all sections share
_DRAWS = 2000
_FEW_SECTIONS = 200  # under this, a share moves in steps and is far from normal


def band_edges(state: State, bands: Any, families: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The names, and by family and limit, where a continuous forecast is cut. It is NaN for a family with no bands."""
    names, limits, is_worse = banding.by_family(
        bands, [state.histories.families[k] for k in families], state.settings.sign
    )
    return names, state.histories.measure.edge(limits, inclusive=is_worse)


def band_scores(state: State, bands: Any, origin: np.ndarray, time: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The names, and by limit, section and year from 0, the normal score of the chance of being on its better side."""
    present, family = np.unique(state.histories.family, return_inverse=True)
    names, edges = band_edges(state, bands, present)
    return names, never_better(state.forecaster.scores(origin, time, edges[family].T[..., None]), origin)


def never_better(scores: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """A reading may be better than the last, but a road is not, until it is treated. Years are along the last axis."""
    origin = np.broadcast_to(origin, scores.shape[-2:])
    for year in range(1, scores.shape[-1]):
        is_untreated = origin[:, year] == origin[:, year - 1]
        np.minimum(scores[..., year], scores[..., year - 1], out=scores[..., year], where=is_untreated)
    return scores


def table(measures: Sequence[tuple[State, Any]], years: int, levels: Mapping[str, float], start: Any) -> Any:
    """A section's error is √ρ·common + √(1 − ρ)·own in normal scores, so given the common part they are independent.

    Several measures share the common part. Their own parts are taken as independent.
    """
    state, present, scores = measures[0][0], max(each.present() for each, _ in measures), []
    for each, bands in measures:
        dates.check_alike(each.records.kind, state.records.kind, f"The network of {each.settings.value!r}")
        names, found = band_scores(each, bands, *each.together(start, present, years))
        scores.append(found if each is state else found[:, _same_sections(state, each)])
        if len(measures) > 1:
            names = banding.check_three(names)
    length, means, spreads = state.weights, [], []
    weight, node_weight = length / length.sum(), softmax(-(_COMMON**2) / 2)
    for year in range(years + 1):
        parts = [
            (z[:, None, :, year], each.forecaster.common[year]) for z, (each, _) in zip(scores, measures, strict=True)
        ]
        under = [ndtr((z - np.sqrt(rho) * _COMMON[:, None]) / np.sqrt(1 - rho)) for z, rho in parts]
        given = _chances(under)
        means.append((node_weight @ given if len(parts) > 1 else _chances([ndtr(parts[0][0])])[:, 0]) @ weight)
        spreads.append(np.quantile(_draws(given, weight), list(levels.values()), axis=1))
    share, ahead = np.concatenate(means), np.repeat(np.arange(years + 1), len(names))
    first = state.start(start)[0] if start is not None else np.nan if state.records.kind == "ages" else present
    columns = {
        state.settings.date: state.dates(dates.anniversaries(np.array(first), ahead, state.records.kind)),
        "years_ahead": ahead,
        "band": (names, np.tile(np.arange(len(names)), years + 1)),
        "share": share,
        **dict(zip(levels, np.concatenate(spreads, axis=1), strict=True)),
        "band_length": share * length.sum(),
    }
    return state.table(None, columns)


def _chances(under: Sequence[np.ndarray]) -> np.ndarray:
    """The chance of each band, along the first axis, from each measure's chances of being under its limits."""
    return np.diff(under[0] if len(under) == 1 else _overall(under), axis=0, prepend=0, append=1)


def _draws(given: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Evenly spread draws of each band's share."""
    from scipy.interpolate import PchipInterpolator  # slow to import

    common = np.clip(ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS), _COMMON[0], _COMMON[-1])
    if len(weight) < _FEW_SECTIONS:
        chance = PchipInterpolator(_COMMON, given.round(12), axis=1)(common)
        return (np.random.default_rng(0).random(chance.shape[1:]) < chance) @ weight
    moments = np.array([given @ weight, np.sqrt(np.abs(given * (1 - given)) @ weight**2)])
    mean, sd = PchipInterpolator(_COMMON, moments.round(12), axis=2)(common)
    return np.clip(mean + sd * ndtri(spaced(np.arange(1, _DRAWS + 1))), 0, 1)


def _overall(under: Sequence[np.ndarray]) -> np.ndarray:
    """The chances of Good, and of better than Poor, from each measure's."""
    good, no_poor, one_poor = np.ones_like(under[0][0]), 1.0, 0.0
    for is_good, not_poor in under:
        good, no_poor, one_poor = good * is_good, no_poor * not_poor, one_poor * not_poor + no_poor * (1 - not_poor)
    return np.array([good, no_poor + one_poor])


def _same_sections(state: State, other: State) -> np.ndarray:
    ours, theirs = state.histories.keys, other.histories.keys
    if ours.columns != theirs.columns:
        raise ValueError(f"The networks name their sections by different columns: {ours.columns} and {theirs.columns}.")
    position = locate(theirs, ours.to_native(), "the first network")
    if np.any(position < 0) or len(ours) != len(theirs):
        raise ValueError(
            f"The networks of {state.settings.value!r} and {other.settings.value!r} must have the same sections, but "
            f"they have {len(ours):,} and {len(theirs):,}, and share {np.sum(position >= 0):,}."
        )
    return position
