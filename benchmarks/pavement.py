"""The skill, calibration and speed of `jb.pavement` on real networks.

    python -m benchmarks.pavement --data FOLDER [skill] [calibration] [agreement] [speed] [planning]

FOLDER holds `ltpp/`, with tables from the FHWA's InfoPave, and `mndot/panel.csv`, from the panel of Yokoo, Marasteanu
and Levinson (2019), doi:10.32866/5771.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import jbayes as jb

LTPP_KEY = ["STATE_CODE", "SHRP_ID"]
OVERLAYS = [19, 20, 43, 45, 46, 47, 51, 55, 56, 58, 60, 61]  # IMP_TYPE
SLAB_WORK, SEALS = [7, 12], [28, 29, 31, 32, 33]
CUTOFFS = {
    "LTPP IRI": [1994, 1997, 2000, 2003, 2008],
    "LTPP cracking": [1996, 1999, 2001, 2003],
    "MnDOT IRI": [2006, 2007, 2009, 2011],
    "MnDOT RQI": [2007, 2009, 2011],
}
LIMITS = {"LTPP IRI": jb.pavement.federal_bands("iri", "m/km"), "MnDOT IRI": jb.pavement.federal_bands("iri", "in/mi")}
FIGURE = Path(__file__).resolve().parents[1] / "docs" / "images" / "pavement-calibration.png"


def read(data, name):
    """The raw table of a network's measure, and the other arguments of `fit`."""
    if name.startswith("MnDOT"):
        value, worsens = ("AVG_IRI", "up") if name.endswith("IRI") else ("RQI", "down")
        roles = dict(section="SECNUM", date="YEAR", value=value, worsens=worsens, family="PAVETYPE", length="LENGTH")
        return pd.read_csv(data / "mndot" / "panel.csv"), roles
    file, date, value, restoring = {
        "LTPP IRI": ("MON_HSS_PROFILE_SECTION", "VISIT_DATE", "MRI", OVERLAYS + SLAB_WORK),
        "LTPP cracking": ("MON_DIS_AC_CRACK_INDEX", "SURVEY_DATE", "HPMS16_CRACKING_PERCENT_AC", OVERLAYS + SEALS),
    }[name]
    surveys, works = (
        pd.read_csv(data / "ltpp" / f"{x}.csv", dtype={"SHRP_ID": str}) for x in (file, "CONSTRUCTION_HIST")
    )
    treated = dict(treatments=works, treatment_date="IMP_DATE", treatment_type="IMP_TYPE", restoring=restoring)
    return surveys, dict(section=LTPP_KEY, date=date, value=value, worsens="up", **treated)


def fitted(data, name):
    surveys, roles = read(data, name)
    return jb.pavement.fit(surveys, **roles, backtest=False)


def skill(data):
    """The pinball loss over the best simple rule's, and the share inside the 90% interval, in the next six years."""
    rows = []
    for name, cutoffs in CUTOFFS.items():
        network = fitted(data, name)
        for cutoff in cutoffs:
            scores = network.backtest(cutoff).scores.set_index("method")
            ours, best = scores.loc["jbayes"], scores.pinball.drop("jbayes").min()
            rows.append((name, str(cutoff), int(ours.visits), ours.pinball, ours.pinball / best, ours.cover90))
    return pd.DataFrame(rows, columns=["network", "cutoff", "visits", "pinball", "of the best rule", "cover90"])


def calibration(data):
    """The chance of passing an IRI limit within five years, against the reading nearest to five years on."""
    surveys, roles = read(data, "LTPP IRI")
    works, outcomes = roles.pop("treatments"), []
    readings = jb.pavement.fit(surveys, treatments=works, **roles, backtest=False).readings()
    for cutoff in pd.to_datetime([str(year) for year in CUTOFFS["LTPP IRI"]]):
        known = surveys[pd.to_datetime(surveys.VISIT_DATE) <= cutoff], works[pd.to_datetime(works.IMP_DATE) <= cutoff]
        network = jb.pavement.fit(known[0], treatments=known[1], **roles, backtest=False)
        last = readings[cutoff >= readings.VISIT_DATE].groupby(LTPP_KEY).tail(1)
        later = readings[cutoff < readings.VISIT_DATE].merge(last, on=[*LTPP_KEY, "history"], suffixes=("", "_last"))
        later["off"] = ((later.VISIT_DATE - later.VISIT_DATE_last).dt.days / 365.25 - 5).abs()
        nearest = later[later.off <= 1].sort_values("off").drop_duplicates(LTPP_KEY)
        for limit in LIMITS["LTPP IRI"].limits:
            both = network.remaining_life(limit, horizon=5).query("not already_past").merge(nearest, on=LTPP_KEY)
            outcomes.append(pd.DataFrame({"chance": both.chance_within_horizon, "passed": limit < both.MRI}))
    outcomes = pd.concat(outcomes, ignore_index=True)
    bins = pd.cut(outcomes.chance, [0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1], include_lowest=True)
    table = outcomes.groupby(bins, observed=True).agg(
        cases=("chance", "size"), forecast=("chance", "mean"), observed=("passed", "mean")
    )
    draw(table)
    return table


