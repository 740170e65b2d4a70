"""What the cells of a column mean: as numbers, as labels and as times."""

import csv
import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbench.core.errors import ConfigError
from rlbench.core.tables import read_table


@pytest.fixture(scope="module")
def column(tmp_path_factory):
    """A table whose column x has these cells, written between bars, beside a column of one value."""
    path = tmp_path_factory.mktemp("cells") / "table.csv"

    def read(cells, separator=",", beside="7"):
        with path.open("w", newline="", encoding="utf-8") as file:
            rows = [("other", "x"), *((beside, cell) for cell in cells.split("|"))]
            csv.writer(file, delimiter=separator).writerows(rows)
        return read_table(path, {"env.x": "x", "env.other": "other"})

    return read


@pytest.mark.parametrize(
    ("cells", "separator", "beside", "expected"),
    [
        ("1|.5|5.|+2|1e-3|1E+2|007", ",", "7", [1, 0.5, 5, 2, 0.001, 100, 7]),
        ("−1.5|–2|(3)|4-|- 5|'6|６.５", ",", "7", [-1.5, -2, -3, -4, -5, 6, 6.5]),
        ("1,234.5|1,234|12,34,567|1'000|2\u202f000", ",", "7", [1234.5, 1234, 1234567, 1000, 2000]),
        ("1.234,5|1.234|1\xa0000,5|1,5E-3", ";", "7", [1234.5, 1234, 1000.5, 0.0015]),
        ("7%|12.5 %|0|-1,000.5%", ",", "7", [0.07, 0.125, 0, -10.005]),
        ("$1,200.50|-$3|($4)|5", ",", "7", [1200.5, -3, -4, 5]),
        ("TRUE|false|Yes|no", ",", "7", [1, 0, 1, 0]),
        ("0.5|0,7", ";", "7", [0.5, 0.7]),
        ("1.250|950", ",", "7", [1.25, 950]),
        ("1.234|2", "\t", "7", [1.234, 2]),
        ("1.234|0.125", ";", "7", [1.234, 0.125]),
        ("1.234|2", ";", "0.5", [1.234, 2]),
        ("1.234|2", ";", "0,5", [1234, 2]),
        ("1,234|2", ";", "7", [1.234, 2]),
        ("1,234|2", ",", "0.5", [1234, 2]),
        ("1,234|2", ",", "0,5", [1.234, 2]),
        ("1,250|950", ",", "7", [1250, 950]),
    ],
)
def test_numbers_as_people_write_them(column, cells, separator, beside, expected):
    assert column(cells, separator, beside).numbers("x").tolist() == expected


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        ("2|1.234", ";", "may be 1.234 or 1234"),
        ("2|1,234", ",", "may be 1.234 or 1234"),
        ("2|1,234", "\t", "may be 1.234 or 1234"),
        ("0.5|1,234|0,7", ";", "may be 1.234 or 1234"),
        ("12%|15", ",", "has no % sign"),
        ("$1|€2", ",", "one currency"),
        *((f"1|{cell}", ",", "not a number") for cell in ["<5", "1,2,3", "1 2", "10²", "5 kg", "1/2", "0x1F", "1_0"]),
        ("1|01.02.2024", ";", "not a number"),
        ("1|-inf", ",", "not a finite number"),
    ],
)
def test_a_doubtful_number_is_refused(column, cells, separator, message):
    with pytest.raises(ConfigError, match=f"row 3, column x: .*{message}"):
        column(cells, separator, beside="01.02.2024").numbers("x")


def test_a_point_among_quoted_decimal_commas_is_doubtful(column):
    with pytest.raises(ConfigError, match=r"may be 1\.2 or 1200"):
        column("1.200|3.400", ",", beside="0,5").numbers("x")


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=6), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_are_read_in_every_style(column, cents, marks):
    cells = "|".join(f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents)
    assert column(cells, ";").numbers("x").tolist() == [amount / 100 for amount in cents]


def test_marks_are_blanks_among_numbers_and_labels_among_text(column):
    numeric, text = column("1|NA|NaN|.|#N/A|None|"), column("a|NA|NaN|.|#N/A|None|")

    assert np.isnan(numeric.numbers("x", allow_blank=True)).tolist() == [False] + [True] * 6
    assert numeric.labels("x", allow_blank=True)[0].tolist() == [0] + [-1] * 6
    assert numeric.blank("x").tolist() == text.marked("x").tolist() == [False] + [True] * 6
    assert text.blank("x").tolist() == [False] * 6 + [True]
    assert len(text.labels("x", allow_blank=True)[1]) == 6


