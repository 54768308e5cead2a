"""Files as they are really saved give the clean file's table, or a message that names the cause."""

import csv
import io
import random
from datetime import date, datetime, timedelta

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from jbayes.files.reading import read
from jbayes.files.records import Column, Conventions, Kind
from jbayes.files.writing import write
from jbayes.tables.date_spellings import DAY_FIRST, MONTH_FIRST, YEAR_FIRST

ID, DATE, IRI = Column("id", Kind.ID), Column("date", Kind.DATE), Column("iri", Kind.NUMBER)
CLEAN = "id,date,iri\n0101,1999-12-31,1.25\nSüd,2004-03-05,0.9\nA410,2010-06-14,1234.5\n"
TRUTH = [("0101", date(1999, 12, 31), 1.25), ("Süd", date(2004, 3, 5), 0.9), ("A410", date(2010, 6, 14), 1234.5)]
EUROPEAN = "Zustand, 2010;;\n\nID;Date;IRI\n0101;31.12.1999;1,25\n;;\nSüd;05.03.2004;0,9\nA410;14.06.2010;1.234,5\n"


def rows(records):
    return [tuple(row.values()) for row in records.table.to_pylist()]


@pytest.fixture
def save(tmp_path):
    def save(content, name="surveys.csv"):
        path = tmp_path / name
        if isinstance(content, dict):
            book = openpyxl.Workbook()
            book.remove(book.active)
            for title, lines in content.items():
                sheet = book.create_sheet(title)
                for line in lines:
                    sheet.append(line)
            book.save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def column(save):
    def column(kind, cells, **conventions):
        path = save("id;x\n" + "".join(f"s;{cell}\n" for cell in cells))
        return read([path], [ID, Column("x", kind)], Conventions(**conventions)).table["x"].to_pylist()

    return column


SAME = {
    "clean": CLEAN,
    "european": EUROPEAN,
    "windows": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "mark": CLEAN.encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "zero kept by a formula": CLEAN.replace("0101", '="0101"'),
    "units": CLEAN.replace("iri\n", "iri\n,,m/km\n"),
    "footer": CLEAN + "Total,2010-06-14,1236.65\n\nExported by the asset system\n",
    "dated remark": CLEAN + "\nExported on,2024-05-01\n",
    "pasted exports": CLEAN.replace("A410,2010-06-14,1234.5", 'iri,id,date\n"1,234.5",A410,2010-06-14'),
    "long cell": CLEAN.replace("iri", "iri,shape").replace("0.9", '0.9,"' + "1 2," * 50_000 + '"'),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_same_table(save, content):
    assert rows(read([save(content)], [ID, DATE, IRI._replace(needed=False)], measure="iri")) == TRUTH


def test_random_exports_come_back_as_written(save):
    random_ = random.Random(0)
    forms = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d-%b-%y", "%B %d, %Y", "%Y%m%d", "%m/%d/%Y %I:%M:%S %p"]
    for _ in range(60):
        days = [date(1990, 1, 1) + timedelta(random_.randrange(12_000)) for _ in range(20)]
        truth = [
            ("".join(random_.choices("01A;,\"'é", k=4)) + "x", day, random_.randrange(10**6) / 100) for day in days
        ]
        form, marks = random_.choice(forms), random_.choice([",.", ".,", " ,", "'."])
        text = io.StringIO()
        writer = csv.writer(text, delimiter=random_.choice(",;\t"))
        writer.writerows([["Survey"]] * random_.randrange(3) + [["Iri", "ID", "Date"]])
        writer.writerows([f"{x:,.2f}".translate(str.maketrans(",.", marks)), s, f"{d:{form}}"] for s, d, x in truth)
        path = save(text.getvalue().encode(random_.choice(["utf-8", "utf-16", "cp1252"])))
        assert rows(read([path], [ID, DATE, IRI])) == truth


def test_every_dropped_row_is_listed_by_its_line(save):
    lines = ['"two\nlines",2001-01-01,1', "a,2001-01-01,closed", "a,soon,1", ",2001-01-01,1", "a,2001-01-01,1,25"]
    records = read([save(CLEAN + "\n".join(lines) + "\na,2001-01-01,inf\na,2001-01-01,\n")], [ID, DATE, IRI])
    assert [(problem.row, problem.reason, problem.cell) for problem in records.problems] == [
        (7, "iri is not a number", "closed"),
        (8, "date is not a date or a year", "soon"),
        (9, "id is empty", ""),
        (10, "the row has more cells than the header", ""),
        (11, "iri is not a number", "inf"),
        (12, "iri is empty", ""),
    ]
    assert records.origins[:, 1].tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Title\n" + CLEAN.replace("iri", "iri_mean").replace("id,", "idx,"), "no column 'id' .* mean 'idx'"),
        ("id,date,iri,iri\n", "more than one column named 'iri'"),
        ("id,date,iri\na,2001,1,25\nb,2002,1,5\n", "row 2 has more cells"),
        ('id,date,iri\n"a,2001,1\nb,2002,1\n', "row 2 has a quotation mark"),
        ("id,date,iri\na,2001,good\nb,2002,poor\n", "'good' in surveys.csv, row 2 is not a number"),
        ("id,iri_2019,iri_2020\na,1,2\n", "leave out --date"),
        ("id\n丁目、1".encode("cp932"), "--encoding"),
        (b"PK\x03\x04...", "is not text"),
    ],
)
def test_refusals(save, content, message):
    with pytest.raises(ValueError, match=message):
        read([save(content)], [ID, DATE, IRI], measure="iri")


