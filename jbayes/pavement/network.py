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
from jbayes.pavement.outputs.semi_markov import SemiMarkov
from jbayes.pavement.planning import candidates, plans
from jbayes.pavement.settings import QUANTILES, Settings, levels, whole_years
from jbayes.pavement.state import NetworkState
from jbayes.pavement.thresholds import Threshold
from jbayes.tables import frames, keys
from jbayes.tables.frames import NativeTable

OUTLOOK_QUANTILES = (0.05, 0.5, 0.95)

Owner = TypeVar("Owner", bound="_HasWorks")


class _HasWorks(Protocol):
    def do_nothing(self) -> Self: ...


class Plan(NamedTuple):
    """The works that `Network.plan` chose.

    Attributes:
        works: A row for each work: the section, the date, `years_ahead`, `treatment`, `length`, the `condition` before
            it, `cost`, `benefit` and `benefit_per_cost`.
        spending: A row for each year: the date, `years_ahead`, `budget`, `spent`, `works` and `length`.
        outlook: The table of `Network.outlook` with the works done, and the `do_nothing_share`.
        budget: The budget of the dearest year.
        network: The network with the works planned, from which any other table can be had.
    """

    works: NativeTable
    spending: NativeTable
    outlook: NativeTable
    budget: float
    network: "Network"


def beside_do_nothing(owner: Owner, table: Callable[[Owner], NativeTable], *columns: str) -> NativeTable:
    """The table and, if works are planned, these of its columns as they would be without them."""
    found, untreated = table(owner), owner.do_nothing()
    if untreated is owner:
        return found
    without = frames.Table(table(untreated), "the table")
    more = {f"do_nothing_{name}": without.numbers(name) for name in columns if name in without.frame.columns}
    return frames.extend(frames.Table(found, "the table"), more)


