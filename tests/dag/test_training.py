import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlbench import dag
from rlbench.core.errors import ConfigError, RunError
from rlbench.dag.losses import LOSSES
from rlbench.dag.replay import Replay
from rlbench.dag.sampler import choose
from rlbench.dag.trainer import Adam

OBJECTIVES = ["tb", "db", "subtb", "fm", "vargrad", "fl_db"]


@settings(max_examples=15)
@given(st.integers(1, 15), st.integers(0, 99), st.sampled_from(["uniform", "max_entropy"]), st.booleans())
def test_every_loss_vanishes_at_an_exact_solution(n_states, seed, backward, fixed):
    graph = dag.random_dag(n_states, seed=seed)
    solution, log_backward = dag.solve_exact(graph, backward), dag.log_backward_policy(graph, backward)
    edges = dag.sample(graph, dag.uniform_policy(graph), 5, seed).edges
    model = dag.Table(graph, dtype=torch.float64)
    model.log_z.detach().fill_(solution.log_z)
    for name, loss in LOSSES.items():
        flows = solution.log_flows.copy()
        flows[graph.terminals] -= graph.log_rewards * (name == "fl_db")
        model.values.detach().numpy()[:] = np.concatenate([solution.log_edge_flows, log_backward * (not fixed), flows])

        assert abs(loss(dag.Batch(model, edges, log_backward if fixed else None)).item()) < 1e-20


def test_subtb_runs_from_detailed_balance_to_trajectory_balance():
    graph = dag.hypergrid()
    model = dag.Table(graph, dtype=torch.float64)
    model.values.detach().normal_(generator=torch.Generator().manual_seed(0))
    batch = dag.Batch(model, dag.sample(graph, dag.solve_exact(graph).log_policy, 8).edges)
    residuals = dag.balance_residuals(batch, batch.log_flow)

    torch.testing.assert_close(dag.subtb(batch, 1e-10), (batch.total(residuals**2) / batch.lengths).mean())
    torch.testing.assert_close(dag.subtb(batch, 1e10), batch.total(residuals).square().mean())


@pytest.mark.parametrize("loss", OBJECTIVES)
@pytest.mark.parametrize(("build", "goal"), [(dag.toy_dag, 0.01), (dag.hypergrid, 0.05)])
def test_every_objective_reaches_the_target_under_its_defaults(loss, build, goal):
    metrics = dag.train(build(), loss, tolerance=goal).metrics

    assert metrics["l1"] < goal
    assert metrics["log_z_error"] < 0.2
    assert metrics["modes_found"] == build().modes().max() + 1


def test_the_defaults_suit_a_table_with_long_trajectories():
    assert dag.train(dag.random_dag(200), "tb", tolerance=0.05).metrics["l1"] < 0.05


@pytest.mark.parametrize(("layers", "hidden"), [(1, 7), (2, 64), (3, 30)])
@pytest.mark.parametrize("graph", [dag.hypergrid(3, 5), dag.random_dag(150)])
def test_the_sampler_evaluates_the_same_network_as_torch(graph, layers, hidden):
    trainer = dag.Trainer(graph, "db", model="mlp", layers=layers, hidden=hidden, lr=0.02)
    for _ in range(10):
        trainer.step()

    edges = trainer.sample(200)

    choices = edges[graph.degrees[graph.origins[edges]] > 1]
    logits = trainer.model.all_logits()
    assert np.ptp(logits[choices]) > 0.01
    np.testing.assert_allclose(trainer.model.for_sampler()[0][choices], logits[choices], atol=1e-4)


def test_gradients_do_not_depend_on_the_matrix_library():
    def gradients(onednn):
        trainer = dag.Trainer(dag.hypergrid(2, 30), hidden=32)
        trainer.model.has_onednn &= onednn
        trainer.model.head.detach().normal_(generator=torch.Generator().manual_seed(0))
        return torch.autograd.grad(trainer.model(np.arange(150))[:900].square().mean(), trainer.model.weights)

    torch.testing.assert_close(gradients(True), gradients(False), rtol=1e-4, atol=1e-4)


def test_the_padded_softmax_is_the_ragged_one():
    graph = dag.toy_dag()
    padded, ragged = dag.Table(graph), dag.Table(graph)
    padded.values.detach().normal_(generator=torch.Generator().manual_seed(0))
    ragged.values, ragged.width = padded.values, 0
    edges = dag.sample(graph, dag.uniform_policy(graph), 20).edges

    losses = [dag.db(dag.Batch(model, edges)) for model in (padded, ragged)]

    assert padded.width == 3
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, padded.values)) for loss in losses))


@pytest.mark.parametrize("draw", [0.0, 0.5, 1 - 2**-53])
def test_an_impossible_action_is_never_chosen(draw):
    assert choose(np.array([-np.inf, 0.1, 0.3, -1e4], np.float32), 0.0, 1.0, draw) in (1, 2)


