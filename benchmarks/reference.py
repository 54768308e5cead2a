"""Reference posteriors: NAME.data.csv and NAME.answers.csv in a folder."""

from pathlib import Path

import numpy as np
import pandas as pd

import jbayes as jb
from benchmarks.workloads import WORKLOADS

SUMMARIES = ["mean", "sd", "q05", "q50", "q95"]


def as_array(summary: pd.DataFrame) -> np.ndarray:
    """By section, parameter and summary."""
    return summary[SUMMARIES].to_numpy().reshape(summary.section.nunique(), -1, len(SUMMARIES))


def errors(found: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Each section's worst miss in posterior sds, among the summaries that were found."""
    answers = answers[:, : found.shape[1]]
    return np.nanmax(np.abs(found - answers) / answers[..., 1:2], axis=(1, 2))


def load(name: str, folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    return pd.read_csv(folder / f"{name}.data.csv"), as_array(pd.read_csv(folder / f"{name}.answers.csv"))


def prepare(name: str, given: Path | None, scratch: Path) -> Path:
    """The given folder if it has this workload. Else answers from jbayes' own closed form or finest rule."""
    for folder in given, scratch:
        if folder and (folder / f"{name}.answers.csv").exists():
            return folder
    workload = WORKLOADS[name]
    table = workload.simulate(100, seed=99)[0]
    method = "auto" if name == "linear" else jb.Quadrature("thorough")
    table.to_csv(scratch / f"{name}.data.csv", index=False)
    jb.fit(workload.model, table, by="section", method=method, tol=0.01).summary().to_csv(
        scratch / f"{name}.answers.csv"
    )
    return scratch
