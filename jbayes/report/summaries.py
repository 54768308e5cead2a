"""The network as a whole: the figures behind the report's sentences, tables and charts."""

from collections.abc import Mapping
from datetime import date
from itertools import pairwise

import numpy as np
import pyarrow as pa

from jbayes.report.figures import numbers, one_year

TARGET_YEARS = (0, 2, 4)  # the baseline of a federal performance period, and its two targets
_LISTED = 10  # families
_STALE_YEARS = 5
_MOST_VISITS = 0.9  # the share of a backtest's visits that lie within its reach


def year_of(moment: date | float) -> int:
    return moment.year if isinstance(moment, date) else int(moment)


def outlook(table: pa.Table, sections: pa.Table, date_name: str, by_age: bool) -> dict[str, object]:
    """Its rows by band, the label of each year, and how many sections had long gone unsurveyed by the first."""
    rows = table.to_pylist()
    bands = {name: [row for row in rows if row["band"] == name] for name in dict.fromkeys(row["band"] for row in rows)}
    first = next(iter(bands.values()))
    years = [row["years_ahead"] if by_age else year_of(row[date_name]) for row in first]
    columns = [name for name in ("share", "q05", "q95", "do_nothing_share") if name in table.column_names]
    since = numbers(table[date_name])[0] - numbers(sections["last_date"])
    stale = 0 if by_age else np.sum(since > _STALE_YEARS * one_year(table[date_name]))
    return {
        "years": years,
        "bands": [
            {"name": name, **{column: [100 * row[column] for row in own] for column in columns}}
            for name, own in bands.items()
        ],
        "stale": int(stale),
        "stale_years": _STALE_YEARS,
    }


def lives(life: pa.Table, weight: np.ndarray, horizon: int) -> list[dict[str, object]]:
    """The sections in each span of median remaining life, of those that have a limit."""
    has_limit = ~np.isnan(numbers(life["q50"]))
    life, weight = life.filter(has_limit), weight[has_limit]
    edges = [edge for edge in (0, 2, 5, 10, 15, 20) if edge < horizon] + [horizon]
    labels = ["Past it", *(f"{low}–{high}" for low, high in pairwise(edges)), f"Over {horizon}"]
    span = np.clip(np.searchsorted(edges, numbers(life["q50"])), 1, len(edges) - 1)
    span = np.where(life["already_past"].to_numpy(), 0, np.where(life["capped"].to_numpy(), len(edges), span))
    return [
        {"label": label, "sections": int(np.sum(span == k)), "share": 100 * weight[span == k].sum() / weight.sum()}
        for k, label in enumerate(labels)
    ]


def families(sections: pa.Table, life: pa.Table, weight: np.ndarray) -> list[dict[str, object]]:
    """The largest families, then the whole network."""
    labels, member, counts = np.unique(sections["family"].to_numpy(), return_inverse=True, return_counts=True)
    groups = [(labels[k], member == k) for k in np.argsort(-counts, kind="stable")[:_LISTED] if len(labels) > 1]
    past, years, condition = life["already_past"].to_numpy(), numbers(life["q50"]), numbers(life["condition"])
    has_limit = ~np.isnan(years)
    return [
        {
            "name": name,
            "sections": int(own.sum()),
            "condition": np.median(condition[own]),
            "past": 100 * weight[own & past].sum() / (weight[own & has_limit].sum() or 1),
            "life": np.median(years[own & has_limit]) if has_limit[own].any() else None,
        }
        for name, own in [*groups, ("All", member >= 0)]
    ]


def backtest(tables: Mapping[str, pa.Table]) -> dict[str, object] | None:
    if "backtest" not in tables:
        return None
    scores, by_year = tables["backtest"].to_pylist(), tables["backtest_by_year"].to_pylist()
    ours, rival = scores[0], min(scores[1:], key=lambda row: row["pinball"])
    our_years, rival_years = ([row for row in by_year if row["method"] == own["method"]] for own in (ours, rival))
    # A few visits after a long gap would make the test seem to reach further than it does.
    most = np.searchsorted(np.cumsum([row["visits"] for row in our_years]), _MOST_VISITS * ours["visits"])
    return {
        "scores": scores,
        "ours": ours,
        "rival": rival,
        "gain": 100 * (1 - ours["pinball"] / rival["pinball"]) if rival["pinball"] else 0,
        "reach": our_years[most]["years_ahead"],
        "farthest": our_years[-1]["years_ahead"],
        "by_year": [{**row, "rival_mae": other["mae"]} for row, other in zip(our_years, rival_years, strict=True)],
    }
