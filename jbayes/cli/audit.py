"""One table of all the rows that were not used as they stood, by file and row."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.files.records import DROPPED, FileRecords

_PLACE = [("input_file", "ascending"), ("input_row", "ascending")]


def of_files(inputs: Sequence[FileRecords]) -> pa.Table:
    problems = [problem for records in inputs for problem in records.problems]
    fields = {"input_file": "file", "input_row": "row", "action": "action", "reason": "reason", "input_cell": "cell"}
    return pa.table(
        {
            name: pa.array([getattr(x, field) for x in problems], pa.int64() if field == "row" else pa.string())
            for name, field in fields.items()
        }
    )


def of_network(listed: pa.Table, inputs: Mapping[str, FileRecords], earlier: Mapping[str, int]) -> pa.Table:
    """The network's own audit, with each row's place in its file, and the rows that never reached the network.

    `earlier` counts the rows that the network held before these files, by input table.
    """
    files, rows = np.full(len(listed), "an earlier run", object), np.full(len(listed), -1)
    repeated = np.zeros(len(listed), bool)
    for name, records in inputs.items():
        index = listed["input_row"].to_numpy() - earlier.get(name, 0)
        own = np.flatnonzero(pc.equal(listed["input_table"], name).to_numpy() & (index >= 0))
        file, rows[own] = records.origins[index[own]].T
        files[own] = np.array(list(records.files), object)[file]
        # The reader's reason is the better one: it saw the word that the network sees as an empty cell.
        told = {(problem.file, problem.row) for problem in records.problems if problem.action == DROPPED}
        dropped = own[pc.equal(listed["action"], DROPPED).to_numpy()[own]]
        repeated[dropped] = [(files[k], rows[k]) in told for k in dropped]
    placed = listed.drop_columns(["input_table", "input_row"])
    placed = placed.add_column(0, "input_row", pa.array(rows, mask=rows < 0))
    placed = placed.add_column(0, "input_file", pa.array(files, pa.string())).filter(~repeated)
    return pa.concat_tables([placed, of_files(list(inputs.values()))], promote_options="permissive").sort_by(_PLACE)
