"""A fitted network in a file: its rows, its settings and all that was learned, so that loading fits nothing."""

import os
from dataclasses import asdict
from importlib.util import find_spec

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.pavement import positions
from jbayes.pavement.forecaster import Forecaster
from jbayes.pavement.histories import Verdicts, assemble
from jbayes.pavement.measure import Measure
from jbayes.pavement.records import Records, Rows
from jbayes.pavement.settings import Settings
from jbayes.pavement.state import State
from jbayes.tables import archive

_KIND, _VERSION = "road network", 3
_TABLES = ("survey_keys", "survey_cells", "treatment_keys", "treatment_cells")


def save(state: State, path: str | os.PathLike[str]) -> None:
    records = state.records
    header = {
        "settings": asdict(state.settings),
        "time": records.kind,
        "day_first": records.day_first,
        "backend": records.backend,
        "measure": state.histories.measure._asdict(),
        "coefficients": list(state.coefficients),
    }
    arrays = {
        **Verdicts(state.histories.found, state.histories.flaws, state.histories.works.restores)._asdict(),
        **state.forecaster._asdict(),
        **{f"coefficient_{name}": values for name, values in state.coefficients.items()},
    }
    tables = dict(zip(_TABLES, (*records.surveys, *records.treatments), strict=True))
    tables["sections"] = state.histories.keys.to_native()
    archive.write(path, _KIND, _VERSION, archive.Contents(header, arrays, tables))


def load(path: str | os.PathLike[str]) -> State:
    header, arrays, tables = archive.read(path, _KIND, _VERSION)
    try:
        settings, parts = Settings(**header["settings"]), [tables[name] for name in _TABLES]
        backend = header["backend"] if header["backend"] in ("pandas", "polars") else "pyarrow"
        records = Records(
            Rows(*parts[:2]),
            Rows(*parts[2:]),
            header["time"],
            header["day_first"],
            backend if find_spec(backend) else "pyarrow",
        )
        if header["version"] == 1:  # its arrays have the sections in the plain order of their text: 1, 10, 2
            keys = positions.number(records.surveys.keys)[0].sort(settings.section)
        else:
            keys = nw.from_native(tables["sections"], eager_only=True)
        judged = arrays if header["version"] >= 3 else {**_earlier_verdicts(records, settings), **arrays}
        verdicts = Verdicts(*(judged[name] for name in Verdicts._fields))
        histories = assemble(records, settings, keys, verdicts)._replace(measure=Measure(**header["measure"]))
        forecaster = Forecaster(*(arrays[name] for name in Forecaster._fields))
        coefficients = {name: arrays[f"coefficient_{name}"] for name in header["coefficients"]}
    except (KeyError, TypeError, ValueError):
        raise archive.damaged(path) from None
    return State(settings, records, histories, forecaster, coefficients)


def _earlier_verdicts(records: Records, settings: Settings) -> dict[str, np.ndarray]:
    """Formats 1 and 2 kept every reading, and took a cell for one type of treatment."""
    types, wanted = records.treatments.cells["type"], pa.array(settings.restoring or [], pa.string())
    restores = pc.is_in(pc.utf8_lower(types), pc.utf8_lower(wanted)).to_numpy() | (settings.restoring is None)
    return {"flaws": np.zeros(len(records.surveys.keys), np.int8), "restores": restores}
