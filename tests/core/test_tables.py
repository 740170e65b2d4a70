"""Files as people save them give the clean file's result; broken ones say where they are broken."""

import datetime
import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from rlbench.core.errors import ConfigError
from rlbench.core.files import write_csv
from rlbench.core.tables import read_table

COLUMNS = {"env.arm": "arm", "env.reward": "reward"}
CLEAN = "arm,reward\nA,0.5\nNA,-2\nA,1200.25\n"
ROWS = [("A", 0.5), ("NA", -2), ("A", 1200.25)]


def pairs(path, **options):
    table = read_table(path, COLUMNS, **options)
    codes, levels = table.labels("arm")
    return [(levels[code], reward) for code, reward in zip(codes, table.numbers("reward"), strict=True)]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


FORMS = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": "sep=;\narm;reward\nA;0,5\nNA;−2\nA;1.200,25",
    "quoted commas": '"arm","reward"\n"A","0.5"\n"NA","-2"\n"A","1,200.25"\n',
    "spaces": ' Arm\xa0, REWARD \n A , 0.5\nNA\xa0, -2\nA, "1,200.25"\n',
    "aligned": "arm   reward\n  A      0.5 \n NA       -2\n\n  A  1200.25\n",
    "markdown": "```\n| arm | reward |\n|---|--:|\n| A | 0.5 |\n| NA | -2 |\n| A | 1200.25 |\n```\n",
    "numpy header": "# " + CLEAN,
    "R row names": '"arm"\t"reward"\n"1"\t"A"\t0.5\n"2"\t"NA"\t-2\n"3"\t"A"\t1200.25\n',
    "title": 'The "reward; by arm, 2024\nreward\n\n' + CLEAN,
    "blank rows": "arm,reward\n\nA,0.5\n,\n  \nNA,-2\nA,1200.25\n,\n\n",
    "units": CLEAN.replace("reward\n", "reward\n-,(USD)\n"),
    "repeated header": CLEAN.replace("NA,", "\ufeffArm,Reward\nNA,"),
    "comment": CLEAN.replace("NA,", "# checked, twice, by us\n# B,7\nNA,"),
    "total": CLEAN + "Total (n=3),1198.75\nMean,399.6\n",
    "subtotal": "arm,reward\nA,0.5\nA Total,0.5\nNA,-2\nA,1200.25\nGrand Total,1198.75\n",
    "total aside": "day,arm,reward\n1,A,0.5\n2,NA,-2\n3,A,1200.25\nTOTAL,,1198.75\n",
    "footer": CLEAN + "\nSource: a, b, c\n(3 rows)\nExported on May 5, 2024\n",
    "ragged": 'arm,reward,note\nA,0.5\nNA,-2,5" long\nA,1200.25,,,\n',
    "trailing separators": "arm,reward\nA,0.5,\nNA,-2,\nA,1200.25,\n",
    "note on two lines": 'note,reward,arm\n"one, two\nthree, four",0.5,A\n,-2,NA\n,1200.25,A\n',
    "name on two lines": '"the\nnote",arm,reward\n,A,0.5\n,NA,-2\n,A,1200.25\n',
    "identical twins": "arm,reward,arm,x,x\nA,0.5,A,1,2\nNA,-2,NA,1,2\nA,1200.25,A,1,2\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(saved, form):
    assert pairs(saved(FORMS[form])) == ROWS


@pytest.mark.parametrize("place", range(38, 44))
def test_a_long_file_with_a_footer_keeps_its_rows_and_their_numbers(saved, place):
    lines = [f"A,{index}," for index in range(100)]
    lines[place] += '"two\nlines"'

    table = read_table(saved("\n".join(["arm,reward,note", *lines, "Source: us"])), COLUMNS)

    assert table.numbers("reward").tolist() == (table.rows - 2).tolist() == list(range(100))


def test_a_compressed_file_is_read(saved):
    assert pairs(saved(gzip.compress(CLEAN.encode()), "log.csv.gz")) == ROWS


