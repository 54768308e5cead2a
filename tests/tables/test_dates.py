"""A column of dates means the same in a file and in a data frame."""

import random
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from jbayes.files.reading import read
from jbayes.files.records import Column, Conventions, Kind
from jbayes.pavement.data import dates
from jbayes.tables.date_columns import StatedFormat
from jbayes.tables.date_spellings import strptime_format
from jbayes.tables.frames import Table


@pytest.fixture(params=["file", "frame"])
def meaning(request, tmp_path):
    def of_file(cells, form=None, early=False):
        (path := tmp_path / "dates.csv").write_text("id;x\n" + "".join(f"s;{cell}\n" for cell in cells))
        stated = Conventions(date_formats=[("*", strptime_format(form))] if form else [])
        return (
            read([path], [Column("id", Kind.ID), Column("x", Kind.DATE, False, early)], stated).table["x"].to_pylist()
        )

    def of_frame(cells, form=None, early=False):
        stated = StatedFormat(formats=[strptime_format(form)] if form else [], early=early)
        times = dates.read(Table(pa.table({"x": cells}), "the table"), "x", stated)
        if times.kind == "dates":
            return dates.write(times.years, "dates").astype("M8[D]").tolist()
        return [None if np.isnan(year) else year for year in times.years]

    return of_file if request.param == "file" else of_frame


def milliseconds(day):
    return f"{1000 * datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp():.0f}"


PLAIN = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y%m%d0930", "%Y-%m-%dT23:30:00.000Z", "%d-%b-%y", "%d%b%Y", "%B %d, %Y"),
    *("%a %b %d %Y 00:00:00 GMT+0100 (Central European Standard Time)", "%a, %d %b %Y 00:00:00 GMT"),
    *(
        "%a %b %d 00:00:00 CET %Y",
        "%A, %B %d, %Y",
        "%A %d %B %Y",
        milliseconds,
        lambda day: f"/Date({milliseconds(day)})/",
    ),
]
ORDERED = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d/%m/%y", "%m/%d/%y", "%m-%d-%y"]
MONTHLY = ["%m/%y", "%b-%y", "%m/%Y", "%m.%Y", "%Y-%m", "%Y%m", "%B %Y"]


def some_days(rng, count):
    return [date(1995, 1, 1) + timedelta(rng.randrange(10_000)) for _ in range(count)]


def test_random_dates_in_plain_forms_read_back(meaning):
    rng = random.Random(0)
    for form in PLAIN:
        days = some_days(rng, 20)
        assert meaning([form(day) if callable(form) else day.strftime(form) for day in days]) == days, form
    for form in MONTHLY:
        days = [day.replace(day=15) for day in some_days(rng, 20)]
        assert meaning([day.strftime(form) for day in days]) == days, form


def test_random_dates_are_right_or_refused_and_always_right_with_their_format(meaning):
    rng, refused = random.Random(1), []
    for _ in range(150):
        form, days = rng.choice(ORDERED), some_days(rng, rng.choice([1, 2, 4, 30]))
        cells = [day.strftime(form) for day in days]
        assert meaning(cells, form) == days
        try:
            assert meaning(cells) == days, cells
        except ValueError as error:
            assert "no date shows whether" in str(error)
            refused.append(len(days))
    assert refused and max(refused) < 30


def test_surveys_with_a_short_year_first_are_not_read_day_first(meaning):
    rng = random.Random(2)
    for years in (1, 3, 10):
        days = [date(2012, 1, 1) + timedelta(rng.randrange(365 * years)) for _ in range(60)]
        cells = [f"{day:%y/%m/%d}" for day in days]
        with pytest.raises(ValueError, match=r"year is first|start with its year"):
            meaning(cells)
        assert meaning(cells, "YY/MM/DD") == days


@pytest.mark.parametrize(
    ("cells", "stated", "expected"),
    [
        (["4/14", "11/16"], {}, [date(2014, 4, 15), date(2016, 11, 15)]),
        (["14/03/19", "14/03/21"], {}, [date(2019, 3, 14), date(2021, 3, 14)]),
        (["2010-11", "2011-12", "2012-13"], {}, [date(year, 1, 1) for year in (2011, 2012, 2013)]),
        (["2011-12", "2012-06"], {}, [date(2011, 12, 15), date(2012, 6, 15)]),
        (["1889", "1900", "1975", "0", "9999"], {"early": True}, [1889, None, 1975, None, None]),
        (["1889", "1975"], {}, [None, 1975]),
        (["6/25/1889", "12/30/1899", "1/1/1753"], {"early": True}, [date(1889, 6, 25), None, None]),
        (["1975", "0", "0", "0", "-1"], {}, [1975, None, None, None, None]),
        (["3", "250", "999", "-1"], {}, [3, 250, None, None]),
        (["-2", "-1", "0"], {}, [-2, -1, 0]),
        (["1", "2", "3", "2019"], {}, [1, 2, 3, None]),
        (["98", "01", "2"], {"form": "YY"}, [1998, 2001, 2002]),
        (["1022019", "10022019"], {"form": "DDMMYYYY"}, [date(2019, 2, 1), date(2019, 2, 10)]),
        (["98", "1"], {"form": "age"}, [98, 1]),
        (["12/13"], {"form": "MM/YY"}, [date(2013, 12, 15)]),
        (["01/02/2020 08:15", "2021-03-04"], {"form": "dd/mm/yyyy"}, [date(2020, 2, 1), date(2021, 3, 4)]),
    ],
)
def test_meanings(meaning, cells, stated, expected):
    assert meaning(cells, **stated) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["4/14", "4/15", "5/2"], "may be a month and a year.*%m/%y"),
        (["Apr-14", "Apr-30"], "may be a month and a year.*%b-%y"),
        (["10/11", "11/12"], "may be a month and a year"),
        (["98", "99", "00"], "year of two digits"),
        (["13/02/2020", "14/02/2020", "02/13/2020"], "Write all the dates one way"),
    ],
)
def test_doubts(meaning, cells, message):
    with pytest.raises(ValueError, match=message):
        meaning(cells)


@pytest.mark.parametrize("form", ["DD/MM", "%Q %Y", "%Y %Y", "soon"])
def test_a_format_that_cannot_work_is_refused(form):
    with pytest.raises(ValueError, match="not a date format"):
        strptime_format(form)