def test_adam_takes_the_steps_of_torch_optim():
    ours, theirs = torch.zeros(5), torch.zeros(5)
    adam, optimizer = Adam([ours], 0.1), torch.optim.Adam([theirs], 0.05)
    for gradient in torch.randn(20, 5, generator=torch.Generator().manual_seed(0)):
        adam.step([gradient], scale=0.5)
        theirs.grad = gradient
        optimizer.step()

    torch.testing.assert_close(ours, theirs)
    assert np.float32(1e-30) * np.float32(1e-10) > 0, "denormal numbers must work again afterwards"


@pytest.mark.parametrize("loss", OBJECTIVES)
def test_training_is_the_same_whatever_the_scale_of_rewards(loss):
    toy = dag.toy_dag()
    low, high = (
        dag.train(
            dag.toy_dag(log_rewards=dict(zip(toy.terminals, toy.log_rewards + shift, strict=True))), loss, steps=8
        )
        for shift in (-1000, 1000)
    )

    np.testing.assert_allclose(low.log_policy, high.log_policy, atol=1e-3)
    assert high.metrics["log_z"] - low.metrics["log_z"] == pytest.approx(2000)


def test_a_seed_fixes_the_run_and_no_global_generator_moves():
    before = torch.get_rng_state()
    first, again, other = (
        dag.train(dag.Hypergrid(), seed=seed, steps=6, hidden=8, eval_every=every).log_policy
        for seed, every in ((1, 1), (1, 6), (2, 6))
    )

    assert first.tolist() == again.tolist() != other.tolist()
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("backward", ["uniform", "max_entropy"])
def test_a_fixed_backward_policy_leads_to_its_own_solution_from_replay_too(backward):
    graph = dag.toy_dag()
    trained = dag.train(graph, backward=backward, steps=300, replay=4, replay_draw="reward", epsilon=0.5)

    np.testing.assert_allclose(trained.log_policy, dag.solve_exact(graph, backward).log_policy, atol=2e-3)


def test_the_parameters_of_a_users_loss_are_trained():
    class OwnLogZ(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.log_z = torch.nn.Parameter(torch.tensor(3.0))

        def forward(self, batch):
            return (self.log_z - dag.log_z_estimates(batch)).square().mean()

    loss = OwnLogZ()
    trainer = dag.Trainer(dag.toy_dag(), loss, steps=300)

    assert trainer.run().metrics["l1"] < 0.01
    assert loss.log_z.item() + trainer.log_scale == pytest.approx(np.log(112), abs=0.01)


def test_the_exact_flows_as_potential_leave_the_flows_nothing_to_learn():
    graph = dag.toy_dag()
    flows = dag.solve_exact(graph).log_flows

    assert dag.Trainer(graph, "fl_db", potential=lambda state: flows[state]).evaluate().metrics["log_z_error"] < 1e-6


@pytest.mark.parametrize(("keep", "kept"), [("newest", {10, 4}), ("best", {3, 6})])
def test_replay_evicts_the_oldest_or_the_poorest(keep, kept):
    graph = dag.toy_dag()
    replay = Replay(graph, 2, keep, "reward")
    replay.add(np.concatenate([graph.edges_along(p) for p in ([0, 1, 3], [0, 2, 4, 6], [0, 2, 4, 6, 10], [0, 2, 4])]))

    edges = replay.draw(4000, np.random.default_rng(0))

    shares = np.bincount(edges, minlength=graph.n_edges)[graph.stop_edges] / 4000
    rewards = graph.rewards * np.isin(graph.terminals, list(kept))
    np.testing.assert_allclose(shares, rewards / rewards.sum(), atol=0.03)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"loss": "sub_tb"}, ConfigError, "did you mean subtb"),
        ({"loss": "vargrad", "batch_size": 1}, ConfigError, "at least 2"),
        ({"loss": lambda batch: batch.log_pf}, ConfigError, "one number"),
        ({"loss": lambda batch: batch.log_reward.mean()}, ConfigError, "no gradient"),
        ({"loss": lambda batch: batch.log_pf.mean() / 0}, RunError, "at step 1"),
        ({"loss": "tb", "potential": np.zeros(11)}, ConfigError, "potential has no effect"),
        ({"loss": "fl_db", "potential": lambda state: "high"}, ConfigError, "a number for each state"),
        ({"loss": "fm", "backward": "uniform"}, ConfigError, "backward=uniform has no effect"),
        ({"loss": "db", "log_z_lr": 1}, ConfigError, "log_z_lr=1.0 has no effect"),
        ({"hidden": 64}, ConfigError, "model=mlp"),
        ({"replay_size": 5}, ConfigError, "replay above 0"),
        ({"steps": 0}, ConfigError, "steps should be"),
        ({"batch_size": 10**12}, ConfigError, "GB of memory"),
        ({"device": "abacus"}, ConfigError, "device=abacus"),
    ],
)
def test_training_that_cannot_work_says_why(arguments, error, message):
    with pytest.raises(error, match=message):
        dag.train(dag.toy_dag(), **arguments)
