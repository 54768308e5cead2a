import csv
import math
from datetime import date

import openpyxl
import pyarrow as pa
import pytest

from jbayes.files.reading import read
from jbayes.files.records import Column, Kind
from jbayes.files.writing import write

IDS = ["=1+1", "+A1", "@SUM(A1)", "-2+3", "-5", "<b>", "0101", "x;=1", 'a,"b"', "Süd", "{=1}", "http://a.example"]
TABLE = pa.table({"=id": IDS, "date": [date(2020, 2, 1)] * len(IDS), "x": [math.nan] + [1.234] * (len(IDS) - 1)})


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_what_is_written_reads_back(tmp_path, ending):
    write(TABLE, path := tmp_path / f"table.{ending}")
    found = read([path], [Column("=id", Kind.ID), Column("date", Kind.DATE), Column("x", Kind.NUMBER, False)]).table
    assert found.to_pydict() == TABLE.to_pydict() | {"x": [None] + [1.234] * (len(IDS) - 1)}


def test_csv_has_no_formula(tmp_path):
    write(TABLE, path := tmp_path / "table.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["'=id", *("'" + id_ for id_ in IDS[:4]), *IDS[4:]]


def test_plain_csv_has_no_mark_and_no_quotes(tmp_path):
    write(pa.table({"id": ["0101"], "x": [1.5]}), path := tmp_path / "table.csv")
    assert path.read_bytes() == b"id,x\n0101,1.5\n"


def test_xlsx_has_no_formula(tmp_path):
    write(TABLE, path := tmp_path / "table.xlsx")
    cells = openpyxl.load_workbook(path).active["A"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [(x, "s", None) for x in ["=id", *IDS]]


def test_csv_does_not_pass_for_sylk_and_guards_full_width_signs(tmp_path):
    write(pa.table({"ID": ["＝1+1", "＠A1"], "x": [1, 2]}), path := tmp_path / "table.csv")
    assert path.read_text("utf-8-sig").splitlines() == ['"ID","x"', "'＝1+1,1", "'＠A1,2"]
    assert read([path], [Column("ID", Kind.ID)]).table["ID"].to_pylist() == ["＝1+1", "＠A1"]
