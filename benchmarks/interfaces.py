"""Time every feature through each interface, cold and warm, on few sections and on many.

Each interface and size has a new process. Cold is a feature's first call in it, and warm is the second.
"""

import json
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks import features
from benchmarks.measure import in_new_process, timed

# Polars differs from pandas only in reading and writing, so between them they show a small table and a large one.
SIZES = {"Polars": (20,), "pandas": (5000,), "arrays": (1000,), "command": (1000,)}


def _as_polars(table: pd.DataFrame):
    import polars

    return polars.from_pandas(table)


CATALOGUES = {
    "pandas": partial(features.through_tables, convert=lambda table: table),
    "Polars": partial(features.through_tables, convert=_as_polars),
    "arrays": features.through_arrays,
    "command": features.through_command,
}


def interfaces(references, figures) -> pd.DataFrame:
    """Seconds, as cold / warm."""
    rows = {}
    for interface in CATALOGUES:
        for sections in SIZES[interface]:
            for *label, cold, warm in in_new_process(module="interfaces", interface=interface, sections=sections):
                row = rows.setdefault((interface, *label), {"interface": interface, "model": label[0]})
                row |= {"feature": label[1], f"{sections:,}": f"{_seconds(cold)} / {_seconds(warm)}"}
    return pd.DataFrame(rows.values())


def _seconds(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def _measure(interface: str, sections: int) -> list[tuple[str, str, float, float]]:
    warnings.simplefilter("ignore")
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for subject, feature, call in CATALOGUES[interface](sections, Path(folder)):
            found.append((subject, feature, timed(call)[1], timed(call)[1]))
            print("{}, {}: {:.3g} s cold, {:.3g} s warm".format(*found[-1]), file=sys.stderr, flush=True)
    return found


if __name__ == "__main__":
    print(json.dumps(_measure(**json.loads(sys.argv[1]))))
