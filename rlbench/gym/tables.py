"""The rows of trajectories.csv: one a step, with a column for each number in an observation or action."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlbench.core.episodes import Episodes
from rlbench.core.files import to_json
from rlbench.core.types import Columns
from rlbench.evaluation.batches import ARRAY_SPACES, stack


def trajectory_table(episodes: Episodes, observation_space: Space[Any], action_space: Space[Any]) -> Columns:
    steps = [step for trajectory in episodes.trajectories or () for step in trajectory]
    firsts = np.cumsum(episodes.lengths) - episodes.lengths
    return {
        "episode": np.repeat(episodes.ids, episodes.lengths),
        "t": np.arange(len(steps)) - np.repeat(firsts, episodes.lengths),
        **dict(_columns("observation", observation_space, [step[0] for step in steps])),
        **dict(_columns("action", action_space, [step[1] for step in steps])),
        "reward": np.array([step[2] for step in steps], np.float64),
        "terminated": np.array([step[3] for step in steps], np.bool_),
        "truncated": np.array([step[4] for step in steps], np.bool_),
        **dict(_columns("next_observation", observation_space, [step.next_observation for step in steps])),
    }


def _columns(name: str, space: Space[Any], items: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Name each part by its path: `observation_2` in a Box or Tuple, `observation_goal_0` in a Dict."""
    if isinstance(space, ARRAY_SPACES):
        shape = space.shape or ()
        flat = stack(space, items).reshape(len(items), int(np.prod(shape)))
        for index, column in zip(np.ndindex(shape), flat.T, strict=True):
            yield "_".join(map(str, (name, *index))), column
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        parts: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from _columns(f"{name}_{key}", part, [item[key] for item in items])
    else:
        yield name, [item if isinstance(item, str) else to_json(item) for item in items]