class Network:
    """One measure of a road network, as `fit` or `load` gives it.

    Every table comes back as the kind that went in. A row for a section starts with the section's columns, and sections
    are in the order of those. "The date" and "the value" are columns that are named as in the surveys.

    A treatment that is dated after the latest survey is planned. Where there are such works, forecasts include them,
    and have columns such as `do_nothing_q50` beside their own.
    """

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
        """The number of rows of "surveys" and of "treatments" that the network was given, used or not."""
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
        when: NativeTable | None = None,
        quantiles: Sequence[float] = QUANTILES,
        years: int = 10,
        threshold: Threshold | None = None,
        *,
        start: Moment | None = None,
    ) -> NativeTable:
        """Forecast the sections' readings, if only the planned works are done.

        Args:
            when: A table with the section and date columns, whose rows come back in their order. Without it, there is a
                row for each section and year.
            quantiles: The levels of the quantiles, each of which gives a column such as `q05`.
            years: The number of years to forecast, if there is no `when`.
            threshold: A value of the measure, or a dict of them with every family, in which None is a family that has
                no limit.
            start: One date or year from which to count for all sections. By default each counts from its last visit, or
                from a later treatment that is not planned.

        Returns:
            The section, the date and `years_ahead`, or else the columns of `when`, and then the quantiles. A threshold
            adds `chance_past`, the chance of a worse reading, which is NaN for a family that has no limit.

        Example:
            >>> network.forecast(years=3, quantiles=[0.05, 0.95], threshold=2.7).columns.tolist()
            ['section', 'date', 'years_ahead', 'q05', 'q95', 'chance_past']
        """
        checked = when, levels(quantiles), years, threshold, start
        return beside_do_nothing(self, lambda network: network._forecast(*checked), "q50", "chance_past")

    def _forecast(
        self,
        when: NativeTable | None,
        named_levels: dict[str, float],
        years: int,
        threshold: Threshold | None,
        start: Moment | None,
    ) -> NativeTable:
        state = self._state
        if when is None:
            by_section_and_year = state.yearly(state.start(start), np.arange(whole_years(years, "years")) + 1)
            origin, time = (x.ravel() for x in by_section_and_year)
        else:
            table = frames.Table(when, "when")
            origin, time = self._asked(table)
        known = np.where(np.isnan(time), state.forecaster.origins.time[origin], time)
        columns = state.quantiles(origin, known, named_levels)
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
        """The origin and the time of each row of `when`."""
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
    ) -> NativeTable:
        """Give the years until each section is past a threshold.

        The chance that a life is over by some year is the greatest chance, up to then, of a reading past the threshold.

        Args:
            threshold: A value of the measure, or a dict of them with every family, in which None is a family that has
                no limit.
            horizon: The most years that a life can be.
            quantiles: The levels of the quantiles, each of which gives a column such as `q05`.
            start: One date or year from which to count for all sections. By default each counts from its last visit, or
                from a later treatment that is not planned.

        Returns:
            A row for each section: `last_date`, `last_value`, `start_date`, the median `condition` then, whether that
            is `already_past`, the quantiles in years, `horizon`, whether the median is `capped` by it, and
            `chance_within_horizon`. For a family that has no limit, the quantiles and the chance are NaN and both flags
            are false.

        Example:
            >>> life = network.remaining_life({"asphalt": 2.7, "composite": 2.7, "concrete": 3.0})
            >>> len(life), float(life["q50"].max())
            (40, 30.0)
        """
        checked = self._thresholds(threshold), whole_years(horizon, "horizon"), levels(quantiles)
        return beside_do_nothing(self, lambda network: remaining_life.table(network._state, *checked, start), "q50")

    def chance_past(self, threshold: Threshold, years: int = 10, *, start: Moment | None = None) -> NativeTable:
        """Give each section's chance of a reading past a threshold, in each year of the outlook.

        Args:
            threshold: A value of the measure, or a dict of them with every family, in which None is a family that has
                no limit.
            years: The number of years after year 0.
            start: The date or year of year 0. By default each section has the anniversary of its own last visit or
                treatment that falls in the year of the latest survey.

        Returns:
            A row for each section and year from 0: the date, `years_ahead` and `chance_past`, which is NaN for a family
            that has no limit.

        Example:
            >>> network.chance_past(2.7, years=2)["years_ahead"].tolist()[:3]
            [0, 1, 2]
        """
        checked = self._thresholds(threshold), whole_years(years, "years"), start
        return beside_do_nothing(self, lambda network: remaining_life.chances(network._state, *checked), "chance_past")

    def outlook(
        self,
        bands: StatedBands,
        years: int = 10,
        quantiles: Sequence[float] = OUTLOOK_QUANTILES,
        *,
        start: Moment | None = None,
    ) -> NativeTable:
        """Forecast the share of the network's length that is in each condition band.

        Args:
            bands: `Bands`, a list of limits from best to worst, or a dict of either by family. None leaves a family
                out.
            years: The number of years after year 0.
            quantiles: The levels of the quantiles, each of which gives a column such as `q05`.
            start: The date or year of year 0. By default it is that of the latest survey, or with ages each section's
                last visit.

        Returns:
            A row for each year from 0 and each band: the date, `years_ahead`, `band`, the expected `share`, its
            quantiles, and `band_length`.

        Example:
            >>> network.outlook(bands, years=5)["band"].tolist()[:3]
            ['Good', 'Fair', 'Poor']
        """
        checked = bands, whole_years(years, "years"), levels(quantiles), start
        return beside_do_nothing(self, lambda network: outlook.table(network._state, *checked), "share")

    def do_nothing(self) -> "Network":
        """Leave out the planned works, which are those dated after the latest survey.

        Returns:
            The network without them. It is this very one if there are none.

        Example:
            >>> network.do_nothing() is network
            True
        """
        state, is_planned = self._state, self._state.is_planned
        if not is_planned.any():
            return self
        origins = state.forecaster.origins.take(~is_planned)
        return Network(state._replace(forecaster=state.forecaster._replace(origins=origins)))

    def treatments(
        self, threshold: Threshold | None = None, horizon: int = 30, catalogue: Sequence[Treatment] = ()
    ) -> NativeTable:
        """Say what each type of treatment does, on the roads that it was used on.

        Args:
            threshold: A value of the measure, or a dict of them with every family, in which None is a family that has
                no limit. Each road's life ends at its own family's, and roads that have none are left out of the life.
            horizon: The most years that a life can be.
            catalogue: More types to show, whose effects are stated.

        Returns:
            A row for each `treatment`: its `cases`, the median reading `before`, and the 5%, 50% and 95% points of the
            reading after it (`after_q05` and so on) and of the road's pace then, over the pace after the usual
            treatment (`pace_q05`). A threshold adds those of the years until it is passed (`life_q05`).

        Example:
            >>> seal = jb.pavement.Treatment("seal", restores=0.3)
            >>> network.treatments(threshold=2.7, catalogue=[seal])["treatment"].tolist()
            ['found repair', 'seal']
        """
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
            catalogue: The treatments to choose from, each with its cost.
            bands: As in `outlook`. A work's benefit is its length times the years that it gains in each better band.
            budget: What each year may spend, as one number or a number a year. What a year does not spend is lost.
            years: The number of years in which works are done.
            target: In place of a budget, the most of the length that may be expected in the worst band, such as 0.05.
            by: The year from which the target holds. By default it is halfway through.
            horizon: The years over which benefits count, if more than `years`.
            start: The date on whose anniversaries works are done. It is that of the latest survey, unless a later one
                is given.

        Returns:
            The `Plan`, with its works, its spending and its outlook.

        Example:
            >>> overlay = jb.pavement.Treatment("overlay", cost=100_000)
            >>> plan = network.plan([overlay], bands, budget=250_000, years=3)
            >>> plan.spending["works"].tolist()
            [2, 2, 2]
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

    def changes(self, earlier: "Network", years: int = 5) -> NativeTable:
        """List the sections whose forecast differs from an earlier network's, with the largest worsening first.

        Args:
            earlier: The network to compare with, such as the one that `update` was called on.
            years: How long after the latest survey the forecasts are compared.

        Returns:
            A row for each such section: the `cause`, the date, `previous_q50` and `q50`.

        Example:
            >>> network.changes(network).columns.tolist()
            ['section', 'cause', 'date', 'previous_q50', 'q50']
        """
        if not isinstance(earlier, Network):
            raise TypeError(f"earlier must be a fitted network, not a {type(earlier).__name__}.")
        return changes.table(self._state, earlier._state, whole_years(years, "years"))

    def geojson(self, table: NativeTable | None = None) -> dict[str, Any]:
        """Put a table of sections on a map. The network must have been fitted with a `location`.

        Args:
            table: Any table with the section columns. By default it is `sections()`.

        Returns:
            A feature collection for `json.dump`, with a feature for each row and its columns as properties.

        Example:
            >>> placed = roads.assign(longitude=-93.1, latitude=45.0)
            >>> columns = dict(section="section", date="date", value="iri", worsens="up", backtest=False)
            >>> mapped = jb.pavement.fit(placed, **columns, location=["longitude", "latitude"])
            >>> mapped.geojson()["features"][0]["geometry"]
            {'type': 'Point', 'coordinates': [-93.1, 45.0]}
        """
        return maps.geojson(self._state, self.sections() if table is None else table)

    def semi_markov(
        self, bands: StatedBands, years: int = 30, by: str | None = "family", *, start: Moment | None = None
    ) -> SemiMarkov:
        """Derive a semi-Markov model over condition bands, in yearly steps, for roads that get no more work.

        Args:
            bands: `Bands`, a list of limits from best to worst, or a dict of either by family. A family whose
                bands are None is left out.
            years: The number of years that the model covers.
            by: "family" or "section" for a model of each, or None for one of the whole network.
            start: The date or year of year 0. By default it is that of the latest survey, or with ages each section's
                last visit.

        Returns:
            The four tables of a `SemiMarkov`.

        Example:
            >>> network.semi_markov(bands, years=10, by=None).matrix.columns.tolist()
            ['family', 'band', 'next_band', 'probability']
        """
        return semi_markov.tables(self.do_nothing()._state, bands, whole_years(years, "years"), by, start)

    def curves(self, years: int | None = None) -> NativeTable:
        """Give each section's forecast as one deterministic curve, for a system that takes a formula.

        A named curve has its coefficients at their posterior means. The default model gives the power curve that meets
        its median at the start and ten years on.

        Args:
            years: The number of years for which to give the curve's values, in place of its coefficients.

        Returns:
            A row for each section: `curve`, `formula`, the date of `age_zero` and the coefficients. With `years`, a row
            for each section and year from 0: the date, `curve_age` and the value.

        Example:
            >>> network.curves().columns.tolist()
            ['section', 'curve', 'formula', 'age_zero', 'initial', 'change', 'exponent']
        """
        return curve_tables.table(self._state, None if years is None else whole_years(years, "years"))

    def regression(
        self, quantiles: Sequence[float] = OUTLOOK_QUANTILES, prior: pooled.RegressionPrior = None
    ) -> NativeTable:
        """Regress each family's pooled readings on age and the covariates, as `models.linear` does.

        The coefficients' spreads are widened, because a section's visits are not independent.

        Args:
            quantiles: The levels of the quantiles, each of which gives a column such as `q05`.
            prior: A `NormalInverseGamma`. By default it is diffuse.

        Returns:
            A row for each `family` and `parameter`: `mean`, `sd`, the quantiles, `visits` and `status`.

        Example:
            >>> network.regression()["parameter"].tolist()[:3]
            ['intercept', 'history_age', 'sigma']
        """
        return pooled.table(self._state, levels(quantiles), prior)

    def backtest(
        self,
        cutoff: Moment | None = None,
        horizon: int = backtesting.HORIZON,
        *,
        threshold: Threshold | None = None,
        progress: bool | None = None,
    ) -> backtesting.Backtest:
        """Fit again on the rows up to a cutoff, and score the forecasts of later visits beside three simple rules.

        Args:
            cutoff: The last date or year to learn from. By default about 30% of the repeat visits are held back.
            horizon: The years after the cutoff whose visits are forecast.
            threshold: A value of the measure, or a dict of them with every family, in which None is a family that has
                no limit. It adds the table of forecast and observed shares past it.
            progress: Whether to show a bar. By default one appears on long work in a terminal or notebook.

        Returns:
            The `Backtest`, with its scores and its verdict.

        Example:
            >>> network.backtest().scores["method"].tolist()
            ['jbayes', 'last value', 'last value plus the usual rate', 'a line a section']
        """
        limits = None if threshold is None else self._thresholds(threshold)
        return backtesting.run(self._state, cutoff, whole_years(horizon, "horizon"), limits, progress)

    @property
    def verdict(self) -> str:
        """A sentence on how the forecast did in the default `backtest`, or on why there was none."""
        return self._state.verdict.text

    def processes(self) -> NativeTable:
        """Say how the forecast blends the deterioration processes that suit the readings.

        Returns:
            A row for each `process`: its `weight`, the `pinball` loss that it would have alone, and whether its search
            `converged`.

        Example:
            >>> network.processes()["process"].tolist()
            ['drift', 'empirical rule']
        """
        return explanations.processes(self._state)

    def calibration(self) -> NativeTable:
        """List the adjustments that are made to the blend of the processes.

        Returns:
            A row for each `adjustment`, with its `size`.

        Example:
            >>> network.calibration()["adjustment"].tolist()
            ['widening towards better', 'widening towards worse', "doubt about the network's pace"]
        """
        return explanations.calibration(self._state)

    def effects(self) -> NativeTable:
        """Give the yearly rate of each family's usual road, and the effect of each covariate on a rate.

        Returns:
            A row for each family and then each covariate: the `effect`, what it is `of`, and its `q05`, `q50` and
            `q95`.

        Example:
            >>> network.effects()["of"].tolist()
            ['asphalt', 'composite', 'concrete']
        """
        return explanations.effects(self._state)

    def experts(self) -> NativeTable:
        """Set what the experts said beside what the readings say.

        Returns:
            A row for each `statement`: its `family` and number of `experts`; the range that was stated (`stated_q05`,
            `stated_q95`), that of the readings alone (`data_q05` and so on) and the result (`q05`); `prior_weight` and
            `data_weight`; and whether there is a `conflict`.

        Example:
            >>> columns = dict(section="section", date="date", value="iri", worsens="up", backtest=False)
            >>> advised = jb.pavement.fit(roads, **columns, prior={"rate": (0.02, 0.08)})
            >>> advised.experts()[["statement", "conflict"]].values.tolist()
            [['rate', False]]
        """
        return explanations.experts(self._state)

    def influence(self) -> NativeTable:
        """Say how far each section's forecast rests on its own readings, and how far on the network's.

        Returns:
            A row for each section: the `readings` in its history; the yearly rate of a like road at the usual pace
            (`prior_rate`), of its own readings (`data_rate`) and of the forecast (`rate`); `prior_weight` and
            `data_weight`.

        Example:
            >>> network.influence().columns.tolist()
            ['section', 'readings', 'prior_rate', 'data_rate', 'rate', 'prior_weight', 'data_weight']
        """
        return explanations.influence(self._state)

    def sections(self) -> NativeTable:
        """List the sections, with what was read of each.

        Returns:
            A row for each section: `family`, `length`, `visits`, `histories`, `last_date`, `last_value` and `status`.

        Example:
            >>> network.sections()["status"].tolist()[:2]
            ['ok', 'ok']
        """
        return listings.sections(self._state)

    def readings(self) -> NativeTable:
        """List the visits that were used. A history is a section's visits between two repairs.

        Returns:
            A row for each visit: the date, the value, the `runs` that it averages, its `history` (from 1),
            `history_age` and `age_known`.

        Example:
            >>> network.readings().columns.tolist()
            ['section', 'date', 'iri', 'runs', 'history', 'history_age', 'age_known']
        """
        return listings.readings(self._state)

    def repairs(self) -> NativeTable:
        """List the recorded treatments that restore the measure, and the repairs that were found in the readings.

        Returns:
            A row for each: the date, its `source` ("recorded" or "found"), `treatment`, `value_before` and
            `value_after`.

        Example:
            >>> set(network.repairs()["source"])
            {'found'}
        """
        return listings.repairs(self._state)

    def audit(self) -> NativeTable:
        """List the input rows that were not used as they stood.

        Returns:
            A row for each: the date, `input_table`, `input_row` (from 0), the `action` ("dropped", "merged", or "split"
            where it starts a new history) and the `reason`. Where treatments have types, it has the `treatment` too.

        Example:
            >>> set(network.audit()["action"])
            {'split'}
        """
        return listings.audit(self._state)

    def update(
        self,
        more: NativeTable | None = None,
        treatments: NativeTable | None = None,
        *,
        distinct_sections: bool = False,
        backtest: bool | None = None,
        progress: bool | None = None,
    ) -> "Network":
        """Fit the network again with more rows, which may be of new sections.

        Args:
            more: New surveys, with the same columns as the old.
            treatments: New treatments.
            distinct_sections: Whether the ids are different roads even though few were surveyed twice.
            backtest: Whether to run the default backtest. By default it is as it was for this network.
            progress: Whether to show a bar. By default one appears on long work in a terminal or notebook.

        Returns:
            A new network, equal to a fit of the old rows followed by these.

        Example:
            >>> new = pd.DataFrame({"section": ["R02-01"], "date": "2025-07-01", "iri": 1.3, "family": "asphalt"})
            >>> len(network), len(network.update(new))
            (40, 41)
        """
        settings = replace(
            self.settings,
            distinct_sections=self.settings.distinct_sections or bool(distinct_sections),
            backtest=self.settings.backtest if backtest is None else bool(backtest),
        )
        state = pipeline.learn(self._state.records.followed_by(more, treatments, settings), settings, progress)
        return Network(backtesting.checked(state, progress))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows and all that was learned to one file, which holds no code.

        Args:
            path: Where to write. An earlier file is replaced only once the new one is whole.

        Example:
            >>> network.save("roads.jbayes")
        """
        storage.save(self._state, path)


def load(path: str | os.PathLike[str]) -> Network:
    """Read a network that `Network.save` wrote. One in an earlier format is fitted again from its rows.

    Args:
        path: The file.

    Returns:
        The network.

    Example:
        >>> network.save("roads.jbayes")
        >>> len(jb.pavement.load("roads.jbayes"))
        40
    """
    return Network(storage.load(path))
