"""Keys in a form that Parquet holds, and back. Parquet has no column of mixed types, and forgets most categories."""

import json
from collections.abc import Callable, Hashable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Literal
from uuid import UUID

import narwhals as nw
import numpy as np
import pyarrow as pa

from jbayes.tables.frames import Frame

if TYPE_CHECKING:
    import pandas as pd

Json = str | float | list["Json"] | dict[str, "Json"]

_OBJECTS, _CATEGORIES, _ORDERED, _DICTIONARY = "objects", "categories", "ordered categories", "dictionary"
_FROM_TEXT: dict[type, Callable[[str], Hashable]] = {  # a datetime is a date too, so it comes first
    **{kind: kind.fromisoformat for kind in (datetime, date, time)},
    Decimal: Decimal,
    UUID: UUID,
}


def pack(keys: Frame) -> tuple[dict[str, pa.Table], list[str]]:
    """The tables to save, and the form in which each column is held: "" if as it is."""
    if not keys.columns:
        return {}, []
    if not keys.implementation.is_pandas():
        table = keys.to_arrow()
        is_arrow = keys.implementation.is_pyarrow()
        return {"keys": table}, [_DICTIONARY * (is_arrow and pa.types.is_dictionary(x.type)) for x in table.schema]
    frame, tables, forms = keys.to_native().copy(), {}, []
    for k, name in enumerate(keys.columns):
        if frame[name].dtype == "category":
            categories, form = _plain(frame[name].cat.categories.to_series())
            tables[f"categories{k}"] = pa.Table.from_pandas(categories.to_frame(form or "plain"), preserve_index=False)
            forms.append(_ORDERED if frame[name].cat.ordered else _CATEGORIES)
            frame[name] = frame[name].cat.codes
        else:
            frame[name], form = _plain(frame[name])
            forms.append(form)
    return {"keys": pa.Table.from_pandas(frame), **tables}, forms


def unpack(tables: Mapping[str, pa.Table], forms: list[str], backend: Literal["pandas", "polars", "pyarrow"]) -> Frame:
    if "keys" not in tables:
        return nw.from_dict({}, backend=backend)
    table = tables["keys"]
    for k in (k for k, form in enumerate(forms) if form == _DICTIONARY):
        table = table.set_column(k, table.column_names[k], table[k].dictionary_encode())
    keys = nw.from_arrow(table, backend=backend)
    frame = keys.to_native()
    for k, (name, form) in enumerate(zip(keys.columns, forms, strict=False)):
        if form == _OBJECTS:
            frame[name] = _objects(frame[name])
        elif form in (_CATEGORIES, _ORDERED):
            import pandas as pd

            saved = tables[f"categories{k}"].to_pandas()
            categories = _objects(saved[_OBJECTS]) if _OBJECTS in saved else saved["plain"]
            index = pd.Index(categories, tupleize_cols=False).rename(None)
            frame[name] = pd.Categorical.from_codes(frame[name], index, ordered=form == _ORDERED)
    return nw.from_native(frame, eager_only=True)


def _plain(column: "pd.Series") -> tuple["pd.Series", str]:
    if column.dtype != object or all(isinstance(value, str) for value in column):
        return column, ""
    return column.map(lambda value: json.dumps(_encoded(value))), _OBJECTS


def _objects(column: "pd.Series") -> "pd.Series":
    import pandas as pd

    return pd.Series([_decoded(json.loads(text)) for text in column], column.index, object)


def _encoded(value: object) -> Json:
    """An object of any other class is saved as its text, by which `fit` tells sections apart."""
    import pandas as pd

    value = value.item() if isinstance(value, np.number | np.bool) else value
    if type(value) in (str, int, float, bool) and isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return [_encoded(part) for part in value]
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, pd.Interval):
        return {"interval": _encoded((value.left, value.right, value.closed))}
    kind = next((kind for kind in _FROM_TEXT if isinstance(value, kind)), None)
    return {kind.__name__: str(value)} if kind else str(value)


def _decoded(saved: Json) -> Hashable:
    import pandas as pd

    if isinstance(saved, list):
        return tuple(map(_decoded, saved))
    if not isinstance(saved, dict):
        return saved
    ((kind, content),) = saved.items()
    if isinstance(content, list):
        return pd.Interval(*(pd.Timestamp(x) if isinstance(x, datetime) else x for x in map(_decoded, content)))
    readers = {"bytes": bytes.fromhex, **{own.__name__: read for own, read in _FROM_TEXT.items()}}
    return readers[kind](str(content))
