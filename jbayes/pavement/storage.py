"""A fitted network in a file: its rows, its settings and all that was learned, so that loading fits nothing."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np

from jbayes.pavement import pipeline
from jbayes.pavement.data.histories import Verdicts, assemble
from jbayes.pavement.data.measure import Measure
from jbayes.pavement.data.records import InputRows, Records
from jbayes.pavement.model.forecaster import Curves, Fitted, Forecaster, Paces
from jbayes.pavement.model.learning import Account
from jbayes.pavement.model.origins import Origins, References
from jbayes.pavement.model.restoration import Restoration
from jbayes.pavement.model.rows import Design
from jbayes.pavement.model.rule import Rule
from jbayes.pavement.outputs import backtesting
from jbayes.pavement.settings import Settings
from jbayes.pavement.state import NetworkState, Verdict
from jbayes.tables import archive

_KIND, _VERSION = "road network", 4
_TABLES = ("survey_keys", "survey_cells", "treatment_keys", "treatment_cells")
# A file holds these by the names of their classes and fields, so renaming either needs a new format.
_PARTS = (
    Forecaster,
    Measure,
    Origins,
    References,
    Fitted,
    Rule,
    Paces,
    Design,
    Curves,
    Restoration,
    Account,
    Verdicts,
    Verdict,
)


def save(state: NetworkState, path: str | os.PathLike[str]) -> None:
    records, histories, arrays = state.records, state.histories, dict[str, np.ndarray]()
    learned = {name: getattr(state, name) for name in ("forecaster", "account", "coefficients", "verdict")}
    header = {
        "settings": asdict(state.settings),
        "time": records.kind,
        "day_first": records.day_first,
        "backend": records.backend,
        "learned": _packed(learned | {"verdicts": Verdicts(histories.found, histories.flaws)}, arrays),
    }
    tables = dict(zip(_TABLES, (*records.surveys, *records.treatments), strict=True))
    tables["sections"] = histories.keys.to_native()
    archive.write(path, _KIND, _VERSION, archive.Archive(header, arrays, tables))


def load(path: str | os.PathLike[str]) -> NetworkState:
    """A network of an earlier format holds another model's numbers, so it is fitted again from its rows."""
    header, arrays, tables = archive.read(path, _KIND, _VERSION)
    try:
        settings, parts = Settings.from_saved(header["settings"]), [tables[name] for name in _TABLES]
        backend = header["backend"] if header["backend"] in ("pandas", "polars") else "pyarrow"
        records = Records(
            InputRows(*parts[:2]),
            InputRows(*parts[2:]),
            header["time"],
            header["day_first"],
            backend if find_spec(backend) else "pyarrow",
        )
        if header["version"] == _VERSION:
            learned, keys = _unpacked(header["learned"], arrays), nw.from_native(tables["sections"], eager_only=True)
            histories = assemble(records, settings, keys, learned.pop("verdicts"))
            return NetworkState(settings, records, histories._replace(measure=learned["forecaster"].measure), **learned)
    except (KeyError, TypeError, ValueError):
        raise archive.damaged(path) from None
    refitted = pipeline.learn(records, replace(settings, distinct_sections=True), None)  # it had no check of its ids
    return backtesting.checked(refitted._replace(settings=settings), None)


def _packed(part: object, arrays: dict[str, np.ndarray]) -> object:
    """As JSON, with each array put among the `arrays`."""
    if isinstance(part, np.ndarray | np.generic):
        arrays[name := str(len(arrays))] = np.asarray(part)
        return ["array", name]
    if isinstance(part, _PARTS):
        return [type(part).__name__, _packed(part._asdict(), arrays)]
    return {name: _packed(own, arrays) for name, own in part.items()} if isinstance(part, dict) else part


def _unpacked(part: object, arrays: Mapping[str, np.ndarray]) -> Any:
    """The reverse of `_packed`."""
    if isinstance(part, list):
        kind, held = part
        return arrays[held] if kind == "array" else {x.__name__: x for x in _PARTS}[kind](**_unpacked(held, arrays))
    return {name: _unpacked(own, arrays) for name, own in part.items()} if isinstance(part, dict) else part