def draw(table):
    from matplotlib.figure import Figure
    from scipy import stats

    passed = table.observed * table.cases
    low, high = stats.beta(passed + 0.5, table.cases - passed + 0.5).interval(0.9)
    figure = Figure(figsize=(4.8, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], color="0.6", linewidth=1, label="Perfect calibration")
    errors = 100 * np.abs([table.observed - low, high - table.observed])
    axes.errorbar(100 * table.forecast, 100 * table.observed, errors, fmt="o", label="LTPP, with 90% intervals")
    axes.set(xlabel="Forecast chance (%)", ylabel="Sections that passed (%)", aspect="equal")
    axes.set_title("Passing 95 or 170 in/mi within five years")
    axes.legend(frameon=False)
    figure.savefig(FIGURE, dpi=110)


def agreement(data):
    """The largest gap over 30 years between the semi-Markov shares and the outlook's."""
    rows = []
    for name, bands in LIMITS.items():
        network = fitted(data, name)
        gap = network.semi_markov(bands, by=None).shares.share - network.outlook(bands, years=30).share
        rows.append((name, gap.abs().max()))
    return pd.DataFrame(rows, columns=["network", "largest gap"])


def all_outputs(data, name, copies):
    """Seconds from the raw table to every output, in a process that has compiled nothing."""
    surveys, roles = read(data, name)
    key, bands = np.atleast_1d(roles["section"])[0], LIMITS[name]

    def copied(table):
        return pd.concat([table.assign(**{key: table[key] + 10**6 * k}) for k in range(copies)], ignore_index=True)

    surveys, roles = copied(surveys), {role: copied(x) if role == "treatments" else x for role, x in roles.items()}
    start, busy = time.perf_counter(), time.process_time()
    network = jb.pavement.fit(surveys, **roles)
    fitting = time.perf_counter() - start
    network.forecast(threshold=bands.limits[1])
    network.remaining_life(bands.limits[1])
    network.outlook(bands)
    network.semi_markov(bands)
    network.treatments(bands.limits[1])
    for output in (
        "sections",
        "readings",
        "repairs",
        "audit",
        "curves",
        "regression",
        "backtest",
        "effects",
        "influence",
    ):
        getattr(network, output)()
    return name, len(surveys), len(network), fitting, time.perf_counter() - start, time.process_time() - busy


def speed(data):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [pool.submit(all_outputs, data, name, copies).result() for name in LIMITS for copies in (1, 10)]
    return pd.DataFrame(rows, columns=["network", "rows", "sections", "fit, s", "all outputs, s", "CPU, s"])


def planning(data):
    """Seconds for a ten-year plan with three treatments, for a simulated network that is already fitted."""
    treatment, bands, rows = jb.pavement.Treatment, LIMITS["LTPP IRI"], []
    catalogue = [
        treatment("overlay", cost=100),
        treatment("thin", cost=40, between=(1.2, 2.2), restores=0.4, ageing=1.2),
        treatment("rebuild", cost=300, after=(0.7, 1.0), ageing=0.7),
    ]
    for sections in (500, 20_000):
        surveys, works = jb.pavement.simulate(sections, seed=2)
        columns = dict(section="section", date="date", value="iri", worsens="up", family="family", length="length")
        network = jb.pavement.fit(
            surveys, **columns, treatments=works, treatment_type="type", restoring="overlay", backtest=False
        )
        for aim, stated in (("budget", 5 * sections), ("target", 0.05)):
            start = time.perf_counter()
            plan = network.plan(catalogue, bands, **{aim: stated})
            rows.append((sections, aim, len(plan.works), time.perf_counter() - start))
    return pd.DataFrame(rows, columns=["sections", "for a", "works", "seconds"])


if __name__ == "__main__":
    from benchmarks.__main__ import markdown  # here, so that a timed process imports none of the other benchmarks

    parts = {part.__name__: part for part in (skill, calibration, agreement, speed, planning)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("parts", nargs="*", help="all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"the parts are {list(parts)}, not {sorted(unknown)}")
    for part in arguments.parts or parts:
        print(f"\n## {part}\n\n{markdown(parts[part](arguments.data))}", flush=True)
