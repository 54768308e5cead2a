import pyarrow as pa

from jbayes.report import audit


def groups(*rows):
    columns = ["input_file", "input_row", "action", "reason", "input_cell", "treatment"]
    return audit.groups(pa.Table.from_pylist([dict(zip(columns, row, strict=True)) for row in rows]))


def test_an_action_and_a_reason_that_the_report_has_never_seen_are_shown():
    found = groups(
        ("a.csv", 5, "moved", "the moon was full", "77", None), ("a.csv", None, "dropped", "it rained", None, None)
    )
    assert [(group.action, group.reason, group.first) for group in found] == [
        ("Left out", "it rained", []),
        ("Moved", "the moon was full", [(5, "77")]),
    ]


def test_the_commonest_types_of_treatment_are_named():
    types = [str(kind) for kind in range(1, 11) for _ in range(kind)]
    (group,) = groups(*(("works.csv", row, "dropped", "why", None, kind) for row, kind in enumerate(types)))
    assert (group.rows, group.types[:2], len(group.types), group.other_types) == (55, [("10", 10), ("9", 9)], 8, 2)
