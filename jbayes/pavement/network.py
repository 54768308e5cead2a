"""A fitted road network, and the tables that it gives."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import narwhals as nw
import numpy as np
from scipy.special import ndtr

from jbayes.pavement import catalogue as catalogues
from jbayes.pavement import pipeline, storage, thresholds
from jbayes.pavement.catalogue import Treatment
from jbayes.pavement.data import records
from jbayes.pavement.data.dates import Moment
from jbayes.pavement.data.positions import locate
from jbayes.pavement.outputs import (
    backtesting,
    changes,
    curve_tables,
    explanations,
    listings,
    maps,
    outlook,
    pooled,
    remaining_life,
    semi_markov,
    treatment_effects,
)
from jbayes.pavement.outputs.bands import StatedBands
from jbayes.pavement.planning import candidates, plans
from jbayes.pavement.settings import QUANTILES, Settings, levels, whole_years
from jbayes.pavement.state import NetworkState
from jbayes.pavement.thresholds import Threshold
from jbayes.tables import frames, keys

BANDS = (0.05, 0.5, 0.95)

Owner = TypeVar("Owner", bound="_HasWorks")


class _HasWorks(Protocol):
    def do_nothing(self) -> Self: ...


class Plan(NamedTuple):
    """The works that `Network.plan` chose."""

    works: Any  # a row a work
    spending: Any  # a row a year
    outlook: Any  # beside the do-nothing case
    budget: float  # in the dearest year
    network: "Network"  # with the works planned


def beside_do_nothing(owner: Owner, table: Callable[[Owner], Any], *columns: str) -> Any:
    """The table and, if works are planned, these of its columns as they would be without them."""
    found, untreated = table(owner), owner.do_nothing()
    if untreated is owner:
        return found
    without = frames.Table(table(untreated), "the table")
    more = {f"do_nothing_{name}": without.numbers(name) for name in columns if name in without.frame.columns}
    return frames.extend(frames.Table(found, "the table"), more)


class Network:
    """One measure of a road network. Every table comes back as the kind that went in, in the order of its keys."""

    def __init__(self, state: NetworkState) -> None:
        self._state = state

    @property
    def settings(self) -> Settings:
        """The arguments of `fit`, such as `section`, `date`, `value` and `worsens`."""
        return self._state.settings

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest value that a forecast can take."""
        measure = self._state.histories.measure
        low, high = sorted(self._state.values(np.array([measure.low, measure.high])).tolist())
        return low, high

    @property
    def input_rows(self) -> dict[str, int]:
        """How many rows of "surveys" and of "treatments" it was given, used or not."""
        given = self._state.records
        return {"surveys": len(given.surveys.keys), "treatments": len(given.treatments.keys)}

    def __len__(self) -> int:
        return len(self._state.histories.keys)

    def __repr__(self) -> str:
        labels, status = listings.statuses(self._state)
        counts = ", ".join(f"{n:,} {label}" for label, n in zip(labels, np.bincount(status), strict=False) if n)
        return f"<Network of {self.settings.value} in {len(self):,} sections: {counts}>"

    def forecast(
        self,
        when: Any = None,
        quantiles: Sequence[float] = QUANTILES,
        years: int = 10,
        threshold: Threshold | None = None,
        *,
        start: Moment | None = None,
    ) -> Any:
        """Quantiles of a reading, if only the planned works are done, and with a threshold the `chance_past` it.

        Args:
            when: a table with the section and date columns, whose rows come back in their order.
                Without it, there is a row for every section in each of the `years` after its last visit, or `start`.
        """
        checked = when, levels(quantiles), years, threshold, start
        return beside_do_nothing(self, lambda network: network._forecast(*checked), "q50", "chance_past")

    def _forecast(
        self, when: Any, named: dict[str, float], years: int, threshold: Threshold | None, start: Moment | None
    ) -> Any:
        state = self._state
        if when is None:
            origin, time = (
                x.ravel() for x in state.yearly(state.start(start), np.arange(whole_years(years, "years")) + 1)
            )
        else:
            table = frames.Table(when, "when")
            origin, time = self._asked(table)
        known = np.where(np.isnan(time), state.forecaster.origins.time[origin], time)
        columns = state.quantiles(origin, known, named)
        if threshold is not None:
            columns["chance_past"] = ndtr(-state.scores_within(origin, known, self._thresholds(threshold))).round(12)
        if when is None:
            ahead = np.tile(np.arange(int(years)) + 1, len(self))
            dated = {self.settings.date: state.dates(time), "years_ahead": ahead}
            return state.table(state.forecaster.origins.section[origin], dated | columns)
        frames.check_free(table.frame.columns, list(columns), table.name)
        return frames.extend(table, {name: np.where(np.isnan(time), np.nan, x) for name, x in columns.items()})

    def _thresholds(self, threshold: Threshold) -> np.ndarray:
        return thresholds.by_section(threshold, self._state.histories)

    def _asked(self, table: frames.Table) -> tuple[np.ndarray, np.ndarray]:
        state = self._state
        wanted = records.keys_like(records.read_keys(table, self.settings), state.histories.keys.to_native())
        time = state.records.times(table, self.settings.date, self.settings)
        section = locate(state.histories.keys, wanted, table.name)
        if np.any(section < 0):
            row = int(np.argmax(section < 0))
            raise ValueError(
                f"{np.sum(section < 0):,} rows of when are for sections that are not in the surveys, first row {row}: "
                f"{keys.describe(nw.from_native(wanted, eager_only=True), row)}."
            )
        return state.forecaster.origin(section, np.nan_to_num(time)), time

    def remaining_life(
        self,
        threshold: Threshold,
        horizon: int = 30,
        quantiles: Sequence[float] = QUANTILES,
        *,
        start: Moment | None = None,
    ) -> Any:
        """A row a section: quantiles of the years from its last visit, or `start`, until it is past the threshold."""
        checked = self._thresholds(threshold), whole_years(horizon, "horizon"), levels(quantiles)
        return beside_do_nothing(self, lambda network: remaining_life.table(network._state, *checked, start), "q50")

    def chance_past(self, threshold: Threshold, years: int = 10, *, start: Moment | None = None) -> Any:
        """A row a section and year of the outlook, from 0: the chance of a reading past the threshold."""
        checked = self._thresholds(threshold), whole_years(years, "years"), start
        return beside_do_nothing(self, lambda network: remaining_life.chances(network._state, *checked), "chance_past")

    def outlook(
        self, bands: StatedBands, years: int = 10, quantiles: Sequence[float] = BANDS, *, start: Moment | None = None
    ) -> Any:
        """A row a year and band: its share of the network's length, from the latest survey or `start`.

        Args:
            bands: `Bands`, a list of limits from best to worst, or a dict of either by family.
        """
        checked = bands, whole_years(years, "years"), levels(quantiles), start
        return beside_do_nothing(self, lambda network: outlook.table(network._state, *checked), "share")

    def do_nothing(self) -> "Network":
        """The same, without the works that are dated after the latest survey. It is this very one if there are none."""
        state, is_planned = self._state, self._state.is_planned
        if not is_planned.any():
            return self
        origins = state.forecaster.origins.take(~is_planned)
        return Network(state._replace(forecaster=state.forecaster._replace(origins=origins)))

    def treatments(
        self, threshold: Threshold | None = None, horizon: int = 30, catalogue: Sequence[Treatment] = ()
    ) -> Any:
        """A row a type of treatment: the value after it, the road's pace then, and its life until the threshold."""
        limits = None if threshold is None else self._thresholds(threshold)
        return treatment_effects.table(
            self._state, limits, whole_years(horizon, "horizon"), catalogues.listed(catalogue)
        )

    def plan(
        self,
        catalogue: Sequence[Treatment],
        bands: StatedBands,
        budget: float | Sequence[float] | None = None,
        years: int = 10,
        *,
        target: float | None = None,
        by: int | None = None,
        horizon: int | None = None,
        start: Moment | None = None,
    ) -> Plan:
        """Choose at most one work for each section: those with the most expected benefit, or that hold a target.

        Args:
            catalogue: the treatments to choose from, each with its cost.
            bands: as in `outlook`. A work's benefit is its length times the years that it gains in each better band.
            budget: for each year, as one number or a number a year. What a year does not spend is lost.
            target: in place of a budget, the most of the length that may be expected in the worst band, such as 0.05.
            by: the year from which the target holds. By default it is halfway through.
            horizon: the years over which benefits count, if more than `years`.

        >>> network.plan([Treatment("overlay", cost=150_000)], federal_bands("iri", "m/km"), budget=2e6).works
        """
        state, catalogue, years = self._state, catalogues.listed(catalogue), whole_years(years, "years")
        horizon, by = whole_years(horizon or years, "horizon"), whole_years(by or -(-years // 2), "by")
        budgets = plans.checked(state, catalogue, budget, target, years, by, horizon)
        found, rated, worst = candidates.find(state, catalogue, bands, years, horizon, start)
        if target is None:
            works = plans.within_budget(found, state, budgets)
        else:
            works = plans.for_target(found, state, rated, worst, target, by)
            budgets = np.full(years, plans.spent(works, years).max())
        planned = Network(plans.carried_out(state, catalogue, works.section, works.time, works.treatment))
        shares = planned.outlook(bands, horizon, start=start)
        if planned.do_nothing() is planned:
            table = frames.Table(shares, "the outlook")
            shares = frames.extend(table, {"do_nothing_share": table.numbers("share")})
        return Plan(*plans.tables(state, catalogue, works, budgets, start), shares, float(budgets.max()), planned)

    def changes(self, earlier: "Network", years: int = 5) -> Any:
        """A row for each section whose forecast, so many years on, differs from the earlier network's: its `cause`."""
        if not isinstance(earlier, Network):
            raise TypeError(f"earlier must be a fitted network, not a {type(earlier).__name__}.")
        return changes.table(self._state, earlier._state, whole_years(years, "years"))

    def geojson(self, table: Any = None) -> dict[str, Any]:
        """A feature collection for `json.dump`, with a feature for each row of a table of sections, or `sections()`."""
        return maps.geojson(self._state, self.sections() if table is None else table)

    def semi_markov(
        self, bands: StatedBands, years: int = 30, by: str | None = "family", *, start: Moment | None = None
    ) -> semi_markov.SemiMarkov:
        """Holding times, successors, shares and the yearly Markov matrix, by "family", "section" or None for all."""
        return semi_markov.tables(self.do_nothing()._state, bands, whole_years(years, "years"), by, start)

    def curves(self, years: int | None = None) -> Any:
        """A row a section: its deterministic curve's formula and coefficients. With `years`, its value in each."""
        return curve_tables.table(self._state, None if years is None else whole_years(years, "years"))

    def regression(self, quantiles: Sequence[float] = BANDS, prior: Any = None) -> Any:
        """A row a family and parameter: the pooled regression on age and the covariates, as in `models.linear`."""
        return pooled.table(self._state, levels(quantiles), prior)

    def backtest(
        self,
        cutoff: Moment | None = None,
        horizon: int = backtesting.HORIZON,
        *,
        threshold: Threshold | None = None,
        progress: bool | None = None,
    ) -> backtesting.Backtest:
        """Fit again on the rows up to the cutoff, and score the next years' visits beside three simple rules.

        Args:
            threshold: a limit, for the table of forecast and observed shares past it.
        """
        limits = None if threshold is None else self._thresholds(threshold)
        return backtesting.run(self._state, cutoff, whole_years(horizon, "horizon"), limits, progress)

    @property
    def verdict(self) -> str:
        """A sentence on how the forecast did in the default `backtest`, or on why there was none."""
        return self._state.verdict.text

    def processes(self) -> Any:
        """A row a deterioration process that suits the readings: its `weight`, and its own `pinball` loss."""
        return explanations.processes(self._state)

    def calibration(self) -> Any:
        """A row for each `adjustment` that is made to the blend of the processes, with its `size`."""
        return explanations.calibration(self._state)

    def effects(self) -> Any:
        """The yearly rate of each family's usual road, and the effect of each covariate on it, with 90% intervals."""
        return explanations.effects(self._state)

    def experts(self) -> Any:
        """A row a statement: what was said, what the readings alone say, the result, the weights and any `conflict`."""
        return explanations.experts(self._state)

    def influence(self) -> Any:
        """A row a section: its yearly rate by the prior, by its own readings alone and as forecast, with weights."""
        return explanations.influence(self._state)

    def sections(self) -> Any:
        """A row a section: its family, length, visits, last reading and status."""
        return listings.sections(self._state)

    def readings(self) -> Any:
        """A row a visit that was used, with its history."""
        return listings.readings(self._state)

    def repairs(self) -> Any:
        """A row for each recorded treatment that restores the measure, and each repair that was found."""
        return listings.repairs(self._state)

    def audit(self) -> Any:
        """A row for each input row that was dropped or merged or that starts a new history, with the reason."""
        return listings.audit(self._state)

    def update(
        self,
        more: Any = None,
        treatments: Any = None,
        *,
        distinct_sections: bool = False,
        backtest: bool | None = None,
        progress: bool | None = None,
    ) -> "Network":
        """A new network, equal to a fit of the old rows followed by these. New sections are welcome."""
        settings = replace(
            self.settings,
            distinct_sections=self.settings.distinct_sections or bool(distinct_sections),
            backtest=self.settings.backtest if backtest is None else bool(backtest),
        )
        state = pipeline.learn(self._state.records.followed_by(more, treatments, settings), settings, progress)
        return Network(backtesting.checked(state, progress))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which replaces an earlier one only once it is whole."""
        storage.save(self._state, path)


def load(path: str | os.PathLike[str]) -> Network:
    """The network that `Network.save` wrote."""
    return Network(storage.load(path))
