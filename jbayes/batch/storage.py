"""A fit in a file: its rows, its answers and its settings, with a fingerprint of the model. See docs/tables.md."""

import dataclasses
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import jax
import numpy as np

from jbayes.batch import fingerprints
from jbayes.batch.dataset import Dataset, Ragged
from jbayes.batch.solving import Answers, Solved
from jbayes.batch.workload import FitSettings, Workload, traced
from jbayes.engines.conjugate import Conjugate
from jbayes.engines.contract import Engine, Report
from jbayes.engines.quadrature import Quadrature
from jbayes.engines.sampling import NUTS
from jbayes.model.beliefs import Model
from jbayes.model.inspection import ColumnSource
from jbayes.model.sharing import Known, SharedPoints
from jbayes.model.space import labels
from jbayes.numerics.trees import take
from jbayes.tables import archive, saved_keys

_KIND, _VERSION = "fit", 2
_ENGINES: dict[str, type[Engine]] = {engine.name: engine for engine in (Conjugate, Quadrature, NUTS)}


def save(solved: Solved, path: str | PathLike[str]) -> None:
    model, dataset, settings = solved.workload.model, solved.workload.dataset, solved.workload.settings
    method, (tables, key_forms) = settings.method, saved_keys.pack(dataset.keys)
    header = {
        "parameters": labels(dataset.layout.shapes),
        "response": model.response,
        "weight": model.weight,
        "columns": {name: np.dtype(dtype).kind for name, dtype in dataset.layout.columns.items()},
        "attributes": {name: np.dtype(dtype).kind for name, dtype in dataset.layout.attributes.items()},
        "method": method if isinstance(method, str) else _pack_engine(method),
        "tol": settings.tol,
        "seed": settings.seed,
        "backend": str(dataset.keys.implementation),
        "key_forms": key_forms,
        "given": dataset.given,
        "shared": _shared_labels(model),
        "is_near_normal": model.known is not None and model.known.is_near_normal,
        "is_final": model.known is not None and model.known.is_final,
    }
    arrays = {
        **pack_answers(solved.workload, solved.answers),
        **_pack_shared(model.shared_points),
        **{"starts": dataset.rows.starts, "counts": dataset.rows.counts, "dropped": dataset.dropped},
        **({} if dataset.rows.origins is None else {"origins": dataset.rows.origins}),
        **{f"column{k}": dataset.rows.columns[name] for k, name in enumerate(dataset.layout.columns)},
        **{f"attribute{k}": dataset.attributes[name] for k, name in enumerate(dataset.layout.attributes)},
    }
    archive.write(path, _KIND, _VERSION, archive.Archive(header, arrays, tables))


def load(path: str | PathLike[str], model: Model) -> Solved:
    header, arrays, tables = archive.read(path, _KIND, _VERSION)
    try:
        columns = {name: arrays[f"column{k}"] for k, name in enumerate(header["columns"])}
        attributes = {name: arrays[f"attribute{k}"] for k, name in enumerate(header["attributes"])}
        rows = Ragged(columns, arrays["starts"], arrays["counts"], arrays.get("origins"))
        dropped, answers = arrays["dropped"], unpack_answers(arrays)
        method, backend = header["method"], header["backend"]
        parameters, response = header["parameters"], header["response"]
        method = method if isinstance(method, str) else _unpack_engine(**method)
        settings = FitSettings(method, header["tol"], header["seed"])
    except (KeyError, TypeError):
        raise archive.damaged(path) from None

    def source(kinds: Mapping[str, str], arrays: Mapping[str, np.ndarray]) -> ColumnSource:
        dtypes = {name: {"i": int, "b": bool}.get(kind, float) for name, kind in kinds.items()}
        return ColumnSource.of(f"{path}, which was saved with a different model", dtypes, arrays)

    model = model.weighted_by(header.get("weight"))
    model, layout = traced(
        model, source(header["columns"], columns), source(header["attributes"], attributes), rows.counts
    )
    if (shared := header.get("shared", [])) != _shared_labels(model):
        raise ValueError(f"{path} was saved with a different model: one whose sections share {shared or 'nothing'}.")
    if shared:
        try:
            points = _unpack_shared(arrays, model.form.shared)
            model = model.knowing(
                Known(take(points.sigma_points, 0), points, header["is_near_normal"], header["is_final"])
            )
        except KeyError:
            raise archive.damaged(path) from None
    keys = saved_keys.unpack(tables, header.get("key_forms", []), backend)
    # An older file has no positions, so its rows are counted as it holds them.
    given = header.get("given", int(np.max(rows.starts + rows.counts, initial=0)))
    workload = Workload(model, Dataset(keys, rows, attributes, dropped, layout, given), settings)
    if (
        (labels(layout.shapes), model.response) != (parameters, response)
        or set(layout.columns) != set(columns)
        or set(layout.attributes) != set(attributes)
    ):
        raise ValueError(
            f"{path} was saved with a different model: one of {parameters}, "
            f"with the response {response!r}, that reads {[*columns, *attributes]}."
        )
    if difference := mismatch(workload, arrays):
        raise ValueError(f"{path} was saved with a different model: its {difference} gives other numbers.")
    return Solved(workload, answers)


def _shared_labels(model: Model) -> list[str]:
    return [] if model.known is None else labels({name: model.known.shapes[name] for name in model.form.shared})


def _pack_shared(points: SharedPoints | None) -> dict[str, np.ndarray]:
    return {f"shared{k}": np.asarray(leaf) for k, leaf in enumerate(jax.tree.leaves(points))}


def _unpack_shared(arrays: Mapping[str, np.ndarray], names: tuple[str, ...]) -> SharedPoints:
    """The leaves were saved in order, so a tree of zeros with the same structure puts them back."""
    blank: dict[str, Any] = dict.fromkeys(SharedPoints._fields, 0)
    blank["values"] = blank["sigma_points"] = dict.fromkeys(names, 0)
    blank["report"] = Report._make([0] * len(Report._fields))
    leaves, structure = jax.tree.flatten(SharedPoints(**blank))
    return jax.tree.unflatten(structure, [arrays[f"shared{k}"] for k in range(len(leaves))])


def _pack_engine(engine: Engine) -> dict[str, object]:
    fields = dataclasses.asdict(engine)  # type: ignore[call-overload]  # every engine that can be saved is a dataclass
    return {"name": engine.name, **fields}


def _unpack_engine(name: str, ranges: Iterable[tuple[str, object]] | None = None, **fields: object) -> Engine:
    return _ENGINES[name](**fields, **({"ranges": dict(ranges)} if ranges else {}))


def pack_answers(workload: Workload, answers: Answers) -> dict[str, np.ndarray]:
    return {**answers.report._asdict(), "method": answers.method, **fingerprints.of(workload, answers.report)}


def unpack_answers(arrays: Mapping[str, np.ndarray]) -> Answers:
    return Answers(Report(*(arrays[name] for name in Report._fields)), arrays["method"])


def mismatch(workload: Workload, arrays: Mapping[str, np.ndarray]) -> str | None:
    """The part of the model that is not as it was when the answers were packed, if any."""
    return fingerprints.mismatch(workload, unpack_answers(arrays).report, arrays)