@pytest.mark.parametrize(
    ("cells", "separator", "labels", "levels"),
    [
        ("10|1.0|1|-2|1.000000e+01|-0.0", ",", "10|1|1|-2|10|0", "-2|0|1|10"),
        ("1,0|0,50|1|0,5", ";", "1|0.5|1|0.5", "0.5|1"),
        ('007|7|7.0|="007"', ",", "007|7|7|007", "007|7"),
        ("1.1|1.9|1.10", ",", "1.1|1.9|1.10", "1.1|1.9|1.10"),
        ("1,0|0,1|1,1", ",", "1,0|0,1|1,1", "0,1|1,0|1,1"),
        ("1E2|100", ",", "1E2|100", "1E2|100"),
        ("9007199254740993|9007199254740992", ",", None, "9007199254740992|9007199254740993"),
        ("P10|p3|P2", ",", None, "P2|p3|P10"),
        ("AA|Aa|aa", ",", None, "AA|Aa|aa"),
        ("é a|e\u0301\xa0 a|é ａ", ",", "é a|é a|é a", "é a"),
        ("TRUE|false|true", ",", "True|False|True", "False|True"),
    ],
)
def test_one_label_has_one_code(column, cells, separator, labels, levels):
    codes, found = column(cells, separator).labels("x")

    assert found == levels.split("|")
    assert [found[code] for code in codes] == (labels or cells).split("|")


@pytest.mark.parametrize("other", ["male", "MALE", "Male."])
def test_two_spellings_of_a_word_are_refused(column, other):
    with pytest.raises(ConfigError, match=r"row 5, column x: .* look like one label"):
        column(f"Male||Male|{other}").labels("x", allow_blank=True)


def test_columns_can_share_their_levels(column):
    codes, levels = column("7.0|s|", beside="7").labels(["other", "x"], allow_blank=True)
    assert (codes.tolist(), levels) == ([[0, 0, 0], [0, 1, -1]], ["7", "s"])


@pytest.mark.parametrize(
    "ascending",
    [
        "-1|2|10",
        "20231231|20240101",
        "31122023|01012024",
        "12.2023|01.2024",
        "Week 2|week10|WEEK 11",
        "Screening|Baseline|Day 3|Week 2|Month 1|12 weeks|End of study",
        "Day -7|Day -1|Day 0.5|Day 2",
        "V1|V2|V10",
        "visit-2|visit-10",
        "1st visit|2nd visit|10th visit",
        "Cycle 1 Day 8|Cycle 1 Day 15|Cycle 2 Day 1",
        "Q4 2023|Q1 2024",
        "2023-12|2024-01",
        "Dec 2023|January 2024",
        "01.02.2024|02.02.2024|01.03.2024",
        "01/01/2024|01/02/2024|01/03/2024",
        "2/1/24|13/1/24|1/2/24",
        "1/2/24|1/13/24|2/1/24",
        "31DEC2023:10:00:00|2024-01-01|Tuesday, January 2nd, 2024",
        "12:05 AM|9:30|12:05 pm|1:00 PM",
        "2024-01-01T12:00:00+02:00|2024-01-01T11:00:00Z|2024-01-01 08:00 -0500",
    ],
)
def test_times_are_put_in_order(column, ascending):
    assert np.all(np.diff(column(ascending).order("x")) > 0)
    assert np.all(np.diff(column("|".join(reversed(ascending.split("|")))).order("x")) < 0)


@given(
    st.lists(st.dates(datetime.date(1975, 1, 1), datetime.date(2060, 1, 1)), min_size=1, max_size=6),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%d-%b-%y", "%B %d, %Y", "%y-%m-%d"]),
)
def test_dates_are_ordered_rightly_or_refused(column, dates, style):
    try:
        days = column("|".join(date.strftime(style) for date in dates)).order("x")
    except ConfigError as error:
        assert "may be" in str(error)
        assert style in ("%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%y-%m-%d")
    else:
        assert np.unique(days, return_inverse=True)[1].tolist() == [sorted(set(dates)).index(date) for date in dates]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1970-01-02|1970-02-01 12:00", [1, 31.5]),
        ("02.01.1970|1 Feb 1970 12:00", [1, 31.5]),
        ("Day 3|Week 2", [3, 14]),
        ("V1|V4", [1, 4]),
        ("Baseline|Week 4|Week 2", [0, 2, 1]),
    ],
)
def test_times_keep_their_distances_where_they_have_any(column, cells, expected):
    assert column(cells).order("x").tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("01/01/2024|01/02/2024|02/01/2024", "'01/02/2024' may be 2024-02-01 or 2024-01-02"),
        ("2024-01-05|2024-02-30", "not a date like the others"),
        ("2024-01-05 10:00|11:00", "has no date"),
        ("Week 1|Visit 2", "cannot tell whether"),
        ("Baseline|Day -7", "cannot tell whether"),
        ("Week 1|later", "is not a time"),
        ("Baseline|3/5|2/6", "is not a time"),
        ("1|NA", "missing"),
    ],
)
def test_a_doubtful_time_is_refused(column, cells, message):
    with pytest.raises(ConfigError, match=f"row 3, column x: .*{message}"):
        column(cells).order("x")
