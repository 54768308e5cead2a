"""A semi-Markov model over condition bands, in yearly steps, derived from the forecast.

A road that keeps to one quantile of its forecast passes through the bands and never goes back. The holding times and
successors of such paths, censored at the last year, give each group's kernel by Kaplan and Meier's estimate. Where
readings stay and then step, a stay that is entered later has the holding time of that process.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from jbayes.pavement.data.dates import Moment
from jbayes.pavement.data.positions import spaced
from jbayes.pavement.outputs.bands import StatedBands
from jbayes.pavement.outputs.outlook import band_edges, band_scores, never_better
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import NativeTable

_PATHS_A_GROUP, _PATHS_A_SECTION, _FEWEST_PATHS = 20_000, 200, 4
_PATHS_A_STEP = 2000
_MATCHING_STEPS = 10
_MOST_CELLS = 10**8
_STAYS = ("current", "entered")


class SemiMarkov(NamedTuple):
    """The tables of `Network.semi_markov`, whose rows start with the `family` or the section.

    A `stay` is "current", the rest of the time in today's band, or "entered", the whole time in a band that is reached
    later.

    Attributes:
        holding: For each `stay`, `band` and `years_held`, the `probability` of leaving just then, and the `survival`
            past it.
        successors: For each `stay`, `band` and `next_band`, its `probability` among the roads that leave within the
            model's years.
        shares: For each `years_ahead` and `band`, its `share` of the length.
        matrix: For each `band` and `next_band`, the `probability` in the yearly Markov matrix.
    """

    holding: NativeTable
    successors: NativeTable
    shares: NativeTable
    matrix: NativeTable


def tables(state: NetworkState, bands: StatedBands, years: int, by: str | None, start: Moment | None) -> SemiMarkov:
    histories = state.histories
    groupings = {"family": histories.family, "section": np.arange(len(histories.keys)), None: 0 * histories.family}
    if by not in groupings:
        raise ValueError(f"by must be 'family', 'section' or None, not {by!r}.")
    names, scores = band_scores(state, bands, *state.together(start, state.present(), years))
    rated = np.flatnonzero(~np.isnan(scores).any(axis=(0, 2)))
    if not len(rated):
        raise ValueError("A semi-Markov model needs a family that has bands.")
    scores, (labels, group) = scores[:, rated], np.unique(groupings[by][rated], return_inverse=True)
    if 2 * len(labels) * years * len(names) ** 2 > _MOST_CELLS:
        raise ValueError(f"{len(labels):,} groups by {years} years by {len(names)} bands is too many. Ask for fewer.")
    weight = state.weights[rated] + 1e-9 * state.weights.max()  # a group of no length still has a model
    paths = _PATHS_A_SECTION if by == "section" else _PATHS_A_GROUP
    ends, flows = _spells(scores, group, weight / np.bincount(group, weight)[group], paths)
    kernel = _kaplan_meier(ends)
    if state.forecaster.moves_in_steps:
        family_weight = np.zeros((len(labels), len(histories.families)))
        np.add.at(family_weight, (group, histories.family[rated]), weight / np.bincount(group, weight)[group])
        kernel[:, 1] = np.tensordot(family_weight, _after_a_step(state, bands, years, rated), 1)
    elif by != "section":
        kernel[:, 1] = _match_flows(kernel[:, 1], flows)
    staying = np.maximum(1 - np.cumsum(kernel.sum(-1), axis=-1), 0)
    initial = ends[:, 0].sum((2, 3))
    leaving, seen = kernel.sum(3), ends.sum((3, 4)) > 0
    seen[..., -1] = False

    def table(chosen: np.ndarray, axes: list[str], **values: np.ndarray) -> NativeTable:
        at = np.nonzero(chosen)
        labelled = {"stay": _STAYS, "band": names, "next_band": names}
        columns = {axis: (labelled[axis], k) if axis in labelled else k for axis, k in zip(axes, at[1:], strict=True)}
        columns |= {name: value[at] for name, value in values.items()}
        if by == "section":
            return state.table(labels[at[0]], columns)
        return state.table(None, {"family": (histories.families if by else ["all"], labels[at[0]]), **columns})

    later = np.triu(np.ones((len(names),) * 2, bool), 1)
    exits = leaving.sum(-1, keepdims=True)
    shares, matrix = _shares(initial, kernel, staying), _matrix(ends)
    return SemiMarkov(
        table(
            seen[..., None] & (np.arange(years + 1) > 0),
            ["stay", "band", "years_held"],
            probability=kernel.sum(-1),
            survival=staying,
        ),
        table((exits > 0) & later, ["stay", "band", "next_band"], probability=leaving / np.where(exits > 0, exits, 1)),
        table(np.ones(shares.shape, bool), ["years_ahead", "band"], share=shares),
        table(np.ones(matrix.shape, bool), ["band", "next_band"], probability=matrix),
    )


def _after_a_step(state: NetworkState, bands: StatedBands, years: int, rated: np.ndarray) -> np.ndarray:
    """Each family's kernel for a road that has just stepped into each band: such a stay owes nothing to the last."""
    histories, forecaster = state.histories, state.forecaster
    present, member = np.unique(histories.family[rated], return_index=True)
    edges, read = band_edges(state, bands)[1][rated[member]], np.unique(histories.visits.value)
    entered = np.append(read, np.inf)[np.searchsorted(read, edges)]  # the best reading in each band but the first
    entered = np.where(np.isfinite(entered), entered, edges + forecaster.measure.tolerance).ravel()
    family, unknown = (
        np.repeat(present, edges.shape[1]),
        np.full((len(entered), len(state.settings.covariates)), np.nan),
    )
    roads = forecaster._replace(origins=forecaster.like(entered, family, 0 * family - 1, unknown))
    own = np.arange(len(entered))
    scores = roads.scores(own[:, None], np.arange(years + 1.0), np.repeat(edges, edges.shape[1], axis=0).T[..., None])
    ends = _spells(never_better(scores, own[:, None]), own, np.ones(len(own)), _PATHS_A_STEP)[0]
    band = own % edges.shape[1] + 1
    kernel = np.zeros((len(histories.families), *ends.shape[2:]))
    kernel[family, band] = _kaplan_meier(ends)[own, 0, band]
    return kernel


