"""The network as a whole: the figures behind the report's sentences, tables and charts."""

from collections.abc import Mapping
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.report.sections import numbers

_LISTED = 10
_STALE_YEARS = 5


def year_of(moment: Any) -> Any:
    return moment.year if isinstance(moment, date) else moment if moment is None else int(moment)


def weights(sections: pa.Table) -> np.ndarray:
    """As in the outlook: an unknown length counts as the median, and without any each section counts as one."""
    length = numbers(sections["length"])
    return np.nan_to_num(length, nan=np.nanmedian(length)) if np.any(length > 0) else np.ones(len(length))


def outlook(table: pa.Table, sections: pa.Table, date_name: str, by_age: bool) -> dict[str, Any]:
    """Its rows by band, the label of each year, and how many sections had long gone unsurveyed by the first."""
    rows = table.to_pylist()
    bands = {name: [row for row in rows if row["band"] == name] for name in dict.fromkeys(row["band"] for row in rows)}
    first = next(iter(bands.values()))
    years = [row["years_ahead"] if by_age else year_of(row[date_name]) for row in first]
    since = numbers(table[date_name])[0] - numbers(sections["last_date"])
    stale = (
        0 if by_age else np.sum(since > _STALE_YEARS * (365.25 if pa.types.is_temporal(table[date_name].type) else 1))
    )
    return {
        "years": years,
        "bands": [
            {"name": name, **{column: [100 * row[column] for row in own] for column in ("share", "q05", "q95")}}
            for name, own in bands.items()
        ],
        "stale": int(stale),
        "stale_years": _STALE_YEARS,
    }


def lives(life: pa.Table, weight: np.ndarray, horizon: int) -> list[dict[str, Any]]:
    """The sections in each span of median remaining life."""
    edges = [edge for edge in (0, 2, 5, 10, 15, 20) if edge < horizon] + [horizon]
    labels = ["Past it", *(f"{low}–{high}" for low, high in pairwise(edges)), f"Over {horizon}"]
    span = np.clip(np.searchsorted(edges, numbers(life["q50"])), 1, len(edges) - 1)
    span = np.where(life["already_past"].to_numpy(), 0, np.where(life["capped"].to_numpy(), len(edges), span))
    return [
        {"label": label, "sections": int(np.sum(span == k)), "share": 100 * weight[span == k].sum() / weight.sum()}
        for k, label in enumerate(labels)
    ]


def families(sections: pa.Table, life: pa.Table, weight: np.ndarray) -> list[dict[str, Any]]:
    """The largest families, then the whole network."""
    labels, member, counts = np.unique(sections["family"].to_numpy(), return_inverse=True, return_counts=True)
    groups = [(labels[k], member == k) for k in np.argsort(-counts, kind="stable")[:_LISTED] if len(labels) > 1]
    past, years, condition = life["already_past"].to_numpy(), numbers(life["q50"]), numbers(life["condition"])
    return [
        {
            "name": name,
            "sections": int(own.sum()),
            "condition": np.median(condition[own]),
            "past": 100 * weight[own & past].sum() / (weight[own].sum() or 1),
            "life": np.median(years[own]),
        }
        for name, own in [*groups, ("All", member >= 0)]
    ]


def rankings(life: pa.Table, sign: int) -> dict[str, list[int]]:
    """The worst sections, and those that will be the next to pass the limit."""
    read = np.isfinite(numbers(life["last_value"]))
    worst = np.argsort(-sign * numbers(life["condition"]), kind="stable")
    soonest = np.argsort(numbers(life["q50"]), kind="stable")
    coming = read & ~life["already_past"].to_numpy() & ~life["capped"].to_numpy()
    return {"worst": worst[read[worst]][:_LISTED].tolist(), "next": soonest[coming[soonest]][:_LISTED].tolist()}


def backtest(tables: Mapping[str, pa.Table]) -> dict[str, Any] | None:
    if "backtest" not in tables:
        return None
    scores, by_year = tables["backtest"].to_pylist(), tables["backtest_by_year"].to_pylist()
    ours, rival = scores[0], min(scores[1:], key=lambda row: row["pinball"])
    return {
        "scores": scores,
        "ours": ours,
        "rival": rival,
        "gain": 100 * (1 - ours["pinball"] / rival["pinball"]) if rival["pinball"] else 0,
        "by_year": [
            {**row, "rival_mae": other["mae"]}
            for row, other in zip(
                *([row for row in by_year if row["method"] == own["method"]] for own in (ours, rival)), strict=True
            )
        ],
    }


def audit(table: pa.Table) -> list[dict[str, Any]]:
    """A row for each file and reason, with its first few places. What was dropped comes first."""
    found = []
    keys = ["input_file", "action", "reason"]
    for group in table.group_by(keys, use_threads=False).aggregate([([], "count_all")]).to_pylist():
        file, action, reason = (pc.field(key) == group[key] for key in keys)
        first = table.select([*keys, "input_row", "input_cell"]).filter(file & action & reason)[:4].to_pylist()
        found.append(group | {"first": [row for row in first if row["input_row"] is not None]})
    return sorted(found, key=lambda group: (group["action"] != "dropped", group["action"], -group["count_all"]))
