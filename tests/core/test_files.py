import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbench.core.errors import ConfigError
from rlbench.core.files import escape_text, to_json, unescape_text, whole_file, write_csv
from rlbench.core.memory import require_memory
from rlbench.core.streams import derive_seed


@given(st.text(alphabet="=+-@'a1 "))
def test_escaped_text_is_no_formula_and_comes_back_the_same(text):
    assert not escape_text(text).startswith(tuple("=+-@"))
    assert unescape_text(escape_text(text)) == text


@given(st.lists(st.floats(allow_nan=False), min_size=1))
def test_numbers_keep_every_digit_and_gain_no_apostrophe(tmp_path_factory, numbers):
    file = tmp_path_factory.getbasetemp() / "numbers.csv"
    write_csv(file, {"array": np.array(numbers), "list": numbers})

    _, *rows = csv.reader(file.read_text().splitlines())

    assert [[float(cell) for cell in row] for row in rows] == [[number, number] for number in numbers]


def test_json_is_strict():
    text = to_json({"a": np.array([np.nan, 1]), 2: (np.float32(0.5), -np.inf, np.True_)})

    assert json.loads(text) == {"a": [None, 1], "2": [0.5, None, True]}


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    file = tmp_path / "kept.txt"
    file.write_text("old")

    with pytest.raises(KeyboardInterrupt), whole_file(file) as opened:
        opened.write("new")
        raise KeyboardInterrupt

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_streams_of_neighbouring_seeds_and_names_do_not_collide():
    assert len({derive_seed(seed, name, k) for seed in range(20) for name in ("a", "b") for k in range(20)}) == 800


def test_what_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ConfigError, match=r"the grid would need 1e\+06 GB .*; lower H"):
        require_memory(10**15, "the grid", "lower H")
