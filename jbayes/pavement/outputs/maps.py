"""The sections as GeoJSON."""

import json
import warnings

import numpy as np
import pyarrow as pa

from jbayes import FitWarning
from jbayes.pavement.data import records
from jbayes.pavement.data.positions import locate
from jbayes.pavement.state import NetworkState
from jbayes.tables import keys
from jbayes.tables.frames import Frame, NativeTable, Table


def geojson(state: NetworkState, table: NativeTable) -> dict[str, object]:
    """A feature for each row, with its section's geometry and its columns as properties."""
    import shapely  # slow to import

    if not state.settings.location:
        raise ValueError("The network has no places. Give fit the columns of coordinates or of WKT, as location=.")
    given = [state.histories.extras[f"location{k}"] for k in range(len(state.settings.location))]
    if len(given) == 1:
        shapes = shapely.from_wkt(given[0].to_numpy(zero_copy_only=False), on_invalid="ignore")
    else:
        points = np.stack([column.to_numpy(zero_copy_only=False) for column in given], -1).reshape(len(given[0]), -1, 2)
        shapes = shapely.points(points[:, 0]) if len(given) == 2 else shapely.linestrings(np.nan_to_num(points))
        shapes[np.isnan(points).any((1, 2))] = None
    is_placed = np.all(np.abs(shapely.bounds(shapes)) <= [180, 90, 180, 90], axis=1)
    if not is_placed.all():
        first = keys.describe(state.histories.keys, int(is_placed.argmin()))
        message = f"{np.sum(~is_placed):,} sections have no place in longitude and latitude, first {first}."
        warnings.warn(message, FitWarning, stacklevel=3)
    rows = Table(table, "the table")
    wanted = records.keys_like(records.read_keys(rows, state.settings), state.histories.keys.to_native())
    section = locate(state.histories.keys, wanted, rows.name)
    geometries = shapely.to_geojson(shapes[section])
    geometries[~is_placed[section] | (section < 0)] = None
    features = [
        {"type": "Feature", "geometry": geometry and json.loads(geometry), "properties": own}
        for geometry, own in zip(geometries, _properties(rows.frame), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def _properties(frame: Frame) -> list[dict[str, object]]:
    """JSON has no dates and no NaN."""

    def plain(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
        if pa.types.is_floating(column.type):
            return pa.array(column.to_numpy(), mask=~np.isfinite(column.to_numpy()))
        return column.cast(pa.date32()).cast(pa.string()) if pa.types.is_temporal(column.type) else column

    table = frame.to_arrow().select(frame.columns)
    return pa.table(list(map(plain, table.columns)), table.column_names).to_pylist()