def test_what_is_left_out_is_told(saved, caplog):
    assert "row 5 ('Total')" in read_table(saved(CLEAN + "Total,3\n"), COLUMNS).notes[0]
    assert "row 5 ('Total')" in caplog.text


@pytest.mark.parametrize(
    "label", ["Total knee replacement", "total-2", "#3", "#red", "Drug: high dose", "arm", "created"]
)
def test_a_label_like_a_footer_is_data(saved, label):
    assert pairs(saved(f"{CLEAN}\n{label},7\n")) == [*ROWS, (label, 7)]


@pytest.mark.parametrize("label", ["Total", "mean"])
def test_a_label_that_recurs_is_no_total(saved, label):
    assert len(pairs(saved(f"{CLEAN}{label},7\n{label},8\n"))) == 5


@pytest.mark.parametrize(("first", "last"), [("Ann", "Max"), ("Ann", "Min"), ("", "note: late"), ("", "Created twice")])
def test_a_name_or_note_beside_a_complete_row_makes_no_footer(saved, first, last):
    assert pairs(saved(f"who,arm,reward\n{first},A,0.5\n{first},NA,-2\n{last},A,1200.25\n")) == ROWS


def test_statistics_by_group_are_no_data(saved):
    assert pairs(saved("id,arm,reward\n1,A,0.5\n2,NA,-2\n3,A,1200.25\nMean,A,600.4\nMean,NA,-2\n")) == ROWS


@pytest.mark.parametrize("rows", ["A,1 A,2 arm,reward b,3", "1,5 arm,reward 2,3", "b,1 arm,reward b,3"])
def test_rows_that_were_sorted_above_the_header_are_not_lost(saved, tmp_path, rows):
    book = workbook(tmp_path / "log.xlsx", {"S": [row.split(",") for row in rows.split()]})
    for path in (saved(rows.replace(" ", "\n")), book):
        with pytest.raises(ConfigError, match="row 1: this looks like data, but the header is in row"):
            pairs(path)


def test_settings_above_the_header_are_told_if_they_could_be_data(saved, caplog):
    assert pairs(saved("Study,Pilot\nPatients,3\n\n" + CLEAN)) == ROWS
    assert caplog.text.endswith("remarks: row 2 ('Patients')\n")


@pytest.mark.parametrize("node", ["total", "sum", "the goal"])
def test_a_node_named_like_a_footer_is_data(saved, node):
    path = saved(f"source,dest,reward\ns,{node},\n\n{node},,5\n")
    assert len(read_table(path, {"edges": ["source", "dest", "reward"]})) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\narm,reward\nA,1\n\nB,x\n", r"log.csv, row 6, column reward: 'x' is not a number"),
        ("arm,Reward\nA,1\nB,\n", "row 3, column Reward: the value is missing"),
        ("arm,reward\nPatient 1,1\nPatient 2\n", "row 3, column reward: the value is missing"),
        ("arm,reward\nA,1\n#N/A,#N/A\n", "row 3, column reward: '#N/A' marks a missing value"),
        ("arm,reward\nA,1\n,2\n", "row 3, column arm"),
        ("arm,reward\nA,1e999\n", "not a finite number"),
        ("arm,reward\nA,0,5\n", "row 2: 3 cells under a header of 2"),
        ("arm,reward,note\nA,5,\nB,1,200,\n", "row 3: 4 cells under a header of 3"),
        ("arm x reward\nA 1 2\nB 3\n", "row 3: 2 cells under a header of 3"),
        ('arm,reward,note\nA,1,"5 inch\nB,2,\nC,3,\n', "row 2: the quote"),
        ('arm,reward,note\nA,1,"\nB,2,"\nC,3,\n', "row 2: the quote"),
        ("arm,reward\nA,1\nreward,arm\n2,B\n", "row 3: the header is repeated"),
        ("arm,reward,reward\nA,1,2\n", "columns 2 and 3 are both named 'reward'"),
        ("Title\narm;rewards\nA;1,5\n", r"no column 'reward' \(env.reward\); did you mean rewards"),
        ("drug;outcome\nA;1\n", "its header has drug, outcome"),
        ("arm,reward\n\n", "no rows of data"),
        ("\n", "is empty"),
        ('[{"arm": 1}]', "holds JSON"),
        ("arm,reward\nA,1\né,1\n".encode("cp1252"), "row 3: this is not UTF-8 text; save it as CSV UTF-8"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        (bytes(100), "not UTF-8 text"),
        (b"PK\x03\x04 cut short", "cannot be opened as a workbook"),
        (b"PAR1\x15 cut short", "cannot be opened as Parquet"),
    ],
)
def test_a_broken_file_is_refused_by_place(saved, content, message):
    with pytest.raises(ConfigError, match=message):
        pairs(saved(content))


