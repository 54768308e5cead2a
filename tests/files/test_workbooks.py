"""In every kind of workbook, a cell's own format and type decide how it is read."""

import tracemalloc
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from jbayes.files.reading import read
from jbayes.files.records import Column, Kind
from tests.files.workbooks import WRITERS, Formatted

ID, DATE, VALUE = Column("id", Kind.ID), Column("date", Kind.DATE), Column("x", Kind.NUMBER)


@pytest.fixture
def save(tmp_path):
    def save(ending, rows, merged=None):
        WRITERS[ending](
            path := tmp_path / f"book.{ending}", rows if isinstance(rows, dict) else dict(enumerate(rows)), merged
        )
        return path

    return save


def reasons(records):
    return [(problem.row, problem.reason, problem.cell) for problem in records.problems]


@pytest.mark.parametrize("ending", WRITERS)
def test_each_cell_is_read_as_it_is_shown(save, ending):
    day = date(2019, 3, 4)
    rows = {
        0: ["Title"],
        2: ["id", "date", "x"],
        3: [Formatted(101, "0000"), day, Formatted(0.07, "0%")],
        4: [None, day, 12.5],
        5: ["Süd & Ost", day, Formatted(9, '0"%"')],
        6: [7, day, None],
        9: [7.1, day, Formatted(0.125, "0.0%")],
        10: ["b", day, "#DIV/0!"],
        11: ["#REF!", day, 1],
    }
    records = read([save(ending, rows, merged=(3, 4))], [ID, DATE, VALUE])
    assert records.table.to_pydict() == {
        "id": ["0101", "0101", "Süd & Ost", "7.1"],
        "date": [day] * 4,
        "x": [7, 12.5, 9, 12.5],
    }
    assert reasons(records) == [
        (7, "x is empty", ""),
        (11, "x is an error value", "#DIV/0!"),
        (12, "id is an error value", "#REF!"),
    ]
    assert "x is read as it is shown, in percent" in records.notes[0]


@pytest.mark.parametrize("ending", ["xlsx", "ods"])
def test_a_formula_with_no_result_is_not_an_empty_cell(save, ending):
    records = read([save(ending, [["id", "x"], ["a", 1], ["b", "=B2"]])], [ID, VALUE._replace(needed=False)])
    assert reasons(records)[0][:2] == (3, "x is a formula with no stored result")
    with pytest.raises(ValueError, match="x has formulas whose results were never stored"):
        read([save(ending, [["id", "x"], ["a", "=1+1"]])], [ID, VALUE])


@pytest.mark.parametrize(("result", "expected"), [(0, [0]), (0.25, [0, 0, 25])])
def test_results_that_are_all_zero_were_never_calculated(tmp_path, result, expected):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 0, "=1-1"])
        sheet.write_formula(3, 0, "=1/4", book.add_format({"num_format": 9}), result)
        sheet.write_column(4, 0, [7, 7])
    assert read([path], [VALUE]).table["x"].to_pylist() == [*expected, 7, 7]


@pytest.mark.parametrize(("ending", "last_row"), [("xlsx", 200_000), ("ods", 2**20 - 1), ("xls", 5000)])
def test_a_stray_far_cell_takes_little_memory(save, ending, last_row):
    path = save(
        ending, {0: ["id", "x"], 1: ["a", Formatted(0.5, "0%")], 2: ["b", "#N/A"], last_row: [None] * 250 + ["?"]}
    )
    tracemalloc.start()
    try:
        records, peak = read([path], [ID, VALUE]), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert records.table.to_pylist() == [{"id": "a", "x": 50}] and peak < 8e6
    assert [problem.row for problem in records.problems] == [3, last_row + 1]


def test_a_stray_far_cell_in_xlsb_is_named(save):
    with pytest.raises(ValueError, match="as far as row 1,048,576 and column 51"):
        read([save("xlsb", {0: ["id"], 1: ["a"], 2**20 - 1: [None] * 50 + ["?"]})], [ID])


PAGE = """<html><body><table><tr><td><table><tr><th colspan=2>Survey</th></tr><tr><th>id</th><th>x</th></tr>
<tr><td rowspan=2>a</td><td>1,5</td></tr><tr><td><b>2</b></td></tr></table></td></tr></table></body></html>"""


def test_the_content_and_not_the_name_tells_the_kind_of_file(save, tmp_path):
    (text := tmp_path / "text.xls").write_text("id\tx\na\t1.5\na\t2\n")
    (page := tmp_path / "page.xls").write_text(PAGE)
    book = save("xlsx", [["id", "x"], ["a", 1.5], ["a", 2]]).rename(tmp_path / "book.csv")
    for path in (text, page, book):
        assert read([path], [ID, VALUE]).table.to_pydict() == {"id": ["a", "a"], "x": [1.5, 2]}


def test_decimals_keep_every_digit(tmp_path):
    ids = [Decimal("202401010000000001"), Decimal("202401010000000002"), Decimal("7.5")]
    table = {"id": pa.array(ids, pa.decimal128(38, 3)), "x": [Decimal("1.234")] * 3}
    parquet.write_table(pa.table(table), path := tmp_path / "table.parquet")
    assert read([path], [ID, VALUE]).table.to_pydict() == {"id": list(map(str, ids)), "x": [1.234] * 3}


def test_ids_that_were_rounded_stop_the_run(save, tmp_path):
    (exported := tmp_path / "ids.csv").write_text("id\n2.02401E+17\n2.02401E+17\n")
    for path in (exported, save("xlsx", [["id"], [202401010000000001], [202401010000000002]])):
        with pytest.raises(ValueError, match="row 2 is a long number that has been rounded"):
            read([path], [ID])
    assert read([save("xlsx", [["id"], [2024010100000001]])], [ID]).table["id"].to_pylist() == ["2024010100000001"]
