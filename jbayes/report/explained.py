"""The report's tables of why the forecast is as it is, of treatments, and of the plan."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from jbayes.report.sections import names
from jbayes.report.summaries import year_of
from jbayes.report.tables import Shown, shown

_FIRST_WORKS = 15


def tables(results: Mapping[str, pa.Table], keys: list[str], date: str) -> dict[str, Shown | None]:
    def of(name: str, titles: dict[str, str], *percent: str) -> Shown | None:
        return shown(results.get(name), titles, percent)

    def by_year(table: pa.Table) -> pa.Table:
        years = pa.array([str(year_of(moment)) for moment in table[date].to_pylist()], pa.string())
        return table.set_column(table.column_names.index(date), date, years)

    interval, treatments = "90% interval", results["treatment_effects"]
    is_shown = pc.or_(pc.greater(treatments["cases"], 0), pc.not_equal(treatments["treatment"], "found repair"))
    results = {
        **results,
        "treatment_effects": treatments.filter(is_shown if len(results["repairs"]) else pc.is_null(is_shown)),
    }
    if "plan_works" in results:
        first = by_year(results["plan_works"].slice(0, _FIRST_WORKS))
        first = first.set_column(0, keys[0], names(first, keys))
        results |= {"plan_works": first, "plan_spending": by_year(results["plan_spending"])}
    return {
        "processes": of("processes", {"process": "Process", "weight": "Weight", "pinball": "Score alone"}, "weight"),
        "calibration": of("calibration", {"adjustment": "Adjustment", "size": "Size"}),
        "effects": of("effects", {"of": "Of", "effect": "Effect", "q50": "Estimate", "q05 q95": interval}),
        "experts": of(
            "expert_weights",
            {
                "statement": "Statement",
                "family": "Family",
                "stated_q05 stated_q95": "Stated",
                "data_q05 data_q95": "Readings alone",
                "q05 q95": "Together",
                "prior_weight": "Experts' weight",
                "conflict": "Conflict",
            },
            "prior_weight",
        ),
        "passing": of(
            "backtest_passing",
            {
                "years_ahead": "Years ahead",
                "visits": "Visits",
                "forecast_share": "Forecast",
                "observed_share": "Observed",
            },
            "forecast_share",
            "observed_share",
        ),
        "treatments": of(
            "treatment_effects",
            {
                "treatment": "Treatment",
                "cases": "Cases",
                "before": "Before",
                "after_q50": "After",
                "after_q05 after_q95": "90% range",
                "pace_q50": "Pace after",
                "pace_q05 pace_q95": interval,
                "life_q50": "Life, years",
                "life_q05 life_q95": "90% range",
            },
        ),
        "spending": of(
            "plan_spending", {date: "Year", "budget": "Budget", "spent": "Spent", "works": "Works", "length": "Length"}
        ),
        "works": of(
            "plan_works",
            {
                keys[0]: "Section",
                date: "Year",
                "treatment": "Treatment",
                "condition": "Condition",
                "cost": "Cost",
                "benefit": "Benefit",
            },
        ),
    }


def overall(results: Mapping[str, pa.Table]) -> dict[str, Shown | None]:
    outlook, life = results["overall_outlook"], results["overall_life"]
    date = outlook.column_names[0]
    years = [str(year_of(x)) if x == x and x is not None else "" for x in outlook[date].to_pylist()]  # ages have none
    outlook = outlook.set_column(0, date, pa.array(years))
    titles = {date: "Year", "years_ahead": "Years ahead", "share": "Share", "q05 q95": "90% range"}
    titles["do_nothing_share"] = "With no works"
    found = {
        band: shown(outlook.filter(pc.equal(outlook["band"], band)), titles, ("share", "q05 q95", "do_nothing_share"))
        for band in ("Good", "Poor")
    }
    governed = life.drop_null().group_by("governing", use_threads=False).aggregate([("q50", "count"), ("q50", "mean")])
    found["governing"] = shown(
        governed, {"governing": "Measure", "q50_count": "Sections", "q50_mean": "Mean life, years"}
    )
    shares = {
        f"{kind}_{band}": f"{band.title()}, {kind}" for band in ("good", "poor") for kind in ("forecast", "observed")
    }
    tested = {"years_ahead": "Years ahead", "sections": "Sections"} | shares
    return found | {"backtest": shown(results.get("overall_backtest"), tested, tuple(shares))}
