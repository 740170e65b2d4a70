import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbench import dag
from rlbench.core.errors import ConfigError
from rlbench.dag import passes

graphs = st.builds(
    dag.random_dag, st.integers(1, 12), st.integers(1, 3), spread=st.sampled_from([1, 1000]), seed=st.integers(0, 999)
)


def every_trajectory(graph, state):
    if state == graph.sink:
        return [[]]
    edges = range(graph.offsets[state], graph.offsets[state + 1])
    return [[edge, *rest] for edge in edges for rest in every_trajectory(graph, graph.targets[edge])]


@given(graphs, st.sampled_from(["uniform", "max_entropy"]))
def test_the_exact_policy_samples_in_proportion_to_reward(graph, backward):
    solution = dag.solve_exact(graph, backward)

    np.testing.assert_allclose(dag.log_terminating(graph, solution.log_policy), dag.log_target(graph), atol=1e-9)
    np.testing.assert_allclose(solution.log_edge_flows[graph.stop_edges], graph.log_rewards, atol=1e-9)
    assert dag.quality(graph, solution.log_policy)["l1"] < 1e-9


@given(graphs, st.integers(0, 99))
def test_the_terminating_distribution_is_the_sum_over_trajectories(graph, seed):
    rng = np.random.default_rng(seed)
    logits = np.where(rng.random(graph.n_edges) < 0.2, -np.inf, rng.normal(size=graph.n_edges))
    logits[graph.offsets[:-1]] = 0
    policy, ends = dag.log_softmax(graph, logits), np.zeros(graph.n_edges)
    for edges in every_trajectory(graph, graph.source):
        ends[edges[-1]] += np.exp(policy[edges].sum())

    np.testing.assert_allclose(np.exp(dag.log_terminating(graph, policy)), ends[graph.stop_edges])
    assert (dag.quality(graph, policy)["kl"] == np.inf) == (ends[graph.stop_edges] == 0).any()
    assert ends[dag.sample(graph, policy, 50).edges][-1] > 0


def test_compiled_and_interpreted_passes_agree(monkeypatch):
    def everything():
        graph = dag.toy_dag({0: [5, 3], 5: [3, 1, -1], 3: [1], 1: [-1]}, {5: 2, 1: 3})
        policy = dag.solve_exact(graph, "max_entropy").log_policy
        return np.concatenate([graph.order, graph.depths, policy, dag.sample(graph, policy, 20).edges])

    interpreted = everything()
    monkeypatch.setattr(passes, "MOST_INTERPRETED", 0)
    np.testing.assert_allclose(everything(), interpreted)


def test_a_very_deep_graph_needs_no_recursion():
    graph = dag.random_dag(50_000, window=1, terminating=1)

    assert graph.longest == 50_000
    assert dag.quality(graph, dag.solve_exact(graph).log_policy)["l1"] < 1e-8


def test_a_random_graph_depends_on_its_seed_alone():
    assert dag.random_dag(seed=1).structure == dag.random_dag(seed=1).structure != dag.random_dag(seed=2).structure


def test_probabilities_are_not_taken_for_their_logarithms():
    graph = dag.toy_dag()
    with pytest.raises(ConfigError, match="log-probabilities"):
        dag.sample(graph, np.exp(dag.solve_exact(graph).log_policy), 1)
    with pytest.raises(ConfigError, match="log-probabilities"):
        dag.quality(graph, np.exp(dag.uniform_policy(graph)))


FORK = {0: [1, 2], 1: [-1], 2: [-1]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"connections": {0: [3], 3: [-1]}}, "missing reward for terminating state 3"),
        ({"rewards": {3: 1}}, "missing reward for terminating states 4, 6, 8, 9, 10"),
        ({"connections": FORK, "rewards": {1: 1, 2: 0}}, "state 2 must be positive"),
        ({"connections": FORK, "rewards": {1: 1, 2: float("nan")}}, "missing reward .* state 2"),
        ({"connections": FORK, "log_rewards": {1: 1, 2: -float("inf")}}, "state 2 must be finite"),
        ({"connections": FORK, "rewards": {0: 1, 1: 1, 2: 1}}, "without a stop at state 0"),
        ({"connections": FORK, "rewards": {1: 1, 2: 1, 5: 1}}, "names state 5"),
        ({"connections": FORK, "rewards": {1: 1, 2: "high"}}, "state 2 needs a number"),
        ({"connections": {0: [1], 1: [0, -1]}}, "cycle 0 → 1 → 0"),
        ({"connections": {0: [-1], 1: [2], 2: [3], 3: [1, -1]}}, "cycle 1 → 2 → 3 → 1"),
        ({"connections": {0: [-1], 1: [0]}}, "unreachable state 1"),
        ({"connections": {"a": ["b"], "b": ["a", -1]}}, "cycle a → b → a"),
        ({"connections": {"a": [-1], "b": ["c"], "c": [-1]}}, "unreachable state a from the source b"),
        ({"connections": {0: [-1, -1]}}, "duplicate edge 0 → stop"),
        ({"connections": {0: [-1], "0": [-1]}}, "state 0 twice"),
        ({"connections": {0: [True], True: [-1]}}, "put quotes"),
        ({"connections": {0: "12"}}, "must be a list"),
    ],
)
def test_a_faulty_graph_is_refused_by_name(settings, message):
    with pytest.raises(ConfigError, match=message):
        dag.toy_dag(**settings)


def test_ids_and_rewards_may_arrive_as_text():
    graph = dag.toy_dag({"0": ["10", 2], "2": ["-1"], 10: [-1]}, {"10": "1e3", 2: "0.5"})

    assert (graph.labels, graph.rewards.tolist()) == ([0, 2, 10], [0.5, 1000])


@pytest.mark.parametrize("targets", [[1, 9, 2], [2, 1, 2], [1, 1, 2], [-1, 1, 2]])
def test_raw_arrays_are_checked_too(targets):
    with pytest.raises(ConfigError, match="from_edges"):
        dag.Graph(np.array([0, 2, 3]), np.array(targets))


def test_a_floor_raises_small_and_missing_rewards():
    assert dag.toy_dag(rewards={3: 0, 4: -1, 6: 5}, reward_floor=0.5).rewards.tolist() == [0.5, 0.5, 5, 0.5, 0.5, 0.5]


@pytest.mark.parametrize("build", [lambda: dag.hypergrid(10**6, 10**6), lambda: dag.random_dag(10**13)])
def test_an_absurd_size_is_refused_before_allocation(build):
    with pytest.raises(ConfigError, match="GB of memory"):
        build()


@pytest.mark.parametrize("labels", [np.array(["a", "b", "c"]), [(0, 0), (0, 1), (1, 0)]])
def test_any_distinct_labels_name_states(labels):
    edges = [0, 0, 1, 2], [1, 2, -1, -1]

    assert dag.Graph.from_edges(*edges, labels).names(np.array([2, 1])).tolist() == [labels[2], labels[1]]
    with pytest.raises(ConfigError, match="two states are labelled"):
        dag.Graph.from_edges(*edges, [*labels[:2], labels[1]])
