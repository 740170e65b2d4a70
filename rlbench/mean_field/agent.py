"""Episodes of one agent in an infinite crowd, which it cannot move: its world is an MDP, rolled out in arrays."""

from typing import Any

import numpy as np

from rlbench.core.compiled import compiled
from rlbench.core.episodes import Detail, Episodes
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, IntArray
from rlbench.mean_field.game import Evaluation, Game


def rollout(
    game: Game,
    policy: FloatArray,
    crowd: Evaluation,
    ids: IntArray,
    seed: int,
    detail: Detail,
    values: dict[str, FloatArray],
) -> Episodes:
    """Play `policy` among `crowd`. An episode depends on its id and the seed, and not on the batch that holds it."""
    steps = game.T + 1
    luck, choices = (_uniforms(seed, stream, ids, steps) for stream in ("environment", "policy"))
    states, actions = np.empty((2, len(ids), steps), np.int64)
    rewards = np.empty((len(ids), steps))
    first = np.cumsum(game.mu0)
    states[:, 0] = first.searchsorted(luck[:, 0] * first[-1], side="right")
    _play(*crowd.kernel, crowd.rewards, policy, luck, choices, states, actions, rewards)

    seen, tables = states, {}
    if detail.trajectories:
        seen = observations(game, np.arange(steps + 1), np.column_stack([states, states[:, -1]]))
    if detail.tables:
        rows = step_columns(game, ids.repeat(steps), np.tile(game.times, len(ids)), states.ravel(), actions.ravel())
        tables["trajectories"] = rows | {"reward": rewards.ravel()}
    return Episodes.from_arrays(ids, seen, actions, rewards, detail, terminated=True, values=values, tables=tables)


def observations(game: Game, t: IntArray, states: IntArray) -> IntArray:
    """What an agent sees: the time, then its state's coordinates."""
    return np.stack(np.broadcast_arrays(t, *np.unravel_index(states, game.env.S)), axis=-1)


def step_columns(game: Game, episodes: IntArray, t: IntArray, states: IntArray, actions: IntArray) -> dict[str, Any]:
    """Columns of trajectories.csv. A state or action on a grid is given both flat and by its coordinates."""
    columns = {"episode": episodes, "t": t}
    for name, flat, shape in (("state", states, game.env.S), ("action", actions, game.env.A)):
        columns[name] = flat
        if len(shape) > 1:
            columns |= {f"{name}_{axis}": along for axis, along in enumerate(np.unravel_index(flat, shape))}
    return columns


def _uniforms(seed: int, stream: str, ids: IntArray, count: int) -> FloatArray:
    rng: Any = generator(seed, stream)
    rng.bit_generator.advance(int(ids[0]) * count)
    return rng.random((len(ids), count))


@compiled(inline="always")
def pick(probabilities: FloatArray, uniform: float) -> int:
    """The index that a uniform number in [0, 1) selects. It counts, because a random branch is slow."""
    chosen, below = 0, 0.0
    for i in range(len(probabilities) - 1):
        below += probabilities[i]
        chosen += below <= uniform
    return chosen


@compiled
def _play(
    successors: IntArray,
    probabilities: FloatArray,
    pay: FloatArray,
    policy: FloatArray,
    luck: FloatArray,
    choices: FloatArray,
    states: IntArray,
    actions: IntArray,
    rewards: FloatArray,
) -> None:
    episodes, steps = states.shape
    for i in range(episodes):
        s = states[i, 0]
        for t in range(steps):
            a = pick(policy[t, s], choices[i, t])
            states[i, t], actions[i, t], rewards[i, t] = s, a, pay[t, s, a]
            if t < steps - 1:
                when = min(t, len(successors) - 1)
                s = successors[when, pick(probabilities[when, :, s, a], luck[i, t + 1]), s, a]