def _spells(scores: np.ndarray, group: np.ndarray, weight: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The weight of stays by group, stay, band, years held and next band. The same band means that it had not ended.

    And the same for those that ended, by the year of ending in place of the years held.
    """
    years = scores.shape[2] - 1
    bands, size = len(scores) + 1, np.bincount(group)
    ends, flows = np.zeros((2, len(size), 2, bands, years + 1, bands))
    paths = np.maximum(most // size[group], _FEWEST_PATHS)
    for members in np.array_split(np.arange(len(group)), paths.sum() // 2**16 + 1):
        section = np.repeat(members, paths[members])
        rank = np.arange(len(section)) - np.searchsorted(section, section)
        offset = np.where(size[group[section]] > 1, spaced(section + 1), 0.5)
        score, mass = ndtri((rank + offset) / paths[section]), weight[section] / paths[section]
        band, entered = np.sum(score > scores[:, section, 0], axis=0), np.zeros(len(section), int)
        for year in range(1, years + 2):
            now = np.sum(score > scores[:, section, year], axis=0) if year <= years else band
            ended = np.flatnonzero((now != band) | (year > years))
            stay, held = np.sign(entered[ended]), min(year, years) - entered[ended]
            origin: Any = group[section[ended]], stay, band[ended]  # NumPy's stubs refuse an index of arrays and ints
            np.add.at(ends, (*origin, held, now[ended]), mass[ended])
            if year <= years:
                np.add.at(flows, (*origin, year, now[ended]), mass[ended])
            band, entered[ended] = now, year
    return ends, flows


def _kaplan_meier(ends: np.ndarray) -> np.ndarray:
    """The chance of leaving after just so many years for each next band."""
    at_risk = np.cumsum(ends.sum(-1)[..., ::-1], axis=-1)[..., ::-1, None]
    hazard = ends * (1 - np.eye(ends.shape[-1]))[:, None, :] / np.where(at_risk > 0, at_risk, 1)
    staying = np.cumprod(np.maximum(1 - hazard.sum(-1), 0), axis=-1)
    return hazard * np.roll(staying, 1, axis=-1)[..., None]


def _match_flows(kernel: np.ndarray, flows: np.ndarray) -> np.ndarray:
    """The kernel of entered stays, moved by Richardson–Lucy steps until each year's entries lead to the paths' exits.

    A road that enters a band early also leaves it early, which a model with independent stays cannot know.
    """
    lag = np.subtract.outer(*[np.arange(flows.shape[3])] * 2)
    entries = np.moveaxis(flows.sum((1, 2)), 2, 1)[..., lag] * (lag >= 0)  # by group, band, year and years before
    exposure = entries.sum(2)[..., None]
    for _ in range(_MATCHING_STEPS):
        ratio = flows[:, 1] / np.maximum(entries @ kernel, 1e-200)
        kernel = kernel * (entries.swapaxes(2, 3) @ ratio) / np.maximum(exposure, 1e-200)
        kernel /= np.maximum(kernel.sum((2, 3), keepdims=True), 1)
    return kernel


def _shares(initial: np.ndarray, kernel: np.ndarray, staying: np.ndarray) -> np.ndarray:
    """By group, year and band, from the renewal equation."""
    entries = np.einsum("gi,gitj->gtj", initial, kernel[:, 0])
    shares = np.einsum("gi,git->gti", initial, staying[:, 0])
    for year in range(1, steps := entries.shape[1]):
        entries[:, year:] += np.einsum("gi,gitj->gtj", entries[:, year], kernel[:, 1, :, : steps - year])
        shares[:, year:] += np.einsum("gi,git->gti", entries[:, year], staying[:, 1, :, : steps - year])
    return shares


def _matrix(ends: np.ndarray) -> np.ndarray:
    """Moves over years at risk. A band that a group is never in takes the whole network's row."""
    same = np.eye(ends.shape[-1])
    moves = ends.sum((1, 3)) * (1 - same)
    years = ends.sum((1, 4)) @ np.arange(ends.shape[3])
    counts = moves + same * np.maximum(years - moves.sum(-1), 0)[..., None]
    for fallback in (counts.sum(0), same):
        counts = np.where(counts.sum(-1, keepdims=True) > 0, counts, fallback)
    return counts / counts.sum(-1, keepdims=True)
