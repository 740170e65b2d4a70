import copy
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlbench import dag


@st.composite
def toys(draw):
    """Scattered ids, with keys and children in any order."""
    ids = [0, *draw(st.lists(st.integers(1, 99), max_size=8, unique=True))]
    children = {state: [] for state in ids}
    for position, state in enumerate(ids[1:], 1):
        for parent in draw(st.sets(st.sampled_from(ids[:position]), min_size=1)):
            children[parent].append(state)
    for listed in children.values():
        listed += [-1] * (not listed or draw(st.booleans()))
    connections = {state: draw(st.permutations(children[state])) for state in draw(st.permutations(ids))}
    rewards = {state: 1 + state for state in ids if -1 in children[state]}
    return dag.Toy(connections, draw(st.booleans()), rewards=rewards, seed=draw(st.integers(0, 99)))


environments = toys() | st.builds(dag.Hypergrid, st.integers(1, 3), st.integers(2, 4), seed=st.integers(0, 99))


@given(environments)
def test_reset_makes_an_environment_new(env):
    new = env.copy()
    assert new.is_source()
    assert new.get_parents() == ([], [])

    env.trajectory_random()

    assert env != new
    assert env.id == new.id
    assert env.reset() == new
    assert env.id != new.id


@given(environments)
def test_no_state_is_shared(env):
    state = env.get_all_terminating_states()[0]
    twin = env.set_state(state).copy()
    kept = list(state)

    for handed_out in (state, twin.state, *env.get_parents(done=True)[0], env.step(env.eos)[0]):
        handed_out[0] = -7

    assert env.state == kept


@given(environments)
def test_once_done_only_the_stop_can_be_undone(env):
    end, _ = env.trajectory_random()
    steps = env.n_actions

    assert all(env.step(action) == (end, action, False) for action in env.action_space)
    assert env.n_actions == steps
    assert env.get_parents() == ([end], [env.eos])
    logits = torch.linspace(-50, 50, env.policy_output_dim).flip(0)[None]
    assert env.get_logprobs(logits, [env.eos], [env.get_mask(backward=True)], [end], True).item() == 0


@given(environments, st.sampled_from([0.0, 0.5, 1.0]))
def test_sampled_actions_are_valid_in_both_directions(env, epsilon):
    logits = torch.linspace(-3, 3, env.policy_output_dim).repeat(3, 1)
    untouched = logits.clone()
    for backward in (False, True):
        while env.get_valid_actions(backward=backward):
            before, mask = env.state, torch.tensor([env.get_mask(backward=backward)] * 3)
            actions = env.sample_actions_batch(logits, mask, [before] * 3, backward, epsilon, 2.0)
            assert env.get_logprobs(logits, actions, mask, [before] * 3, backward).isfinite().all()
            after, action, valid = (env.step_backwards if backward else env.step)(actions[0])
            assert valid
            mask = [env.get_mask(backward=not backward)]
            assert env.get_logprobs(logits[:1], torch.tensor([action]), mask, [after], not backward).isfinite().all()
    assert torch.equal(logits, untouched)


@given(environments)
def test_each_step_agrees_with_masks_and_parents(env):
    bystander = env.copy()
    while not env.done:
        before = env.state
        after, action, _ = env.step_random()
        parents, actions = env.get_parents()
        assert (before, action) in zip(parents, actions, strict=True)
        assert len(set(actions)) == len(actions)
        assert all(a in env.get_valid_actions(state=p, done=False) for p, a in zip(parents, actions, strict=True))
        for backward in (False, True):
            mask = bystander.get_mask(after, env.done, backward)
            assert env.get_mask(backward=backward) == mask
            assert env.get_valid_actions(backward=backward) == bystander.get_valid_actions(mask)


@given(environments)
def test_undoing_a_trajectory_retraces_it(env):
    steps = []
    while not env.done:
        steps.append((env.state, env.step_random()[1]))

    assert env.n_actions == len(steps) <= env.max_traj_length
    assert len(env.copy().trajectory_random(backward=True)[1]) <= env.max_traj_length
    assert all(env.step_backwards(action) == (state, action, True) for state, action in reversed(steps))
    assert env.n_actions == 2 * len(steps)
    with pytest.raises(RuntimeError, match="at the source"):
        env.step_random(backward=True)


