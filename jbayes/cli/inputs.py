"""The files of a road network, read as its options say."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import pyarrow as pa

from jbayes.files import cells
from jbayes.files.layout import Lacking
from jbayes.files.reading import read
from jbayes.files.records import DROPPED, IGNORED, Column, Conventions, FileRecords, Kind, RowProblem, is_for
from jbayes.pavement.settings import Settings
from jbayes.tables.date_spellings import DAY_FIRST, MONTH_FIRST, YEAR_FIRST

Roles = SimpleNamespace | Settings  # the arguments of `pavement.fit`

_CODE = re.compile(r"-1|-9+(\.9+)?|99+(\.9+)?")  # what databases hold in place of a reading


def paths(given: SimpleNamespace) -> list[Path]:
    return [*given.files, *given.treatments, *filter(None, map(vars(given).get, ("prior", "experts", "catalogue")))]


def conventions(given: SimpleNamespace) -> Conventions:
    flags = {DAY_FIRST: given.day_first, MONTH_FIRST: given.month_first, YEAR_FIRST: given.year_first}
    orders = [order for order, chosen in flags.items() if chosen]
    if len(orders) > 1:
        raise click.UsageError("Give only one of --day-first, --month-first and --year-first.")
    files = [*given.files, *vars(given).get("treatments", ())]
    for pattern, _ in (*given.date_format, *given.year):
        if not any(is_for(pattern, path) for path in files):
            raise click.UsageError(f"A year or date format is stated for {pattern}, which is not among the files.")
    stated = given.decimal, given.encoding, given.sheet, given.missing, given.date_format, given.year, given.rename
    return Conventions(next(iter(orders), None), *stated)


def _keys(roles: Roles) -> list[Column]:
    return [Column(name, Kind.DISTANCE if name in (roles.chainage or ()) else Kind.ID) for name in roles.section]


def surveys(
    given: SimpleNamespace,
    roles: Roles,
    dated: bool,
    known: Mapping[str, Sequence[str | None]] | None = None,
    earlier: pa.Table | None = None,
) -> FileRecords:
    """Unless `dated`, a file may have the year in a name instead."""
    columns = _keys(roles)
    columns += [Column(roles.date, Kind.DATE)] * dated
    # With a date, a row that has no reading still shows that its section exists. Without, it may be any stray text.
    columns.append(Column(roles.value, Kind.NUMBER, needed=not dated))
    optional = [(roles.family, Kind.LABEL), (roles.length, Kind.NUMBER)]
    optional += [(roles.built, Kind.DATE), *((name, Kind.NUMBER) for name in roles.covariates)]
    if roles.family in roles.section:  # such as the route
        optional.remove((roles.family, Kind.LABEL))
    place = Kind.ID if len(roles.location) == 1 else Kind.NUMBER
    more = [
        (roles.lanes, Kind.NUMBER),
        *((name, place) for name in roles.location),
        *((x, Kind.ID) for x in roles.keep),
    ]
    taken = {roles.date, *(column.name for column in columns), *(name for name, _ in optional)}
    optional += [(name, kind) for name, kind in dict(reversed(more)).items() if name not in taken]
    columns += [Column(name, kind, needed=False, early=True) for name, kind in optional if name]
    year = None if dated else roles.date
    records = read(
        given.files, columns, conventions(given), measure=roles.value, year=year, known=known, earlier=earlier
    )
    records.problems = [x._replace(action=DROPPED) if x.column == roles.value else x for x in records.problems]
    _blank(records, roles.value, _codes(_numbers(records, roles.value), roles.bounds), "is a code for none", DROPPED)
    for name in dict.fromkeys(filter(None, [roles.length, *roles.covariates])):
        values = _numbers(records, name)
        codes = _codes(values, (None, None)) & (np.abs(values) >= 99)  # −1 and −9 may be temperatures
        _blank(records, name, codes, "is a code for none", IGNORED)
    for name in filter(None, [roles.length, roles.lanes]):
        _blank(records, name, _numbers(records, name) < 0, "is negative", IGNORED)
    records.require(roles.value)
    return records


def _numbers(records: FileRecords, name: str) -> np.ndarray:
    return records.table[name].to_numpy()


def _codes(values: np.ndarray, bounds: Sequence[float | None]) -> np.ndarray:
    """Where a number such as -999 or 9999 stands far outside all the readings, and no bound says that it may."""
    distinct = np.unique(values[~np.isnan(values)])
    suspects = [x for x in (*distinct[:5], *distinct[-5:]) if _CODE.fullmatch(cells.text(float(x)))]
    others = np.setdiff1d(distinct, suspects)
    if len(others) < 5 or others[0] < 0:
        return np.zeros(len(values), bool)
    far = ((values < 0) & (bounds[0] is None)) | ((values > 3 * max(others[-1], 1)) & (bounds[1] is None))
    return far & np.isin(values, suspects)


def _blank(records: FileRecords, name: str, chosen: np.ndarray, why: str, action: str) -> None:
    values = _numbers(records, name)
    for index in np.flatnonzero(chosen).tolist():
        cell = cells.text(float(values[index]))
        records.problems.append(RowProblem(*records.origin(index), action, f"{name} {why}", name, cell))
    column = pa.array(values, mask=chosen | np.isnan(values))
    records.table = records.table.set_column(records.table.column_names.index(name), name, column)


def treatments(
    given: SimpleNamespace, roles: Roles, known: Mapping[str, Sequence[str | None]], surveys: FileRecords | None
) -> FileRecords:
    columns = [*_keys(roles), Column(roles.treatment_date, Kind.DATE, early=True)]
    if roles.treatment_type:
        columns.append(Column(roles.treatment_type, Kind.LABEL, False))
        known = {**known, roles.treatment_type: roles.restoring or ()}
    stated = conventions(given)._replace(sheets=given.treatment_sheet, usual_orders=surveys.orders if surveys else ())
    return read(given.treatments, columns, stated, known=known)


def experts(given: SimpleNamespace, roles: Roles, surveys: FileRecords) -> FileRecords:
    """An encoding matrix. It need not have the expert, the family or the covariates."""
    needed = [Column("age", Kind.NUMBER), Column(roles.value, Kind.NUMBER)]
    optional = [Column(name, Kind.LABEL) for name in ("expert", roles.family) if name]
    optional += [Column(name, Kind.NUMBER) for name in roles.covariates]
    stated, known = conventions(given)._replace(sheets=()), spellings([surveys.table], [*filter(None, [roles.family])])
    while True:
        try:
            return read([given.experts], needed + optional, stated, known=known)
        except Lacking as error:
            if any(column.name in error.names for column in needed):
                raise
            optional = [column for column in optional if column.name not in error.names]


def spellings(tables: Sequence[pa.Table], names: Sequence[str]) -> dict[str, list[str | None]]:
    """The ids that these tables have in each column, whose spelling later files are to follow."""
    return {name: [x for table in tables for x in table[name].unique().to_pylist()] for name in names}
