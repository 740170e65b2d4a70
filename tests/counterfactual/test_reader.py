"""From a table's rows to trajectories."""

import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbench.core.errors import ConfigError
from rlbench.counterfactual import read_trajectories
from rlbench.counterfactual.visits import after_gaps

HEADER = "ID,timestamp,z1,action,reward,state1"
PREVIOUS = ["a,1,f,,,10", "a,2,f,drug,1,11", "a,3,f,None,2,12", "b,1,m,,,20", "b,2,m,None,3,21", "b,3,m,drug,4,22"]
SAME_ROW = ["a,1,f,drug,1,10", "a,2,f,None,2,11", "a,3,f,,,12", "b,1,m,None,3,20", "b,2,m,drug,4,21", "b,3,m,,,22"]


@pytest.fixture
def read(tmp_path):
    def call(rows, header=HEADER, **settings):
        (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
        return read_trajectories(tmp_path / "t.csv", **settings)

    return call


def changed(rows, index, row):
    return [*rows[:index], row, *rows[index + 1 :]]


@pytest.mark.parametrize(
    ("rows", "layout"),
    [
        (PREVIOUS, None),
        (PREVIOUS[::-1], "previous"),
        (SAME_ROW, "same_row"),
        ([row.replace(",,,", ",NA,NA,") for row in PREVIOUS], None),
        (
            [row.replace(",3,", ",Week 10,", 1) if row[2] == "3" else row[:2] + "Week " + row[2:] for row in PREVIOUS],
            None,
        ),
    ],
)
def test_every_form_gives_the_same_arrays(read, rows, layout):
    zs, states, actions, rewards, ids = data = read(rows, layout=layout)

    assert (zs.tolist(), ids.tolist()) == ([[0], [1]], [["a"], ["b"]])
    assert states[..., 0].tolist() == [[10, 11, 12], [20, 21, 22]]
    assert np.array(data.coding.actions)[actions].tolist() == [["drug", "None"], ["None", "drug"]]
    assert rewards.tolist() == [[1, 2], [3, 4]]
    assert data.notes == []


@pytest.mark.parametrize("last", [["b,3,m,,,"], ["b,3,,,,"], ["b,3,m,drug,,"], ["b,3,m,NA,NA,NA"], []])
def test_dropout_is_counted_and_censored(read, last):
    data = read(PREVIOUS[:5] + last)

    assert (data.lengths.tolist(), data.dropouts, data.terminated.any()) == ([2, 1], 1, False)
    assert np.isnan(data.rewards[1, 1])
    assert "1 of 2 individuals drop out" in data.notes[0]


@pytest.mark.parametrize(
    ("rows", "layout"),
    [
        (["a,1,f,,,10,0", "a,2,f,x,5,11,1"], "previous"),
        (["a,1,f,,,10,", "a,2,f,x,5,,yes"], "previous"),
        (["a,1,f,x,5,10,1"], "same_row"),
        (["a,1,f,x,5,10,0", "a,2,f,,,,1"], "same_row"),
    ],
)
def test_a_true_end_keeps_its_last_reward_with_or_without_a_last_state(read, rows, layout):
    data = read(rows, HEADER + ",died", layout=layout, terminal_label="died")

    assert (data.rewards.tolist(), data.terminated.tolist(), data.dropouts) == ([[5]], [True], 0)


@pytest.mark.parametrize(("rows", "layout"), [(PREVIOUS, "previous"), (SAME_ROW, "same_row")])
@pytest.mark.parametrize(
    ("after", "ended"),
    [(["c,2,m,,,,1", "c,3,m,,,,1"], True), (["c,2,m,,,,0", "c,3,m,,,,1"], False), (["c,3,m,,,,1"], False)],
)
def test_an_end_after_missed_visits_is_dropout(read, rows, layout, after, ended):
    start = ["c,0,m,,,30,0", "c,1,m,drug,1,31,0"] if layout == "previous" else ["c,0,m,drug,1,30,0", "c,1,m,,,31,0"]

    data = read([*(row + ",0" for row in rows), *start, *after], HEADER + ",terminal", layout=layout)

    assert data.terminated.tolist() == [False, False, ended]
    assert data.lengths.tolist() == [2, 2, 1]


def test_a_last_action_without_a_next_state_is_reported(read):
    data = read(changed(SAME_ROW, 2, "a,3,f,drug,9,12"), layout="same_row")

    assert data.rewards.tolist() == [[1, 2], [3, 4]]
    assert "last action and reward of 1 individuals" in data.notes[0]


def test_a_number_far_from_all_others_is_pointed_out(read):
    rows = [f"{patient},1,f,,,{9999 if patient == 7 else patient % 5}" for patient in range(50)]

    assert "row 9, column state1: ID 7 has 9999" in read(rows).notes[0]


GAPPED = [*PREVIOUS, "a,4,f,drug,5,13", "b,4,m,drug,6,23", "c,1,m,,,30", "c,2,m,drug,7,31", "c,4,m,drug,8,33"]


def test_a_gap_is_cut_or_ignored_on_request(read):
    assert read(GAPPED, gaps="cut").lengths.tolist() == [3, 3, 1]
    assert read([*GAPPED, "c,3,m,,,"], gaps="cut").lengths.tolist() == [3, 3, 1]
    assert read(GAPPED, gaps="ignore").lengths.tolist() == [3, 3, 2]
    assert read(GAPPED, gaps="ignore", T=1).states.shape == (3, 2, 1)


def test_a_missed_visit_is_found_when_each_patient_has_their_own_dates(read):
    def row(patient, week):
        day = datetime.date(2024, 1, 1) + datetime.timedelta(45 * patient + 7 * week)
        return f"{patient},{day},{patient % 2},{'1,1' if week else ','},0"

    rows = [row(patient, week) for patient in range(6) for week in range(5)]

    assert read(rows).lengths.tolist() == [4] * 6
    with pytest.raises(ConfigError, match="row 9, column timestamp: ID 1 has a gap"):
        read(rows[:7] + rows[8:])


@given(
    schedule=st.sampled_from([[0, 1, 2, 3, 4, 5], [0, 2, 4, 8, 12, 24], [0, 31, 59, 90, 120, 151]]),
    stagger=st.sampled_from([0, 1, 3, 100]),
    patient=st.integers(0, 19),
    visit=st.integers(1, 3),
)
def test_the_first_gap_is_at_the_visit_after_a_missed_one(schedule, stagger, patient, visit):
    who = np.arange(20).repeat(6)
    times = np.tile(schedule, 20) + stagger * who * 1.0
    kept = np.arange(120) != 6 * patient + visit

    assert not after_gaps(who, times).any()
    gaps = np.flatnonzero(after_gaps(who[kept], times[kept]))
    assert (gaps[0], set(who[kept][gaps])) == (6 * patient + visit, {patient})


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (SAME_ROW, {}, "row 2, column action: ID a .*env.layout=same_row"),
        (PREVIOUS, {"layout": "same_row"}, "that is env.layout=previous"),
        (changed(PREVIOUS, 1, "a,2,f,drug,1,"), {}, "row 3, column state1: ID a has a missing value"),
        (changed(PREVIOUS, 2, "a,3,f,drug,1,"), {}, "row 4, column state1: ID a has a missing value"),
        (changed(PREVIOUS, 2, "a,3,f,drug,,12"), {}, "row 4, column reward: ID a has a missing value"),
        (changed(PREVIOUS, 4, "b,2,m,,3,21"), {}, "row 6, column action: ID b has a missing value"),
        (changed(PREVIOUS, 4, "b,2,,drug,3,21"), {}, "row 6, column z1: ID b has a missing value"),
        (changed(PREVIOUS, 1, "a,2,f,,,"), {}, "row 3, column state1: ID a has a missing value"),
        ([*PREVIOUS, "a,2,f,drug,1,11"], {}, "row 8, column timestamp: ID a has a duplicate visit .* row 3"),
        (changed(PREVIOUS, 5, "b,3,f,drug,4,22"), {}, "row 7, column z1: ID b changes from 'm' in row 5 to 'f'"),
        (GAPPED, {}, "row 12, column timestamp: ID c has a gap: .* between '2' and '4'"),
        (PREVIOUS, {"reward_label": "rewrad"}, "no column 'rewrad' .*did you mean reward"),
        (PREVIOUS, {"state_labels": ["z1"]}, "named by env.z and by env.state"),
        (changed(PREVIOUS, 2, "a,3,f,drug,0,12"), {"terminal_label": "timestamp"}, "give it one role"),
    ],
)
def test_a_broken_table_is_refused_by_row_and_column(read, rows, settings, message):
    with pytest.raises(ConfigError, match=message):
        read(rows, **settings)


def test_new_individuals_get_the_codes_of_the_fit_and_an_unseen_level_is_refused(read):
    coding = read(PREVIOUS).coding

    assert read(["n,1,m,,,5"], coding=coding).zs.tolist() == [[1]]
    with pytest.raises(ConfigError, match="row 3, column z1: ID o has the unseen level 'x'"):
        read(["n,1,m,,,5", "o,1,x,,,5"], coding=coding)
    with pytest.raises(ConfigError, match="row 3, column action: ID n has an unseen action"):
        read(["n,1,m,,,5", "n,2,m,surgery,1,5"], coding=coding)
