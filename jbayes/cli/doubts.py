"""Signs that the options do not suit the data."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.cli.console import counted
from jbayes.cli.inputs import Roles
from jbayes.files.carried import years_of
from jbayes.files.records import FileRecords
from jbayes.pavement.data import continuity, positions, treatment_types
from jbayes.pavement.data.flaws import Flaw
from jbayes.tables.years import is_year

_ENOUGH = 30  # readings, under which their range says too little about their unit
_DOUBTFUL = {
    "mostly_prior": "rest largely on built-in priors, since the network has few repeat visits; consider --prior",
    "not_converged": "use priors whose search did not converge",
    "failed_backtest": "come from a model that failed this network's backtest",
    "curve_failed": "are the default model's, since the named curve could not be fitted to them",
    "no_readings": "are for sections with no reading, and are those of any road in the network",
}


def direction(table: pa.Table, roles: Roles) -> list[str]:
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


def check_ids(tables: Sequence[pa.Table], roles: Roles, several_files: bool) -> None:
    """Stop where one road seems to have a new id in each survey."""
    if not (roles.chainage or roles.distinct_sections) and (cause := _discontinuity(tables, roles, several_files)):
        raise ValueError(
            f"{cause}, so the same road may be counted several times. If their limits shift between surveys, run "
            "forecast with the route as --section and the distances as --from and --to. If they are different roads, "
            "add --distinct-sections."
        )


def segments(readings: pa.Table, roles: Roles) -> list[str]:
    """Surveys that hardly overlap may spell their routes, or measure their distances, in different ways."""
    if not roles.chainage or roles.distinct_sections or not (cause := _discontinuity([readings], roles, True)):
        return []
    return [f"{cause}. Do all the surveys name the routes alike, and have their distances in one unit?"]


def _discontinuity(tables: Sequence[pa.Table], roles: Roles, several_files: bool) -> str | None:
    years = np.concatenate([years_of(table[roles.date]) for table in tables])
    if not np.all(is_year(years, early=False)):
        return None
    ids = pa.concat_tables([table.select(roles.section) for table in tables], promote_options="permissive")
    keys, section = positions.number(ids)
    is_inventory = not several_files and len(keys) == len(ids)  # of each section's last reading, whenever that was
    return continuity.doubt(keys.to_native(), section, years, any_ids=not is_inventory)


def misreadings(audit: pa.Table, roles: Roles) -> list[str]:
    kinds = {
        Flaw.ZERO: ("zero", f"among readings of {roles.value} far from zero, as --missing 0 would"),
        Flaw.OFF_SCALE: ("reading", f"of {roles.value} far off the scale of the others"),
    }
    return [
        f"Left out {counted(count, noun)} {which}. See the audit table, and if they are true add --no-find-errors."
        for flaw, (noun, which) in kinds.items()
        if (count := pc.sum(pc.equal(audit["reason"], flaw.text)).as_py())
    ]


def scale(values: np.ndarray, name: str, limits: Sequence[float]) -> list[str]:
    """A limit in m/km among readings in in/mi, or the reverse."""
    low, high = np.min(values), np.max(values)
    strange = [limit for limit in limits if low >= 0 and not low / 3 <= limit <= 10 * high]
    if not strange or len(values) < _ENOUGH:
        return []
    return [f"{name} runs from {low:.4g} to {high:.4g}, far from the limit of {strange[0]:.4g}. Is the unit the same?"]


def types(table: pa.Table, roles: Roles) -> list[str]:
    """Restoring types that no treatment has are probably mistyped."""
    if not roles.restoring or not len(table):
        return []
    found = sorted(table[roles.treatment_type].drop_null().unique().to_pylist())
    named = set[str]().union(*treatment_types.in_cells(found, roles.restoring))
    absent = [kind for kind in roles.restoring if treatment_types.comparable(kind) not in named]
    message = (
        f"No treatment has the {roles.treatment_type} {' or '.join(map(repr, absent))}. The types are {found[:40]}."
    )
    if len(absent) == len(roles.restoring):
        raise ValueError(message)
    return [message] * bool(absent)


def overlap(more: pa.Table, readings: pa.Table, roles: Roles) -> list[str]:
    """New rows for visits that the network already has."""
    keys = [*roles.section, roles.date]
    if more[roles.date].type != readings[roles.date].type:
        return []
    new = more.select([*keys, roles.value]).drop_null()
    again = len(new.join(readings.select(keys), keys, join_type="left semi"))
    if again == len(new):
        raise ValueError("The results already hold every one of these visits. To correct them, run forecast again.")
    message = f"{again:,} new rows are of visits that the results already held, and are averaged with them."
    return [message] if again else []


def unmatched(treatments: FileRecords | None, sections: pa.Table, roles: Roles) -> list[str]:
    """Most treatments are for sections that were not surveyed, as when the two files spell their ids differently."""
    if treatments is None:
        return []
    keys = [name for name in roles.section if name not in (roles.chainage or ())]
    strangers = treatments.table.join(sections.select(keys), keys, join_type="left anti")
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


def conflicts(experts: pa.Table | None) -> list[str]:
    return [
        "The readings dispute the experts' {statement} for {family}: they said {stated_q05:.3g} to {stated_q95:.3g}, "
        "and the readings alone give {data_q05:.3g} to {data_q95:.3g}.".format(**row)
        for row in ([] if experts is None else experts.to_pylist())
        if row["conflict"]
    ]
