"""Fit every roughness history in an LTPP export, with a line and with a power curve.

    python examples/ltpp_roughness.py MON_HSS_PROFILE_SECTION.csv

The table comes from InfoPave, the database of the FHWA's Long-Term Pavement Performance program.
"""

import argparse
import time

import pandas as pd
from simulated_network import MODEL as POWER

import jbayes as jb

HISTORY = ["STATE_CODE", "SHRP_ID", "CONSTRUCTION_NO"]  # the construction number rises at every treatment
LINE = jb.models.linear(
    "iri", ["age"], prior=jb.priors.NormalInverseGamma([1, 0.04], [0.1, 10], sum_squares=0.04, df=4)
)


def read_visits(path: str) -> pd.DataFrame:
    """A row a visit, since a visit's runs are not independent. The export has no ages, so a history starts at zero."""
    runs = pd.read_csv(path, usecols=[*HISTORY, "VISIT_DATE", "MRI"], dtype={"SHRP_ID": str})
    runs["VISIT_DATE"] = pd.to_datetime(runs.VISIT_DATE, format="%m/%d/%Y")
    visits = runs.groupby([*HISTORY, "VISIT_DATE"], as_index=False, dropna=False).agg(iri=("MRI", "mean"))
    return visits.assign(age=(visits.VISIT_DATE - visits.groupby(HISTORY).VISIT_DATE.transform("min")).dt.days / 365.25)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path")
    visits = read_visits(parser.parse_args().path)
    for name, model in ("line", LINE), ("power", POWER):
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            fit = jb.fit(model, visits, by=HISTORY)
            seconds.append(time.perf_counter() - start)
        print(f"{name}: {len(fit):,} histories in {seconds[0]:.1f} s with compiling, and {seconds[1]:.2f} s without")
        print(fit.diagnostics().value_counts(["method", "status"]).to_string(), end="\n\n")
