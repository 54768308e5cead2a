from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest

from jbayes.report import summaries


@pytest.mark.parametrize(
    ("start", "last"),
    [
        (datetime(2020, 6, 1), [date(2020, 5, 1), date(2016, 1, 1), date(2015, 1, 1), None]),
        (date(2020, 6, 1), [date(2020, 5, 1), date(2016, 1, 1), date(2015, 1, 1), None]),
        (2020.0, [2020.0, 2015.0, 2014.0, None]),
    ],
)
def test_sections_long_unsurveyed_are_counted_in_years(start, last):
    outlook = pa.Table.from_pylist([{"when": start, "band": "Good", "share": 1, "q05": 1, "q95": 1}])
    found = summaries.outlook(outlook, pa.table({"last_date": last}), "when", by_age=False)
    assert (found["years"], found["stale"]) == ([2020], 1)


def test_lives_are_shared_out_by_length():
    life = pa.table({"q50": [0, 1.5, 2, 7, 8], "already_past": [True] + [False] * 4, "capped": [False] * 4 + [True]})
    found = summaries.lives(life, np.array([1, 2, 3, 4, 10]), horizon=8)
    assert [tuple(span.values()) for span in found] == [
        ("Past it", 1, 5),
        ("0–2", 2, 25),
        ("2–5", 0, 0),
        ("5–8", 1, 20),
        ("Over 8", 1, 50),
    ]
