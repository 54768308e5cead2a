"""Readings that a later year's table only repeats, with the date on which they were taken."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.files.cells import Cell, folded
from jbayes.files.headers import year_in
from jbayes.tables.date_columns import serial_day
from jbayes.tables.date_spellings import readings

_FEWEST_CHANGES, _SHARE_REDATED = 3, 0.9


def years_of(times: pa.ChunkedArray) -> np.ndarray:
    return np.floor((pc.year(times) if pa.types.is_temporal(times.type) else times).to_numpy())


def carried_forward(
    table: pa.Table, keys: Sequence[str], time: str, value: str, dates: Sequence[Cell], earlier: pa.Table | None
) -> np.ndarray:
    """Whether each row has the reading, and the cell of `dates`, that its section had in an earlier year.

    That holds of no row unless these are the readings' dates: a new reading has a new one, from since the last survey.
    Dates of construction, of export and of planned work do not pass that test.

    `earlier` has the readings of saved results, whose dates were not kept. Any date up to their year counts as theirs.
    """
    saved = 0
    if earlier is not None:
        saved, keys = len(earlier), [name for name in keys if name in earlier.column_names]  # which lacks a location
        table = table.select([*keys, time, value])
        table = pa.concat_tables([earlier.select(table.column_names).cast(table.schema), table])
    dates = [""] * saved + list(dates)
    order = pc.sort_indices(table, [(name, "ascending") for name in (*keys, time, value)]).to_numpy()
    places = {cell: k for k, cell in enumerate(dict.fromkeys(dates))}
    codes = np.array([places[cell] for cell in dates], int)[order]
    taken, year = np.array(list(map(_year, places)), float)[codes], years_of(table[time])[order]

    def repeats(name: str) -> np.ndarray:
        ordered = table[name].take(order)
        return np.asarray(pc.equal(ordered[1:], ordered[:-1]).fill_null(False), bool)

    filled = np.asarray(table[value].is_valid(), bool)[order] & (~np.isnan(taken) | (order < saved))
    later = np.all(list(map(repeats, keys)), axis=0) & (np.diff(year) > 0) & filled[1:] & filled[:-1]
    later &= order[1:] >= saved
    same_value, same_date = repeats(value), np.where(order[:-1] < saved, taken[1:] <= year[:-1], np.diff(codes) == 0)
    redated = (~same_date & (taken[1:] >= year[:-1] - 1) & (taken[1:] <= year[1:] + 1))[later & ~same_value]
    carried = np.zeros(len(table), bool)
    if len(redated) >= _FEWEST_CHANGES and redated.mean() >= _SHARE_REDATED:
        carried[order[1:]] = later & same_value & same_date
    return carried[saved:]


def _year(cell: Cell) -> int | None:
    spelling = folded(cell)
    day = (
        serial_day(int(spelling))
        if re.fullmatch("[0-9]{5}", spelling)
        else next(iter(readings(spelling).values()), None)
    )
    return day.year if day else year_in(spelling)