@pytest.mark.parametrize("name", ["broken.xlsx", "broken.parquet"])
def test_damaged_file(save, name):
    write(pa.table({"id": ["a"]}), path := save("", name))
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        read([save(path.read_bytes()[:-50], name)], [ID])


@pytest.mark.parametrize(
    ("cells", "conventions", "values"),
    [
        (["1,234", "0,9"], {}, [1.234, 0.9]),
        (["1.234", "2.5"], {}, [1.234, 2.5]),
        (["1.234", "1.200,5"], {}, [1234, 1200.5]),
        (["1.234"], {"decimal": "comma"}, [1234]),
        (["1.234"], {"decimal": "point"}, [1.234]),
        (["1.5", "1,25"], {}, [1.5, 1.25]),
        (["−1,5E2", "12 %", "１２", "1\u00a0234,5"], {}, [-150, 12, 12, 1234.5]),
        (["3", "-999", "-999"], {"missing": [-999]}, [3]),
        (["Yes", "no"], {}, [1, 0]),
    ],
)
def test_numbers(column, cells, conventions, values):
    assert column(Kind.NUMBER, cells, **conventions) == values


@pytest.mark.parametrize("cells", [["1.234", "950"], ["1,234"], ["1.25", "0.9", "1,375"], ["1.5", "1,5", "1.375"]])
def test_a_mark_that_may_be_either_is_not_guessed(column, cells):
    with pytest.raises(ValueError, match=r"row \d may be 1.\d+ or 1\d+.*--decimal"):
        column(Kind.NUMBER, cells)


@pytest.mark.parametrize(
    ("cells", "order", "values"),
    [
        (["01/02/2020"], DAY_FIRST, [date(2020, 2, 1)]),
        (["01/02/2020"], MONTH_FIRST, [date(2020, 1, 2)]),
        (["19/03/14"], YEAR_FIRST, [date(2019, 3, 14)]),
        (["01/01/2020", "02/02/2021"], None, [date(2020, 1, 1), date(2021, 2, 2)]),
        (["31.12.99", "1.2.05"], None, [date(1999, 12, 31), date(2005, 2, 1)]),
        (["2019-03-14T23:30:00-05:00", "14MAR2019", "43538"], None, [date(2019, 3, 14)] * 3),
        (["2019-03", "Mar 2019", "2019"], None, [date(2019, 3, 15)] * 2 + [date(2019, 7, 2)]),
        (["2019-03-14", "2020-03-14", "1900-01-01", "2019-02-30"], None, [date(2019, 3, 14), date(2020, 3, 14)]),
        (["2018", "2019,5", "20199"], None, [2018, 2019.5]),
        (["2019"] * 4 + ["0", "1"], None, [2019] * 4),
        (["0", "7,5"], None, [0, 7.5]),
    ],
)
def test_dates(column, cells, order, values):
    assert column(Kind.DATE, cells, order=order) == values


@pytest.mark.parametrize(
    ("cells", "order", "message"),
    [
        (["01/02/2020", "03/04/2021"], None, "2 January 2020 or 1 February 2020.*--day-first or --month-first"),
        (["19-03-14"], None, "--day-first or --year-first"),
        (["99/12/31"], None, "--year-first"),
        (["13/02/2020", "02/13/2020"], None, "row 2 cannot be month first, and .* row 3 cannot be day first"),
        (["13/02/2020"], MONTH_FIRST, "cannot be read month first"),
        (["98", "99", "00", "01"], None, "year of two digits"),
    ],
)
def test_dates_that_may_be_either_are_not_guessed(column, cells, order, message):
    with pytest.raises(ValueError, match=message):
        column(Kind.DATE, cells, order=order)


def test_one_mistyped_date_does_not_stop_the_rest(column):
    days = [date(year, 6, 20) for year in range(1980, 2020)]
    assert column(Kind.DATE, [*(f"{day:%m/%d/%Y}" for day in days), "16/02/2003"]) == days


def test_losing_many_rows_is_a_warning(save):
    assert "12 rows" in read([save("id,iri\n" + "a,1\nb,closed\n" * 12)], [ID, IRI]).warnings[0]


