"""The files of different years, which name and write the same things differently."""

from datetime import date

import pytest

from jbayes.files.reading import read
from jbayes.files.records import Column, Conventions, Kind

ID, DATE, IRI = Column("id", Kind.ID), Column("date", Kind.DATE), Column("iri", Kind.NUMBER)


@pytest.fixture
def save(tmp_path):
    def save(**files):
        for name, content in files.items():
            (tmp_path / f"{name}.csv").write_text(content.replace(" / ", "\n"))
        return [tmp_path / f"{name}.csv" for name in files]

    return save


def rows(records):
    return [tuple(row.values()) for row in records.table.to_pylist()]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("7.00 7.10 0.50", "7 7.1 .5", "7.00 7.10 0.50"),
        ("7 7.1", "7.00 7.10", "7.00 7.10"),
        ("7.10 -0.20", '"7,1" -0.2', "7.10 -0.20"),
        ("0101 0202", "00101 00202", "0101 0202"),
        ("7.1 7.10", "7.1 7.10", "7.1 7.10"),
        ("70 0.7", "700 0.07", "700 0.07"),
    ],
)
def test_ids_that_are_the_same_number_are_one(save, first, second, expected):
    paths = save(
        a="\n".join(f"{x};1" for x in ["id", *first.split()]), b="\n".join(f"{x};1" for x in ["id", *second.split()])
    )
    ids = read(paths, [ID]).table["id"].to_pylist()
    assert ids[-len(second.split()) :] == expected.split() and len(set(ids)) == len(
        {*ids[: len(first.split())], *expected.split()}
    )


def test_an_id_that_may_be_either_of_two_stops_the_run(save):
    with pytest.raises(ValueError, match=r"'7.1' in b.csv may be '7.1' or '7.10'"):
        read(save(b="id / 7.1 / 7.1", a="id / 7.1 / 7.10"), [ID])


def test_lists_of_codes_are_not_numbers(save):
    paths = save(a='id,code / a,"3,10"', b='id,code / a,"3,1"')
    assert read(paths, [ID, Column("code", Kind.LABEL)]).table["code"].to_pylist() == ["3,10", "3,1"]


def test_names_that_differ(save):
    paths = save(
        a="Road_ID,IRI_2018,date / a,1,2018", b="road id,IRI_2020,Date / a,2,2020", c="RoadID,MRI,date / a,3,2022"
    )
    columns = [Column("Road_ID", Kind.ID), Column("IRI_2018", Kind.NUMBER), DATE]
    records = read(paths, columns, Conventions(renames=[("mri", "IRI_2018")]))
    assert rows(records) == [("a", 1, 2018), ("a", 2, 2020), ("a", 3, 2022)]
    assert "b.csv: the column 'IRI_2020' is read as IRI_2018." in records.notes
    with pytest.raises(ValueError, match=r"no column 'IRI_2018' in c.csv.*--rename OTHER=IRI_2018"):
        read(paths, columns)
    with pytest.raises(ValueError, match=r"no column 'IRI_2018' in b\.csv"):  # alone, it is simply the wrong year
        read(paths[1:2], columns)


def test_a_missing_column_is_sought_in_the_header_and_not_the_data(save):
    paths = save(s="Dump2019_Lot,Dump2019_Depot,Dump2019_Crew / R00,TLO,2017")
    with pytest.raises(ValueError, match=r"Did you mean 'Dump2019_Lot'\?"):
        read(paths, [Column("LOT", Kind.ID), IRI], measure="iri", year="year")


def test_a_format_and_a_year_for_one_file(save):
    paths = save(us="id,date / a,01/02/2018", uk="id,date / a,01/02/2020", old="id / a", iso="id,date / a,2022-03-04")
    stated = Conventions(date_formats=[("*", "%d/%m/%Y"), ("us*", "%m/%d/%Y")], years=[("old.csv", 2015)])
    days = [date(2018, 1, 2), date(2020, 2, 1), date(2015, 7, 2), date(2022, 3, 4)]
    assert read(paths, [ID, DATE], stated).table["date"].to_pylist() == days


def test_a_stated_year_overrules_the_name(save):
    records = read(save(export2024="id,iri / a,1"), [ID, IRI], Conventions(years=[("*", 2019)]), year="year")
    assert rows(records) == [("a", 1, 2019)]


def test_a_column_that_is_empty_in_one_file(save):
    paths = save(a="id,date / a,", b="id,date / b,1889-05-06")
    assert rows(read(paths, [ID, Column("date", Kind.DATE, False, True)])) == [("a", None), ("b", date(1889, 5, 6))]


def test_stations_are_distances(save):
    assert rows(read(save(a="at / 12+345 / 3+07.5 / 800"), [Column("at", Kind.DISTANCE)])) == [
        (12345,),
        (307.5,),
        (800,),
    ]


HEADER = "id,pci,Rating date,Date built / "
FIRST = HEADER + " / ".join(f"{k},{80 + k},2018-05-0{k},1990-01-01" for k in range(1, 7))
SECOND = HEADER + "1,81,2018-05-01,1990-01-01 / 2,82,2020-06-01,1990-01-01 / "
SECOND += " / ".join(f"{k},{70 + k},2020-06-0{k},1990-01-01" for k in range(3, 7))
PCI = Column("pci", Kind.NUMBER)


def test_a_rating_carried_forward_with_its_old_date_counts_once(save):
    records = read(save(pci2018=FIRST, pci2020=SECOND), [ID, PCI], measure="pci", year="year")
    assert [row for row in rows(records) if row[0] < "3"] == [("1", 81, 2018), ("2", 82, 2018), ("2", 82, 2020)]
    assert [(x.file, x.row) for x in records.problems] == [("pci2020.csv", 2)] and "Rating date" in records.warnings[0]


def test_a_column_of_dates_a_year(save):
    lines = [f"{k},80,2018-05-01,{81 - k},{'2018-05-01' if k == 1 else '2020-06-01'}" for k in range(1, 6)]
    paths = save(wide="id,PCI_2018,Date_2018,PCI_2020,Date_2020 / " + " / ".join(lines))
    by_year, dated = read(paths, [ID, PCI], measure="pci", year="year"), read(paths, [ID, DATE, PCI], measure="pci")
    assert rows(by_year)[:3] == [("1", 80, 2018), ("2", 80, 2018), ("2", 79, 2020)]
    assert rows(dated)[1:4] == [("1", date(2018, 5, 1), 80), ("2", date(2018, 5, 1), 80), ("2", date(2020, 6, 1), 79)]


@pytest.mark.parametrize("column", ["Year due", "Rated by", "Year built"])
def test_other_columns_do_not_make_a_rating_an_old_one(save, column):
    def survey(year):
        ratings = [80, *(70 - k - year % 10 for k in range(5))]
        cells = {"Year due": [2000 + x for x in ratings], "Rated by": [f"crew {x}" for x in ratings]}
        lines = zip(range(6), ratings, cells.get(column, [2017] * 6), strict=True)
        return f"id,pci,{column} / " + " / ".join(",".join(map(str, line)) for line in lines)

    assert (
        len(read(save(pci2018=survey(2018), pci2019=survey(2019)), [ID, PCI], measure="pci", year="year").table) == 12
    )