@given(environments)
def test_text_indices_and_batches_round_trip_and_training_steps(env):
    states = env.get_random_states(2, unique=False)

    assert [env.readable2state(env.state2readable(state)) for state in states] == states
    assert env.actions2indices(torch.tensor(env.action_space)).tolist() == list(range(env.action_space_dim))
    assert env.states2proxy(states).tolist() == states
    assert env.states2policy(states[:1]).shape == (1, env.policy_input_dim)
    assert env.states2policy(states).sum() == 2 * len(env.source)
    assert np.isfinite(dag.Trainer(env, "fm").step())


def test_batched_actions_follow_the_tempered_mixture():
    env, n = dag.Toy(seed=0), 20_000
    logits = torch.zeros(n, 14)
    logits[:, env.action2index((6, 8))] = 2 * np.log(6)

    actions = env.sample_actions_batch(logits, torch.tensor(env.get_mask([6])).repeat(n, 1), None, False, 0.3, 2.0)

    assert actions.count((6, 8)) / n == pytest.approx(0.7 * 6 / 8 + 0.3 / 3, abs=0.015)


def test_rewards_follow_ids_whatever_the_order_of_keys():
    env = dag.Toy({7: [-1], 0: [7, 2], 2: [-1]}, rewards={2: 1, 7: 3})

    assert dict(zip(env.graph.names(env.graph.terminals), env.graph.rewards, strict=True)) == {2: 1, 7: 3}
    assert dag.ToyScorer({7: 3, 2: 1})(env.states2proxy([[2], [7], [0]])).tolist() == [1, 3, 0]
    assert dag.ToyScorer()(torch.tensor([[3]])).shape == (1,)


def test_skipping_the_mask_check_keeps_valid_actions_working():
    assert dag.Toy(skip_mask_check=True).step((0, 1)) == dag.Toy().step((0, 1), True) == ([1], (0, 1), True)


def test_draws_are_seeded_and_leave_the_global_generator_alone():
    env, before = dag.Toy(env_id="mine", seed=1), random.getstate()

    assert env.id == "mine"
    assert env.get_uniform_terminating_states(9, np.int64(3)) == dag.Toy().get_uniform_terminating_states(9, 3)
    assert sorted(env.get_random_terminating_states(6)) == env.get_all_terminating_states()
    assert sorted(env.get_random_states(10, exclude_source=True)) == [[state] for state in range(1, 11)]
    assert len({str(copy.deepcopy(env).trajectory_random()) for _ in range(20)}) > 1
    assert env.traj2readable([(0, 1), (1, 3), env.eos]) == "[[0 1] [1 3] [-1 -1]]"
    assert random.getstate() == before


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda env: env.step((0, 5))),
        (ValueError, lambda env: env.set_state([3], True).step_backwards((3, -1))),
        (ValueError, lambda env: env.get_parents([11])),
        (ValueError, lambda env: env.readable2state("s11")),
        (ValueError, lambda env: env.get_random_terminating_states(7)),
        (KeyError, lambda env: env.actions2indices(torch.tensor([[0, 1], [0, 5]]))),
        (TypeError, lambda env: dag.Toy(conections={})),
    ],
)
def test_what_is_unknown_is_refused(error, call):
    with pytest.raises(error):
        call(dag.Toy())


def test_undoing_a_stop_is_certain_with_or_without_masks():
    env, logits = dag.Toy(), torch.arange(28.0).view(2, 14)
    masks = [torch.tensor(env.get_mask([3], done, backward=True)) for done in (True, False)]

    for mask in (masks, None):
        log_probs = env.get_logprobs(logits, [env.eos, (1, 3)], mask, [[3], [3]], is_backward=True)
        assert log_probs.tolist() == [0, pytest.approx(-np.log1p(np.e))]


@pytest.mark.parametrize("floor", [0, -1, float("nan")])
def test_a_floor_must_be_positive(floor):
    with pytest.raises(ValueError, match="reward_floor must be a positive number"):
        dag.Toy(reward_floor=floor)


def test_the_proxy_sees_a_states_id_and_the_random_policy_has_equal_logits():
    env = dag.Toy()

    assert env.state2proxy([3]).tolist() == [[3]]
    assert env.state2proxy().tolist() == [[0]]
    assert env.random_policy_output.tolist() == [1.0] * len(env.action_space)
