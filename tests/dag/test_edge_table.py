import pytest

from rlbench import dag
from rlbench.core.errors import ConfigError

EXPECTED = {"connections": {0: [1, 2], 1: [2, -1], 2: [-1]}, "rewards": {1: 1.5, 2: 3}}


@pytest.fixture
def read(tmp_path):
    def read_rows(rows, header="source,dest,reward", **settings):
        (tmp_path / "edges.csv").write_text("\n".join([header, *rows.split()]) + "\n")
        return dag.read_graph(tmp_path / "edges.csv", **settings)

    return read_rows


@pytest.mark.parametrize(
    "rows",
    [
        "0,1, 0,2, 1,2, 1,,1.5 2,,3",
        "2,-1,3 1,2, 0,2, 1,-1,1.5 0,1,",
        "0,1,0 0,2,0 1,2,0 1,-1,1.5 2,-1,3",
        "0,1,NA 0,2,NA 1,2,NA 1,NA,1.5 2,NA,3",
        "0,1.0, 0,2.0, 1,2.0, 1,,1.5 2,,3",
        "0,1,1.5 0,2,3 1,2,3",
        "0,1,1.5 0,2, 1,2,3",
    ],
)
def test_each_way_to_write_a_graph_gives_the_graph_of_its_mapping(read, rows):
    graph, expected = read(rows), dag.toy_dag(**EXPECTED)

    assert graph.structure == expected.structure
    assert graph.rewards.tolist() == [1.5, 3]


def test_names_stay_as_written_and_the_source_is_the_state_without_parents(read):
    graph = read("z;007;-2,5 z;7;1000 z;NA;0", "From;To;LogR", source="from", dest="to", reward="logr", log_reward=True)

    assert graph.labels[graph.source] == "z"
    assert dict(zip(graph.names(graph.terminals), graph.log_rewards, strict=True)) == {"007": -2.5, 7: 1000, "NA": 0}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,b, b,c, c,b,1", "edges.csv: cycle b → c → b"),
        ("a,b,1 a,c,", "dead end at state c"),
        ("a,b,1 a,c,1 x,b,1", "unreachable state x from the source a"),
        ("a,b,1 a,c,2 a,b,1", "row 4, column dest: duplicate edge a → b, as in row 2"),
        ("a,b, b,,", "row 3, column reward: missing reward for terminating state b"),
        ("a,b,1 a,c,2 c,b,5", "row 4, column reward: state b has reward 5 here and 1 in row 2"),
        ("a,b,0 b,c,2", "row 2, column reward: the reward of state b must be positive"),
        ("a,b,1 ,b,1", "row 3, column source"),
    ],
)
def test_a_faulty_table_is_refused_by_state_and_row(read, rows, message):
    with pytest.raises(ConfigError, match=message):
        read(rows)


def test_states_may_differ_in_case_alone(read):
    assert read("CC,CCC,1 CC,ccc,2").rewards.tolist() == [1, 2]
    with pytest.raises(ConfigError, match="unreachable state Tea"):
        read("water,tea,1 water,milk, Tea,latte,2 milk,latte,")
