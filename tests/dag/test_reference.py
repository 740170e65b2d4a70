"""Values from the gflownet package, from torchgfn, from closed forms and from enumerating every trajectory."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from rlbench import dag
from rlbench.dag.grid import outer_and_band

CASES = json.loads(Path(__file__).with_name("reference.json").read_text())


def cases(kind):
    chosen = [case for case in CASES if case["kind"] == kind]
    assert chosen
    values = [(case["inputs"], case["expected"]) for case in chosen]
    return pytest.mark.parametrize(("given", "expected"), values, ids=[case["id"] for case in chosen])


def close(actual, expected, rtol=1e-9, atol=1e-11):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def graph_in(given):
    rewards = {key: dict(given[key]) for key in ("rewards", "log_rewards") if key in given}
    return dag.toy_dag(dict(given["connections"]), **rewards)


def by_state(pairs):
    return [value for _, value in sorted(pairs)]


def edges_in(graph, triples):
    ends = [*graph.labels, -1]
    edges = {(ends[u], ends[v]): edge for edge, (u, v) in enumerate(zip(graph.origins, graph.targets, strict=True))}
    return np.array([edges[u, v] for u, v, _ in triples])


def tuples(actions):
    return [tuple(action) for action in actions]


@cases("environment")
def test_members_of_the_environment(given, expected):
    env = dag.Toy(dict(given["connections"]))

    assert env.action_space == env.get_action_space() == tuples(expected["action_space"])
    assert (env.source, env.eos) == (expected["source"], tuple(expected["eos"]))
    assert env.max_traj_length == expected["max_traj_length"]
    assert env.get_all_terminating_states() == expected["terminating_states"]
    for state, column in expected["one_hot_column"]:
        assert env.state2policy([state]).tolist() == np.eye(env.policy_input_dim)[column].tolist()
    for at in expected["states"]:
        assert env.get_mask_invalid_actions_forward(at["state"], at["done"]) == at["mask_forward"]
        assert env.get_mask_invalid_actions_backward(at["state"], at["done"]) == at["mask_backward"]
        assert env.get_parents(at["state"], at["done"]) == (at["parents"], tuples(at["parent_actions"]))
        assert env.state2readable(at["state"]) == at["readable"]


@cases("full_action_space")
def test_action_space_of_all_pairs(given, expected):
    env = dag.Toy(dict(given["connections"]), action_space_only_valid=False)

    assert env.action_space == tuples(expected["action_space"])
    for state, valid in expected["valid_forward_indices"]:
        assert np.flatnonzero(np.logical_not(env.get_mask([state]))).tolist() == valid


@cases("calls")
def test_a_sequence_of_steps(given, expected):
    env = dag.Toy(dict(given["connections"]))
    for (method, action), after in zip(given["calls"], expected, strict=True):
        state, _, valid = getattr(env, method)(tuple(action))
        assert {"state": state, "valid": valid, "done": env.done, "n_actions": env.n_actions} == after


@cases("exact")
def test_exact_solutions(given, expected):
    graph = graph_in(given)

    close(np.exp(dag.log_path_counts(graph)), [*by_state(expected["paths_from_source"]), expected["n_trajectories"]])
    assert graph.longest == expected["longest_trajectory_actions"]
    close(np.exp(dag.log_target(graph)), by_state(expected["target"]))
    for backward in ("uniform", "max_entropy"):
        solution, known = dag.solve_exact(graph, backward), expected[f"backward_{backward}"]
        close(solution.log_z, expected["log_Z"])
        close(np.exp(solution.log_flows), by_state(known["state_flow"]))
        policy = known["forward_policy"]
        close(np.exp(solution.log_policy[edges_in(graph, policy)]), [p for _, _, p in policy])
        close(dag.trajectory_entropy(graph, solution.log_policy), known["trajectory_entropy"])
    known = expected["uniform_forward_policy"]
    check_policy(graph, dag.uniform_policy(graph), known["terminating"], known)


def check_policy(graph, log_policy, terminating, metrics):
    close(np.exp(dag.log_terminating(graph, log_policy)), by_state(terminating))
    found = dag.quality(graph, log_policy)
    close(
        [found[name] for name in ("l1", "tv", "kl", "reverse_kl", "js")],
        [metrics[name] for name in ("l1", "tv", "kl_target_model", "kl_model_target", "js")],
    )


@cases("exact_log")
def test_log_rewards_beyond_a_thousand(given, expected):
    graph = graph_in(given)
    solution = dag.solve_exact(graph)

    close(solution.log_z, expected["log_Z"], 1e-12, 1e-9)
    close(solution.log_flows, by_state(expected["log_state_flow_backward_uniform"]), 1e-12, 1e-9)
    close(dag.log_terminating(graph, solution.log_policy), by_state(expected["log_target"]), 1e-12, 1e-9)


@cases("losses")
def test_losses_and_their_gradients(given, expected):
    graph = graph_in(given)
    model = dag.Table(graph, dtype=torch.float64)
    places = {
        "forward_logits": model.forward_columns[edges_in(graph, given["forward_logits"])],
        "backward_logits": model.backward_columns[edges_in(graph, given["backward_logits"])],
        "log_state_flow": model.flow_columns[[graph.index(state) for state, _ in given["log_state_flow"]]],
    }
    for table, place in places.items():
        model.values.detach().numpy()[place] = [row[-1] for row in given[table]]
    model.log_z.detach().fill_(given["log_Z"])
    edges = np.concatenate([graph.edges_along(path) for path in given["batch"]])

    close(dag.log_z_estimates(dag.Batch(model, edges)).detach(), expected["log_Z_estimates"])
    for name, value in expected["loss"].items():
        loss = getattr(dag, name)(dag.Batch(model, edges), *[given["lambda"]] * (name == "subtb"))
        close(loss.item(), value)
        if known := expected.get("gradient", {}).get(name):
            values, log_z = torch.autograd.grad(loss, [model.values, model.log_z], materialize_grads=True)
            close(log_z, known.get("log_Z", 0))
            for table, place in places.items():
                close(values[place], known.get(table, 0), atol=1e-10)
    check_policy(graph, dag.log_softmax(graph, model.all_logits()), expected["terminating"], expected["metrics"])


@cases("losses")
def test_training_trajectories_follow_the_behaviour_policy(given, expected):
    graph, n = graph_in(given), 100_000
    trainer = dag.Trainer(graph, batch_size=2, epsilon=given["epsilon"], temperature=given["temperature"])
    logits = given["forward_logits"]
    trainer.model.values.detach().numpy()[edges_in(graph, logits)] = [logit for _, _, logit in logits]

    ends = np.bincount(trainer.sample(n), minlength=graph.n_edges)[graph.stop_edges] / n

    chances = np.array(by_state(expected["behaviour_terminating"]))
    assert np.all(np.abs(ends - chances) < 4.5 * np.sqrt(chances * (1 - chances) / n))


@cases("hypergrid")
def test_hypergrids(given, expected):
    grid = dag.hypergrid(**given)

    close(dag.solve_exact(grid).log_z, expected["log_Z"], 1e-10)
    assert grid.n_states == expected["n_states"]
    assert (grid.modes() >= 0).sum() == expected["n_mode_states"]
    assert len(set(grid.modes()[grid.modes() >= 0])) == 2**grid.D * (expected["n_mode_states"] > 0)
    found = [np.flatnonzero(holds).tolist() for holds in outer_and_band(grid.H)]
    assert found == [expected["outer_coordinates"], expected["band_coordinates"]]
    if "log_n_trajectories" in expected:
        close(dag.log_path_counts(grid)[-1], expected["log_n_trajectories"], 1e-10)
        close(dag.quality(grid, dag.uniform_policy(grid))["l1"], expected["uniform_forward_policy_l1"], 1e-10)


@cases("hypergrid_count")
def test_more_trajectories_than_a_float_can_count(given, expected):
    close(dag.log_path_counts(dag.hypergrid(**given))[-1], expected["log_n_trajectories"], 1e-10)


@cases("invalid_graph")
def test_invalid_graphs_are_refused_naming_the_states(given, expected):
    words = {"self_loop": "cycle", "unknown_target": "no entry", "no_source": "source"}
    with pytest.raises(ValueError, match=words.get(expected["reason"], expected["reason"].replace("_", " "))) as caught:
        dag.Toy(dict(given["connections"]))
    assert all(f" {state}" in str(caught.value) for state in expected["offending_states"])
