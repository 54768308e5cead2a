"""Several measures of the same roads: Good needs every one Good, and Poor needs two Poor.

In normal scores, a measure's error is √ρ·common + √(1 − ρ)·(√r·the section's + √(1 − r)·its own). Given the first
two parts, the measures of a section are independent.
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float
from scipy.special import ndtr, ndtri

from jbayes import FitWarning
from jbayes.pavement.data import dates, positions, records, segments
from jbayes.pavement.data.dates import Moment
from jbayes.pavement.outputs import backtesting, outlook, remaining_life
from jbayes.pavement.outputs import bands as banding
from jbayes.pavement.outputs.bands import StatedBands
from jbayes.pavement.state import NetworkState, weights
from jbayes.tables.frames import NativeTable

# Gauss–Hermite nodes for the part of the error that the measures of a section share.
_SECTION, _SECTION_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_MOST_ERRORS = 2**16  # of each measure, from which their correlation is found
_CORRELATION_WORTH = 30  # visits, of the prior that there is none
_MOST_CORRELATION = 0.9


class Measures:
    """What `Rating` computes. Its sections are those that any of the networks has."""

    def __init__(self, measures: Sequence[tuple[NetworkState, StatedBands]]) -> None:
        self.measures, self.first = list(measures), measures[0][0]
        tables = [state.histories.keys.to_native() for state, _ in measures]
        for (state, bands), own in zip(measures, tables, strict=True):
            dates.check_alike(state.records.kind, self.first.records.kind, f"The network of {state.settings.value!r}")
            banding.check_three(outlook.band_edges(state, bands)[0])
            if own.column_names != tables[0].column_names:
                raise ValueError(
                    f"The networks name their sections by different columns: {tables[0].column_names} "
                    f"and {own.column_names}."
                )
        most_textual = max(tables, key=lambda table: sum(map(pa.types.is_string, table.schema.types)))
        tables = [records.keys_like(own, most_textual) for own in tables]
        every, by_chainage = pa.concat_tables(tables, promote_options="permissive"), bool(self.first.settings.chainage)
        if any(bool(state.settings.chainage) != by_chainage for state, _ in measures):
            raise ValueError("Either all of the networks must have chainage, or none.")
        precedence = -np.repeat(np.arange(len(tables)), list(map(len, tables))).astype(float)
        self.keys = segments.common(every, precedence) if by_chainage else positions.number(every)[0]
        frames = [nw.from_native(own, eager_only=True) for own in tables]
        # For each measure, its section for each of the common ones, and the reverse.
        self.sources = [segments.counterparts(self.keys, own, by_chainage) for own in frames]
        self.places = [segments.counterparts(own, self.keys, by_chainage) for own in frames]
        self._check_overlap()
        self.present = max(state.present() for state, _ in measures)

    def _check_overlap(self) -> None:
        has = np.array(self.sources) >= 0
        for (state, bands), own in zip(self.measures, has, strict=True):
            alone = np.sum(own & (has.sum(0) == 1))
            is_mostly_alone, is_minor = 2 * alone > own.sum(), 2 * own.sum() <= has.sum()
            if len(has) > 1 and is_mostly_alone and is_minor and not banding.is_last_resort(bands):
                message = f"{alone:,} of the {own.sum():,} sections of {state.settings.value!r} have no other measure."
                warnings.warn(f"{message} Are they named alike?", FitWarning, stacklevel=4)
                return

    def _spread(self, each: Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
        """By measure, with the sections along `axis` in their common order, and NaN where a measure lacks one."""
        found = np.array(
            [np.moveaxis(own, axis, -1)[..., source] for own, source in zip(each, self.sources, strict=True)], float
        )
        found = np.where(np.expand_dims(np.array(self.sources) < 0, tuple(range(1, found.ndim - 1))), np.nan, found)
        return np.moveaxis(found, -1, axis + 1)

    @cached_property
    def is_rated(self) -> Bool[np.ndarray, "measures sections"]:
        """Whether the measure was read in the section, and rates its type of pavement."""
        each = []
        for state, bands in self.measures:
            applies = ~np.isnan(outlook.band_edges(state, bands)[1][:, 0])
            each.append(1.0 * (applies & (state.histories.counts > 0)))
        found, is_last = self._spread(each) == 1, np.array([banding.is_last_resort(x) for _, x in self.measures])
        return found & ~(is_last[:, None] & found[~is_last].any(0))

    @cached_property
    def correlation(self) -> float:
        """Of the errors of two measures in one section and year, in forecasts from the start of their histories."""
        errors = []
        for (state, _), place in zip(self.measures, self.places, strict=True):
            visits, forecaster = state.histories.visits, state.forecaster
            later = np.flatnonzero(~visits.first & (place[visits.section] >= 0))
            later = later[positions.spaced(place[visits.section[later]]) * len(later) < _MOST_ERRORS]
            origin = np.flatnonzero(forecaster.origins.visit >= 0)[visits.head[later]]
            edges = visits.value[later] + forecaster.measure.tolerance * np.array([[-1], [1]])
            level = ndtr(forecaster.scores(origin, visits.time[later], edges)).mean(0).clip(0.001, 0.999)
            errors.append((place[visits.section[later]] + 1j * np.floor(visits.time[later]), ndtri(level)))
        products, count = 0.0, _CORRELATION_WORTH
        for (first, x), (second, y) in combinations(errors, 2):
            _, ours, theirs = np.intersect1d(first, second, return_indices=True)
            if len(ours) > 2 and x[ours].std() * y[theirs].std() > 0:
                products, count = products + len(ours) * np.corrcoef(x[ours], y[theirs])[0, 1], count + len(ours)
        return float(np.clip(products / count, 0, _MOST_CORRELATION))

    def _scores(self, years: int, start: Moment | None) -> Float[np.ndarray, "measures limits sections years"]:
        """The `outlook.band_scores` of each measure, and NaN where it does not rate a section."""
        each = [outlook.band_scores(x, bands, *x.together(start, self.present, years))[1] for x, bands in self.measures]
        return np.where(self.is_rated[:, None, :, None], self._spread(each, axis=1), np.nan)

    def _joint(self, scores: np.ndarray) -> np.ndarray:
        """The chances of Good, of not Poor and of no measure Poor. Scores are by measure and limit, or NaN."""
        shared, count = np.sqrt(self.correlation), np.sum(~np.isnan(scores[:, 0]), axis=0)
        found = np.zeros((3, *scores.shape[2:]))
        for node, weight in zip(_SECTION, _SECTION_WEIGHTS / _SECTION_WEIGHTS.sum(), strict=True):
            good, no_poor, one_poor = np.ones(count.shape), np.ones(count.shape), np.zeros(count.shape)
            for is_good, not_poor in np.nan_to_num(ndtr((scores - shared * node) / np.sqrt(1 - shared**2)), nan=1):
                good, no_poor, one_poor = (
                    good * is_good,
                    no_poor * not_poor,
                    one_poor * not_poor + no_poor * (1 - not_poor),
                )
            found += weight * np.array([good, no_poor + one_poor * (count > 1), no_poor])
        return np.where(count > 0, found, np.nan)

    def _table(self, section: np.ndarray, columns: Mapping[str, object]) -> NativeTable:
        keys = self.keys.to_native().take(section)
        front = dict(zip(keys.column_names, keys.columns, strict=True))
        for name in self.first.settings.keep:
            each = [
                state.kept()[name].take(pa.array(source[section], mask=source[section] < 0))
                for (state, _), source in zip(self.measures, self.sources, strict=True)
                if name in state.settings.keep
            ]
            front[name] = pc.coalesce(*(own.cast(each[0].type) for own in each))
        return self.first.native(front | dict(columns))

    def outlook(self, years: int, levels: Mapping[str, float], start: Moment | None) -> NativeTable:
        rated = self.is_rated.any(0)
        lengths = self._spread([state.histories.length for state, _ in self.measures])
        if self.first.settings.chainage:
            extents = self._spread([segments.lengths(state.histories.keys.to_native()) for state, _ in self.measures])
            lengths *= segments.lengths(self.keys.to_native()) / extents
        length = weights(lengths[np.argmax(~np.isnan(lengths), axis=0), np.arange(len(self.keys))][rated])
        scores = self._scores(years, start)[:, :, None, rated]

        def under(year: int) -> np.ndarray:
            rho = np.array([state.forecaster.common[year] for state, _ in self.measures]).reshape(-1, 1, 1, 1)
            return self._joint(outlook.given_common(scores[..., year], rho))[:2]

        first = self.first.year_zero(start, self.present)
        return outlook.shares(self.first, banding.GOOD_FAIR_POOR, under, None, length, first, years, levels)

    def chances(self, years: int, start: Moment | None) -> NativeTable:
        good, not_poor, _ = self._joint(self._scores(years, start))
        section, ahead = np.indices(good.shape).reshape(2, -1)
        first, kind = np.array(self.first.year_zero(start, self.present)), self.first.records.kind
        columns = {
            self.first.settings.date: self.first.dates(dates.anniversaries(first, ahead, kind)),
            "years_ahead": ahead,
            "measures": self.is_rated.sum(0)[section],
            **{
                f"chance_{name}": x.ravel().clip(0, 1)
                for name, x in dict(good=good, fair=not_poor - good, poor=1 - not_poor).items()
            },
        }
        return self._table(section, columns)

    def remaining_life(self, horizon: int, levels: Mapping[str, float], start: Moment | None) -> NativeTable:
        """Until any measure is Poor. The governing one is the likeliest to be so when the median life ends."""
        scores, years = np.minimum.accumulate(self._scores(horizon, start), axis=-1), np.arange(horizon + 1.0)
        rated, section = self.is_rated.any(0), np.arange(len(self.keys))
        ended = -ndtri(np.nan_to_num(self._joint(scores)[2], nan=0.5).clip(0, 1))
        lives = remaining_life.lives(ended, years, levels)
        at_end = np.minimum(np.sum(ended < 0, axis=1), horizon)
        governing = np.argmin(np.nan_to_num(scores[:, -1, section, at_end], nan=np.inf, posinf=99), axis=0)
        names = pa.array([state.settings.value for state, _ in self.measures])
        columns = {
            "measures": self.is_rated.sum(0),
            "governing": names.take(pa.array(governing, mask=~rated)),
            "already_past": rated & (ended[:, 0] > 0),
            **{name: np.where(rated, life, np.nan) for name, life in lives.items()},
            "capped": rated & (ended[:, -1] < 0),
        }
        return self._table(section, columns)

    def backtest(self, cutoff: Moment | None, horizon: int) -> NativeTable:
        """In each year after the cutoff, of the sections that had all their measures read. Later works are known."""
        if cutoff is None:
            cutoff = self.first.dates(
                np.array([max(backtesting.usual_cutoff(x.histories.visits) for x, _ in self.measures)])
            )[0]
        scores, actual = np.full((2, len(self.measures), 2, len(self.keys), horizon), np.nan)
        for k, ((state, bands), source) in enumerate(zip(self.measures, self.sources, strict=True)):
            tested, visits = (
                backtesting.held_back(state, cutoff, horizon, None, with_works=True)[0],
                state.histories.visits,
            )
            section, time = visits.section[tested.later], visits.time[tested.later]
            edges = outlook.band_edges(state, bands)[1][section].T
            year = np.ceil(time - dates.one(cutoff, state.records.kind, "cutoff")).astype(int) - 1
            own = np.full((2, 2, len(state.histories.keys) + 1, horizon), np.nan)  # the last stands for no section
            own[0][:, section, year] = tested.forecaster.scores(tested.origin, time, edges)
            own[1][:, section, year] = np.where(visits.value[tested.later] < edges, np.inf, -np.inf)
            scores[k], actual[k] = own[:, :, source]
        is_rated = self.is_rated[:, None, :, None]
        is_whole = np.all(~np.isnan(scores) | ~is_rated, axis=(0, 1)) & self.is_rated.T.any(axis=1, keepdims=True)
        year, counts = np.nonzero(is_whole)[1], is_whole.sum(0)
        columns = {"years_ahead": np.flatnonzero(counts) + 1, "sections": counts[counts > 0]}
        for name, own in ("forecast", scores), ("observed", actual):
            good, not_poor, _ = self._joint(np.where(is_rated, own, np.nan)[:, :, is_whole])
            for band, chance in ("good", good), ("poor", 1 - not_poor):
                totals = np.bincount(year, chance, horizon)
                columns[f"{name}_{band}"] = (totals[counts > 0] / counts[counts > 0]).round(12)
        return self.first.native(columns)
