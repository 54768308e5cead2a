"""Simulation-based calibration: parameters drawn from the prior must fall evenly among their posteriors' quantiles."""

import numpy as np
import pandas as pd
from scipy import stats

import jbayes as jb
from benchmarks.workloads import WORKLOADS

BINS = 20


def uniformity(name: str, sections: int, seed: int = 0) -> pd.DataFrame:
    """For each parameter, a chi-square test of its ranks and the share inside the 90% interval."""
    table, truth = WORKLOADS[name].simulate(sections, seed)
    summary = jb.fit(WORKLOADS[name].model, table, by="section").summary(quantiles=np.arange(1, BINS) / BINS)
    rows = []
    for parameter, part in summary.groupby("parameter", sort=False):
        ranks = np.sum(part.filter(regex=r"^q\d").to_numpy() < truth[parameter][:, None], axis=1)
        counts = np.bincount(ranks, minlength=BINS)
        rows.append((name, parameter, stats.chisquare(counts).pvalue, counts[1:-1].sum() / sections))
    return pd.DataFrame(rows, columns=["workload", "parameter", "p-value", "inside 90%"])


def calibration(references, figures) -> pd.DataFrame:
    return pd.concat([uniformity(name, 10_000) for name in ("linear", "weibull", "power", "sigmoid")])
