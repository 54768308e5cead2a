"""Run the benchmarks, print their tables as Markdown and draw their figures."""

import argparse
import os
import platform
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

import jax
import pandas as pd

import jbayes as jb
from benchmarks import (
    calibration,
    command,
    curves,
    first_fit,
    gradients,
    interfaces,
    other_models,
    pooling,
    queries,
    reference,
    speed,
)
from benchmarks.measure import CORES

PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        speed.speed,
        first_fit.first_fit,
        speed.nuts,
        speed.untuned,
        other_models.other_models,
        pooling.pooling,
        queries.queries,
        speed.accelerator,
        speed.at_scale,
        interfaces.interfaces,
        gradients.gradients,
        command.command,
        curves.error_against_time,
        curves.scaling,
        curves.error_estimate,
        calibration.calibration,
    )
}
PACKAGES = ("jax", "numpyro", "blackjax", "nutpie", "pymc", "numpy", "scipy", "pandas")


def markdown(table: pd.DataFrame) -> str:
    def cell(value) -> str:
        if isinstance(value, str) or pd.isna(value):
            return value if isinstance(value, str) else ""
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}" if 0.9 < value < 1 else f"{value:.3g}"

    lines = [list(table.columns), ["---"] * table.shape[1], *(map(cell, row) for row in table.itertuples(index=False))]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--references", type=Path, help="a folder of NAME.data.csv and NAME.answers.csv")
    parser.add_argument("--figures", type=Path, default=Path("benchmarks/results"), help="where to draw")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # this process shares the card with those that it starts
    arguments.figures.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", jb.FitWarning)  # several efforts are too small on purpose

    versions = {d.name.lower(): d.version for d in metadata.distributions()}
    print(
        f"{CORES} cores of {platform.machine()}, {jax.devices()[0].device_kind}; Python {platform.python_version()},",
        end=" ",
    )
    print(", ".join(f"{name} {versions.get(name, 'not installed')}" for name in PACKAGES))
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts or PARTS:
            table = PARTS[name](lambda w: reference.prepare(w, arguments.references, Path(scratch)), arguments.figures)
            print(f"\n## {name}\n\n{markdown(table)}", flush=True)


if __name__ == "__main__":
    main()
