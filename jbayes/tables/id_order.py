"""The order in which sections are listed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def id_order(keys: pa.Table) -> np.ndarray:
    """The stable order of rows of ids. Text that is a number sorts as that number, before other text: 1, 2, 10, A4."""
    columns = []
    for column in keys.columns:
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            numbers = pc.if_else(pc.match_substring_regex(column, r"^-?[0-9]*[.,]?[0-9]+$"), column, None)
            columns.append(pc.replace_substring(numbers, ",", ".").cast(pa.float64()))
        columns.append(column)
    names = [str(k) for k in range(len(columns))]
    return pc.sort_indices(pa.table(columns, names), [(name, "ascending") for name in names]).to_numpy().astype(int)
