import numpy as np
import pyarrow as pa
import pytest

from jbayes.report import figures, sections
from tests.report.results import shown


@pytest.mark.parametrize("digits", [0, 1, 2, 4])
def test_a_figure_is_rounded_once_whether_or_not_it_was_cut_first(digits):
    rng = np.random.default_rng(digits)
    values = [58.484, 58.5, 2.675, 1.005, -0.004, *rng.normal(0, 30, 200), *rng.integers(-9999, 9999, 200) / 1000]
    for value in values:
        cut = figures.cut(value, digits + 1) / 10 ** (digits + 1)
        assert figures.fixed(value, digits) == figures.fixed(cut, digits) == shown(value, digits)


def test_a_limit_keeps_the_digits_that_it_was_given():
    assert [figures.stated(58.5, 0), figures.stated(2.7, 2), figures.stated(170 / 63.36, 2)] == ["58.5", "2.70", "2.68"]


def test_nearly_none_and_nearly_all_are_not_none_and_all():
    assert [figures.percent(x) for x in (0, 0.3, 12.5, 99.7, 100)] == ["0%", "under 1%", "13%", "over 99%", "100%"]


def test_two_sections_never_share_a_name():
    table = pa.table({"route": ["a / b", "a"], "part": ["c", "b / c"]})
    assert sections.names(table[:1], ["route", "part"]).to_pylist() == ["a / b / c"]
    assert sections.names(table, ["route", "part"]).to_pylist() == ["“a / b” / “c”", "“a” / “b / c”"]
