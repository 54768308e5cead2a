"""Quadrature against MCMC, on a user's own model."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from jbayes.batch.fitting import read
from jbayes.batch.solving import solve_all
from jbayes.batch.workload import FitSettings, Workload
from jbayes.engines import ladder
from jbayes.engines.contract import Report, worst_error
from jbayes.engines.quadrature import MAX_DIMENSION
from jbayes.engines.sampling import NUTS
from jbayes.model.beliefs import Model
from jbayes.model.inspection import Layout
from jbayes.model.status import DEFAULT_TOL, Status


@dataclass(frozen=True)
class Comparison:
    """`table` has a row a method, and is the kind of table that went in."""

    table: Any

    def __repr__(self) -> str:
        return repr(self.table)

    def plot(self, axes: Any = None) -> Any:
        """Disagreement against time, from the median section to the worst. Needs the `plot` extra. Gives the axes."""
        import matplotlib.pyplot as plt

        axes = axes or plt.subplots(layout="constrained")[1]
        for row in nw.from_native(self.table).iter_rows(named=True):
            median, worst = (max(row[key], 1e-6) for key in ("disagreement_median", "disagreement_max"))
            axes.errorbar(
                1 / row["sections_per_second"], median, [[0], [worst - median]], fmt="o", capsize=4, label=row["method"]
            )
        axes.set(
            xscale="log", yscale="log", xlabel="Seconds a section", ylabel="Disagreement (posterior sds; floor 1e-6)"
        )
        axes.legend()
        return axes


def compare(
    model: Model,
    table: Any,
    by: str | Sequence[str] | None = None,
    *,
    weight: str | None = None,
    methods: Mapping[str, Any] | None = None,
    sections: Any = None,
    sample: int = 64,
    tol: float = DEFAULT_TOL,
    seed: int = 0,
) -> Comparison:
    """Time each method on a table, and measure how far its summaries are from a reference.

    The reference is the closed form, or else `"auto"` at a fifth of `tol`, on `sample` sections drawn at random.
    NUTS is timed on those alone, and the other methods on the whole table.

    Args:
        weight: a column that counts like rows, as in `fit`.
        methods: what `fit` takes as `method`, by label. By default the closed form and quadrature where they apply,
            NUTS with 1,000 draws, and NUTS run to `tol`.

    >>> compare(model, surveys, by="section").plot()
    """
    ladder.check_tol(tol)
    whole = read(model, table, by, sections, FitSettings("auto", tol, seed), weight)
    model, dataset = whole.model, whole.dataset
    if model.form.shared:
        raise ValueError("A model with shared= has only one method, so there is nothing to compare.")
    if not len(dataset) or sample < 1:
        raise ValueError("There must be at least one section to compare on.")
    chosen = np.sort(np.random.default_rng(seed).permutation(len(dataset))[:sample])
    few = dataset.take(chosen)
    workloads = {
        label: Workload(model, dataset, FitSettings(method, tol, seed))
        for label, method in (methods or _defaults(dataset.layout)).items()
    }
    workloads = {label: w.take(chosen) if isinstance(w.engines[0], NUTS) else w for label, w in workloads.items()}

    def run(workload: Workload) -> tuple[Report, float]:
        start = time.perf_counter()
        return solve_all(workload).report, time.perf_counter() - start

    timings = {}
    for label, workload in workloads.items():
        cold = run(workload)[1]
        timings[label] = (*run(workload), cold, workload.dataset is not dataset)
    reference = run(Workload(model, few, FitSettings("auto", tol / 5, seed + 1)))[0]

    rows = []
    for label, (report, warm, cold, sampled) in timings.items():
        gaps = disagreement(report if sampled else Report(*(x[chosen] for x in report)), reference)
        gaps = gaps[reference.error <= tol]
        median, most, worst = np.quantile(gaps, [0.5, 0.95, 1], method="higher") if len(gaps) else [np.nan] * 3
        rows.append(
            {
                "method": label,
                "sections": len(report.status),
                "seconds": warm,
                "compile_seconds": max(cold - warm, 0.0),
                "sections_per_second": len(report.status) / warm,
                "evaluations": float(report.evaluations.mean()),
                "ok": float(np.mean(report.status == Status.OK)),
                "disagreement_median": float(median),
                "disagreement_q95": float(most),
                "disagreement_max": float(worst),
            }
        )
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return Comparison(nw.from_dict(columns, backend=dataset.keys.implementation).to_native())


def disagreement(found: Report, reference: Report) -> np.ndarray:
    """Each section's largest difference in a summary, in the unit of `error`."""
    with np.errstate(all="ignore"):
        return worst_error(
            reference,
            tuple(np.abs(a - b) for a, b in zip(found[:3], reference[:3], strict=True)),
            reference.sd < 1e-14 * (1e-200 + np.abs(reference.mean)),
            np,
        )


def _defaults(layout: Layout) -> dict[str, Any]:
    methods: dict[str, Any] = {"conjugate": "conjugate"} if layout.has_closed_form else {}
    if layout.dimension <= MAX_DIMENSION:
        methods["quadrature"] = "quadrature"
    return {**methods, "nuts, 1000 draws": NUTS(draws=1000, chains=1), "nuts": "nuts"}
