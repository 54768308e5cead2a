"""Signs that the options do not suit the data."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from jbayes.files.records import Records

_ENOUGH = 30
_DOUBTFUL = {
    "mostly_prior": "rest largely on built-in priors, since the network has few repeat visits; consider --prior",
    "not_converged": "use priors whose search did not converge",
    "curve_failed": "are the default model's, since the named curve could not be fitted to them",
    "no_readings": "are for sections with no reading, and are those of any road in the network",
}


def direction(table: pa.Table, roles: Any) -> list[str]:
    """Repairs are few, so most changes from one visit to the next are for the worse."""
    visits = table.group_by([*roles.section, roles.date], use_threads=False).aggregate([(roles.value, "mean")])
    visits = visits.sort_by([(name, "ascending") for name in (*roles.section, roles.date)])
    keys = [visits[name].to_numpy() for name in roles.section]
    changes = np.diff(visits.columns[-1].to_numpy())[np.all([key[1:] == key[:-1] for key in keys], axis=0)]
    rises, falls = np.sum(changes > 0), np.sum(changes < 0)
    worse, better = (rises, falls) if roles.worsens == "up" else (falls, rises)
    if better - worse <= max(3 * np.sqrt(better + worse), 0.1 * (better + worse)):
        return []
    other, moves = ("down", "falls") if roles.worsens == "up" else ("up", "rises")
    return [
        f"{roles.value} {moves} in {better / (better + worse):.0%} of the changes between surveys. "
        f"If that is how it worsens, these forecasts are wrong: use --worsens {other}."
    ]


def scale(values: np.ndarray, name: str, limits: Sequence[float]) -> list[str]:
    """A limit in m/km among readings in in/mi, or the reverse."""
    low, high = np.min(values), np.max(values)
    strange = [limit for limit in limits if low >= 0 and not low / 3 <= limit <= 10 * high]
    if not strange or len(values) < _ENOUGH:
        return []
    return [f"{name} runs from {low:.4g} to {high:.4g}, far from the limit of {strange[0]:.4g}. Is the unit the same?"]


def types(table: pa.Table, roles: Any) -> list[str]:
    """Restoring types that no treatment has are probably mistyped."""
    if not roles.restoring or not len(table):
        return []
    found = sorted(table[roles.treatment_type].drop_null().unique().to_pylist())
    absent = [kind for kind in roles.restoring if kind not in found]
    message = (
        f"No treatment has the {roles.treatment_type} {' or '.join(map(repr, absent))}. The types are {found[:40]}."
    )
    if len(absent) == len(roles.restoring):
        raise ValueError(message)
    return [message] * bool(absent)


def overlap(more: pa.Table, readings: pa.Table, roles: Any) -> list[str]:
    """New rows for visits that the network already has."""
    keys = [*roles.section, roles.date]
    if more[roles.date].type != readings[roles.date].type:
        return []
    new = more.select([*keys, roles.value]).drop_null()
    again = len(new.join(readings.select(keys), keys, join_type="left semi"))
    if again == len(new):
        raise ValueError("The results already hold every one of these visits. To correct them, run forecast again.")
    return [f"{again:,} new rows are of visits that the results already held, and are averaged with them."] * bool(
        again
    )


def unmatched(treatments: Records | None, sections: pa.Table, roles: Any) -> list[str]:
    """Most treatments are for sections that were not surveyed, as when the two files spell their ids differently."""
    if treatments is None:
        return []
    strangers = treatments.table.join(sections.select(roles.section), roles.section, join_type="left anti")
    if 2 * len(strangers) <= len(treatments.table):
        return []
    return [f"{len(strangers):,} of {len(treatments.table):,} treatments are for sections that are not in the surveys."]


def statuses(sections: pa.Table) -> list[str]:
    counts = Counter(sections["status"].to_pylist())
    return [
        f"{counts[status]:,} of {len(sections):,} forecasts {meaning}."
        for status, meaning in _DOUBTFUL.items()
        if counts[status]
    ]