def test_a_callers_error_has_the_files_row(saved):
    table = read_table(saved(FORMS["blank rows"]), COLUMNS, optional={"env.time": "time"})

    assert str(table.error(1, "arm", "too long")).endswith("log.csv, row 6, column arm: too long")
    assert (table.has("Reward"), table.has("time"), table.text("arm").tolist()) == (True, False, ["A", "NA", "A"])


LABELS = st.text("ab=+-@'\",;# é", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(LABELS, st.floats(allow_infinity=False)), min_size=1, max_size=8))
def test_our_own_files_come_back_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("own") / "trajectories.csv"
    labels, numbers = zip(*rows, strict=True)
    write_csv(path, {"episode": range(len(rows)), "arm": labels, "reward": np.array(numbers)})

    table = read_table(path, COLUMNS)

    assert table.text("arm").tolist() == list(labels)
    np.testing.assert_array_equal(table.numbers("reward", allow_blank=True), numbers)


@given(
    st.text('armewd,;"\n\r\t#-|.10 ', max_size=40), st.sampled_from(["", "arm,reward\n", "arm reward\n", "arm;reward"])
)
def test_any_text_is_read_or_refused(tmp_path_factory, body, header):
    path = tmp_path_factory.mktemp("any") / "log.csv"
    path.write_text(header + body)
    try:
        assert all(np.isfinite(reward) for _, reward in pairs(path))
    except ConfigError as error:
        assert "log.csv" in str(error)
        assert "\n" not in str(error)


def workbook(path, sheets, merged=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if merged:
        sheet.merge_cells(merged)
    book.save(path)
    return path


def test_a_workbook_keeps_its_types(tmp_path):
    days = [datetime.date(2024, 2, 1), datetime.datetime(2024, 1, 2, 9, 30), "2024-01-02", datetime.date(2025, 1, 1)]
    body = zip([None] * 4, [7, "007", 7.0, None], [1.234, "0,5", True, 1e-7], days, strict=True)
    path = workbook(tmp_path / "log.xlsx", {"S": [[], ["Title"], [None, "arm", "reward", "day"], *body]}, "B6:B7")

    table = read_table(path, COLUMNS)

    assert pairs(path) == [("7", 1.234), ("007", 0.5), ("7", 1), ("7", 1e-7)]
    assert (table.order("day") - 19724).tolist() == pytest.approx([30, 9.5 / 24, 0, 365])
    assert table.rows.tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (["B", "#DIV/0!"], "row 3, column reward: a formula gave #DIV/0!"),
        (["#REF!", 1], "row 3, column arm: a formula gave #REF!"),
        (["B", "=B2*2"], "row 3, column reward: the formula has no value yet"),
        (["=A2", "=B2*2"], "row 3, column arm: the formula has no value yet"),
    ],
)
def test_a_formula_without_a_value_is_neither_a_blank_nor_a_label(tmp_path, last, message):
    path = workbook(tmp_path / "log.xlsx", {"Notes": [["=1+1"]], "S": [["arm", "reward"], ["A", 1], last]})
    table = read_table(path, COLUMNS)

    with pytest.raises(ConfigError, match=message):
        table.labels("arm", allow_blank=True), table.numbers("reward", allow_blank=True)