def test_spaces_inside_an_id_are_kept(column):
    assert column(Kind.ID, [" I  35 ", "US\u00a02"]) == ["I  35", "US 2"]


def test_one_file_settles_the_order_for_another(save):
    paths = [save("id,date\na,01/02/2020\n", "a.csv"), save("id,date\na,25/02/2021\n", "b.csv")]
    assert read(paths, [DATE]).table["date"].to_pylist() == [date(2020, 2, 1), date(2021, 2, 25)]


def test_a_column_a_file_or_a_sheet_a_year(save):
    ways = [
        [save("id,IRI 2019,IRI_2020,rut_2020\na,1.5,1.75,9\nb,,2,9\nAverage,1.5,1.9,9\n")],
        [save({"All": [["id", 2019, 2020], ["a", 1.5, 1.75], ["b", None, 2]]}, "wide.xlsx")],
        [save("id,iri\na,1.5\n", "iri2019.csv"), save("IRI;ID\n1,75;a\n2;b\n", "iri2020.csv")],
        [save({"2019": [["id", "iri"], ["a", 1.5]], "2020": [["id", "iri"], ["a", 1.75], ["b", 2]]}, "years.xlsx")],
    ]
    for paths in ways:
        records = read(paths, [ID, IRI], measure="iri", year="year")
        assert rows(records) == [("a", 1.5, 2019), ("a", 1.75, 2020), ("b", 2, 2020)]
    with pytest.raises(ValueError, match="--date"):
        read([save(CLEAN)], [ID, IRI], measure="iri", year="year")


def test_workbook_is_read_as_it_is_shown(save):
    data = [["Title"], [], [None, "id", "date", "iri"], *([None, 101, datetime(2019, 3, k), 0.125] for k in (4, 25))]
    path = save({"Notes": [["About the id"]], "Data": data}, "surveys.XLSX")
    book = openpyxl.load_workbook(path)
    for row in (4, 5):
        book["Data"][f"B{row}"].number_format, book["Data"][f"D{row}"].number_format = "0000", "0.0%"
    assert rows(read([path], [ID, IRI])) == [("101", 0.125)] * 2
    book.save(path)
    assert rows(read([path], [ID, DATE, IRI])) == [("0101", date(2019, 3, k), 12.5) for k in (4, 25)]
    book["Data"].merge_cells("B4:B5")
    book.save(path)
    assert len(set(ids := read([path], [ID, IRI]).table["id"].to_pylist())) == 1 and len(ids) == 2


def test_sheets_that_look_alike_must_be_named(save):
    path = save({"North": [["id", "iri"], ["a", 1]], "Copy": [["id", "iri"], ["b", 2]]}, "two.xlsx")
    with pytest.raises(ValueError, match=r"'North', 'Copy' .* --sheet"):
        read([path], [ID, IRI])
    assert rows(read([path], [ID, IRI], Conventions(sheets=["copy"]))) == [("b", 2)]


def test_dates_that_a_spreadsheet_half_converted(save):
    path = save({"Data": [["id", "date"], ["a", datetime(2019, 4, 3)], ["a", "25/03/2020"]]}, "swapped.xlsx")
    with pytest.raises(ValueError, match="swapped their days and months"):
        read([path], [ID, DATE])


def test_parquet(tmp_path):
    ids, days, values = zip(*TRUTH, strict=True)
    table = {
        "note": [[1]] * 3,
        "ID": pa.array(ids).dictionary_encode(),
        "date": pa.array(days).cast(pa.timestamp("ns")),
        "iri": pa.array(values, pa.float32()),
    }
    parquet.write_table(pa.table(table), tmp_path / "surveys.parquet")
    assert rows(read([tmp_path / "surveys.parquet"], [ID, DATE, IRI])) == TRUTH


def test_ids_that_lost_their_zeros_in_one_file(save):
    resaved, kept = save("id\n101\n7\n", "a.csv"), save("id\n0101\n", "b.csv")
    assert rows(read([resaved, kept], [ID])) == [("0101",), ("7",), ("0101",)]
    assert rows(read([resaved], [ID], known={"id": ["0007"]})) == [("101",), ("0007",)]
    both = read([save("id\n0101\n101\n")], [ID])
    assert rows(both) == [("0101",), ("101",)] and "kept apart" in both.warnings[0]


def test_a_stated_encoding(save):
    path = save("id\nŁódź\n".encode("cp1250"))
    assert "--encoding" in read([path], [ID]).notes[0]
    assert rows(read([path], [ID], Conventions(encoding="cp1250"))) == [("Łódź",)]


def test_a_file_given_twice(save):
    with pytest.raises(ValueError, match="given twice"):
        read([save(CLEAN)] * 2, [ID])
