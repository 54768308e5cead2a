"""The share of a network's length in each condition, year by year.

Chances are held as normal scores: a chance p has the score Φ⁻¹(p). An edge is a band's limit on the rising scale, moved
to where a continuous forecast must be cut to allow for the rounding of readings.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri, softmax

from jbayes.pavement.data import dates
from jbayes.pavement.data.dates import Moment
from jbayes.pavement.data.positions import spaced
from jbayes.pavement.outputs import bands as banding
from jbayes.pavement.outputs.bands import StatedBands
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import NativeTable

_COMMON = np.linspace(-3.5, 3.5, 11)  # the normal scores of the shift that all sections share
_DRAWS = 2000
_FEW_SECTIONS = 200  # under this, a share moves in steps and is far from normal


def band_edges(state: NetworkState, bands: StatedBands) -> tuple[tuple[str, ...], Float[np.ndarray, "sections limits"]]:
    """The bands' names, and each section's edges, which are NaN where its family has no bands."""
    histories = state.histories
    present, family = np.unique(histories.family, return_inverse=True)
    names, limits, is_worse = banding.by_family(bands, [histories.families[k] for k in present], state.settings.sign)
    return names, histories.measure.edge(limits, inclusive=is_worse)[family]


def band_scores(
    state: NetworkState, bands: StatedBands, origin: np.ndarray, time: np.ndarray
) -> tuple[tuple[str, ...], Float[np.ndarray, "limits sections years"]]:
    """The bands' names, and the normal score of the chance of being on the better side of each limit."""
    names, edges = band_edges(state, bands)
    return names, never_better(state.forecaster.scores(origin, time, edges.T[..., None]), origin)


def never_better(scores: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """A reading may be better than the last, but a road is not, until it is treated. Years are along the last axis."""
    origin = np.broadcast_to(origin, scores.shape[-2:])
    for year in range(1, scores.shape[-1]):
        is_untreated = origin[:, year] == origin[:, year - 1]
        np.minimum(scores[..., year], scores[..., year - 1], out=scores[..., year], where=is_untreated)
    return scores


def table(
    state: NetworkState, bands: StatedBands, years: int, levels: Mapping[str, float], start: Moment | None
) -> NativeTable:
    names, scores = band_scores(state, bands, *state.together(start, state.present(), years))
    rated = ~np.isnan(scores[0, :, 0])
    scores, length = scores[:, rated], state.weights[rated]

    def under(year: int) -> np.ndarray:
        return ndtr(given_common(scores[:, None, :, year], state.forecaster.common[year]))

    return shares(state, names, under, ndtr(scores), length, state.year_zero(start), years, levels)


def given_common(scores: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """An error is √ρ·common + √(1 − ρ)·own in normal scores. The common part's values go on the last axis but one."""
    return (scores - np.sqrt(rho) * _COMMON[:, None]) / np.sqrt(1 - rho)


def shares(
    state: NetworkState,
    names: Sequence[str],
    under: Callable[[int], np.ndarray],
    overall: np.ndarray | None,
    length: np.ndarray,
    first: float,
    years: int,
    levels: Mapping[str, float],
) -> NativeTable:
    """The outlook's table. Given the common part of their errors, sections are independent.

    Args:
        under: for a year, the chance of being on the better side of each limit, by that, the common part and section.
        overall: the same by limit, section and year, where it is known without summing over the common part.
    """
    weight, node_weight, means, spreads = length / length.sum(), softmax(-(_COMMON**2) / 2), [], []
    for year in range(years + 1):
        given = _chances(under(year))
        means.append((node_weight @ given if overall is None else _chances(overall[..., year])) @ weight)
        spreads.append(np.quantile(_draws(given, weight), list(levels.values()), axis=1))
    share, ahead = np.concatenate(means), np.repeat(np.arange(years + 1), len(names))
    columns = {
        state.settings.date: state.dates(dates.anniversaries(np.array(first), ahead, state.records.kind)),
        "years_ahead": ahead,
        "band": (names, np.tile(np.arange(len(names)), years + 1)),
        "share": share,
        **dict(zip(levels, np.concatenate(spreads, axis=1), strict=True)),
        "band_length": share * length.sum(),
    }
    return state.table(None, columns)


def _chances(under: np.ndarray) -> np.ndarray:
    """The chance of each band, along the first axis, from the chances of being under its limits."""
    return np.diff(under, axis=0, prepend=0, append=1)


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