def test_formulas_that_are_not_read_do_no_harm(tmp_path):
    rows = [["arm", "reward", "twice"], *([*row, "=2*B2"] for row in ROWS), ["Total", "=SUM(B2:B4)", "#REF!"]]
    assert pairs(workbook(tmp_path / "log.xlsx", {"S": rows})) == ROWS


def test_a_file_that_unpacks_beyond_memory_is_refused(saved, monkeypatch):
    monkeypatch.setattr("rlbench.core.memory.memory_limit", lambda: 2**27)
    with pytest.raises(ConfigError, match="GB of memory"):
        pairs(saved(gzip.compress(b"A,1\n" * 2**23, 1), "log.csv.gz"))


def test_a_workbooks_numbers_do_not_settle_its_text(tmp_path):
    path = workbook(tmp_path / "log.xlsx", {"S": [["arm", "reward"], ["A", 0.5], ["A", "1,234"]]})
    with pytest.raises(ConfigError, match=r"row 3, column reward: '1,234' may be 1\.234 or 1234"):
        pairs(path)


def test_a_sheet_must_be_named_if_several_have_the_columns(tmp_path):
    sheets = {"Notes": [["Read me"]], "2023": [["arm", "reward"], ["B", 1]], "Empty": []}
    assert pairs(workbook(tmp_path / "one.xlsx", sheets)) == [("B", 1)]

    path = workbook(tmp_path / "two.xlsx", sheets | {"2024": [["arm", "reward"], *ROWS]})
    assert pairs(path, sheet=2024) == ROWS
    with pytest.raises(ConfigError, match=r"\(2023, 2024\); set env.sheet"):
        pairs(path)
    with pytest.raises(ConfigError, match="did you mean Notes"):
        pairs(path, sheet="Note")


def test_parquet_types_are_read(tmp_path):
    times = [datetime.datetime(2024, 1, day, tzinfo=datetime.UTC) for day in (3, 1, 2)]
    columns = {
        "tags": [[1], [], None],
        "arm": pa.array(["A", "NA", "A"]).dictionary_encode(),
        "reward": pa.array([0.5, -2, 1200.25], pa.float32()),
        "id": [2**60, 2**60 + 1, None],
        "time": pa.array(times, pa.timestamp("ns", "UTC")),
        "dose": [1.234, float("nan"), None],
        "done": [True, False, True],
    }
    parquet.write_table(pa.table(columns), tmp_path / "log.parquet", row_group_size=2)

    table = read_table(tmp_path / "log.parquet", COLUMNS)

    assert pairs(tmp_path / "log.parquet") == ROWS
    assert table.labels("id", allow_blank=True)[0].tolist() == [0, 1, -1]
    assert table.order("time").tolist() == [19725, 19723, 19724]
    assert table.numbers("done").tolist() == [1, 0, 1]
    np.testing.assert_array_equal(table.numbers("dose", allow_blank=True), [1.234, np.nan, np.nan])
    with pytest.raises(ConfigError, match="column tags: holds list"):
        table.numbers("tags")


def test_pandas_is_never_imported(saved, tmp_path):
    parquet.write_table(pa.table({"arm": ["A", None], "reward": [1.0, 2.0]}), tmp_path / "log.parquet")
    paths = [str(saved(FORMS["semicolons"])), str(saved(FORMS["footer"], "b.csv")), str(tmp_path / "log.parquet")]
    script = (
        "import sys; from rlbench.core.tables import read_table\n"
        f"for table in (read_table(path, {COLUMNS}) for path in {paths}):\n"
        "    table.labels('arm', True), table.labels('reward'), table.order('reward'), table.text('arm')\n"
        "assert 'pandas' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
