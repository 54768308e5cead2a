"""Quadrature against MCMC, on a user's own model."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import narwhals as nw
import numpy as np

from jbayes.batch.fitting import read
from jbayes.batch.solving import solve_all
from jbayes.batch.workload import FitSettings, Workload
from jbayes.engines import ladder
from jbayes.engines.contract import Engine, Report, worst_error
from jbayes.engines.quadrature import MAX_DIMENSION
from jbayes.engines.sampling import NUTS
from jbayes.model.beliefs import Model
from jbayes.model.inspection import Layout
from jbayes.model.status import DEFAULT_TOL, Status
from jbayes.tables.frames import NativeTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Comparison:
    """The speed and accuracy of several methods on one table, as `compare` gives them.

    Attributes:
        table: a row for each `method`, as the kind of table that went in. `sections` is how many were timed. `seconds`
            and `sections_per_second` are of a second run, and `compile_seconds` is how much longer the first took.
            `evaluations` is the mean for a section, and `ok` the share with that status. `disagreement_median`,
            `disagreement_q95` and `disagreement_max` are over the sampled sections, in posterior sds.
    """

    table: NativeTable

    def __repr__(self) -> str:
        return repr(self.table)

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Plot disagreement against time, from the median section to the worst. This needs the `plot` extra.

        Args:
            axes: the matplotlib axes to draw on; by default those of a new figure.

        Returns:
            The axes.

        Example:
            >>> counts = jb.models.poisson("failed", exposure="years", prior={"rate": dist.Gamma(2, 20)})
            >>> comparison = jb.compare(counts, pumps, by="fleet", methods={"exact": "conjugate"})
            >>> comparison.plot().get_xlabel()
            'Seconds a section'
        """
        import matplotlib.pyplot as plt

        axes = axes or plt.subplots(layout="constrained")[1]
        for row in nw.from_native(self.table).iter_rows(named=True):
            median, worst = (max(row[key], 1e-6) for key in ("disagreement_median", "disagreement_max"))
            reach = [[0.0], [float(worst - median)]]
            axes.errorbar(1 / row["sections_per_second"], median, reach, fmt="o", capsize=4, label=row["method"])
        axes.set(
            xscale="log", yscale="log", xlabel="Seconds a section", ylabel="Disagreement (posterior sds; floor 1e-6)"
        )
        axes.legend()
        return axes


def compare(
    model: Model,
    table: NativeTable,
    by: str | Sequence[str] | None = None,
    *,
    weight: str | None = None,
    methods: Mapping[str, str | Engine] | None = None,
    sections: NativeTable | None = None,
    sample: int = 64,
    tol: float = DEFAULT_TOL,
    seed: int = 0,
) -> Comparison:
    """Time each method on a table, and measure how far its summaries are from a reference.

    The reference is the closed form, or else `"auto"` at a fifth of `tol`, on `sample` sections drawn at random. NUTS
    is timed on those alone, and the other methods on the whole table.

    Args:
        model: a model with no shared parameters.
        table: the observations, a row each, as in `fit`.
        by: the column or columns that name a section, or None for a single fit.
        weight: a column that counts like rows, as in `fit`.
        methods: what `fit` takes as `method`, by label. By default they are the closed form and quadrature where those
            apply, NUTS with 1,000 draws, and NUTS run to `tol`.
        sections: a table with a row for each section, for a prior by section, as in `fit`.
        sample: the most sections on which the summaries are compared.
        tol: the largest error, in posterior sds, that is "ok".
        seed: the random seed for the sample and for NUTS.

    Returns:
        A `Comparison`.

    Example:
        >>> counts = jb.models.poisson("failed", exposure="years", prior={"rate": dist.Gamma(2, 20)})
        >>> comparison = jb.compare(counts, pumps, by="fleet", methods={"exact": "conjugate"})
        >>> comparison.table[["method", "sections", "ok"]]
          method  sections   ok
        0  exact         2  1.0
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
        _, cold = run(workload)
        report, warm = run(workload)
        timings[label] = (report, warm, cold, workload.dataset is not dataset)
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


def _defaults(layout: Layout) -> dict[str, str | Engine]:
    methods: dict[str, str | Engine] = {"conjugate": "conjugate"} if layout.has_closed_form else {}
    if layout.dimension <= MAX_DIMENSION:
        methods["quadrature"] = "quadrature"
    return {**methods, "nuts, 1000 draws": NUTS(draws=1000, chains=1), "nuts": "nuts"}
