"""A fitted network in a file: its rows, its settings and all that was learned, so that loading fits nothing."""

import os
from dataclasses import asdict
from importlib.util import find_spec

import narwhals as nw

from jbayes.pavement import positions
from jbayes.pavement.forecaster import Forecaster
from jbayes.pavement.histories import assemble
from jbayes.pavement.measure import Measure
from jbayes.pavement.records import Records, Rows
from jbayes.pavement.settings import Settings
from jbayes.pavement.state import State
from jbayes.tables import archive

_KIND, _VERSION = "road network", 2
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
        "found": state.histories.found,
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
        histories = assemble(records, settings, keys, arrays["found"])._replace(measure=Measure(**header["measure"]))
        forecaster = Forecaster(*(arrays[name] for name in Forecaster._fields))
        coefficients = {name: arrays[f"coefficient_{name}"] for name in header["coefficients"]}
    except (KeyError, TypeError, ValueError):
        raise archive.damaged(path) from None
    return State(settings, records, histories, forecaster, coefficients)
