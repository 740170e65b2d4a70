"""`policy=python`: find out how a user's object wants to be called, and call it so."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.imports import UserObject
from rlbench.core.streams import generator, globals_restored
from rlbench.core.types import IntArray
from rlbench.evaluation.actors import Actor, Predictor, positional_count, split_answer
from rlbench.evaluation.batches import as_array, row, snapshot, stack
from rlbench.evaluation.sources import Source
from rlbench.gym.policy import Policy
from rlbench.gym.randomness import global_states

# A prime that is unlikely to be the length of an observation or an action, so that obs[2] is not taken for a batch.
TRIAL_BATCH = 61
TRIAL_CALLS = 8


@dataclass(frozen=True)
class Call:
    """A user's function and its convention."""

    function: Callable[..., Any]
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    extras: frozenset[str]  # those of `rng` and `info` that it names
    arity: int
    batched: bool

    def many(self, observations: Sequence[Any], hidden: Any, start: bool, **offered: Any) -> tuple[Any, Any]:
        """A batch of actions and the next recurrent state. Unless `batched`, there must be one observation."""
        n = len(observations)
        given: tuple[Any, ...] = (observations[0], hidden, start)
        if self.batched:
            given = (stack(self.observation_space, observations), hidden, np.full(n, start))
        answer = self.function(*given[: self.arity], **{name: offered[name] for name in self.extras})
        if self.batched:
            return split_answer(self.action_space, answer, n)
        action, hidden = answer if _has_state(self.action_space, answer) else (answer, None)
        return split_answer(self.action_space, _as_batch(self.action_space, action), 1)[0], hidden


def _has_state(space: gymnasium.Space[Any], answer: Any) -> bool:
    if not (isinstance(answer, tuple) and len(answer) == 2):
        return False
    is_pair = len(space) == 2 if isinstance(space, gymnasium.spaces.Tuple) else space.shape == (2,)
    return not is_pair or answer[1] is None


def _as_batch(space: gymnasium.Space[Any], action: Any) -> Any:
    """A batch of one, with no cast, so that what does not fit is still seen."""
    if isinstance(space, gymnasium.spaces.Dict) and isinstance(action, dict):
        return {key: _as_batch(space.spaces.get(key, space), part) for key, part in action.items()}
    if isinstance(space, gymnasium.spaces.Tuple) and isinstance(action, tuple | list):
        return tuple(_as_batch(*pair) for pair in zip(space, action, strict=False))
    return [action] if space.shape is None else as_array(action)[None]


class OneByOne(Actor):
    """Calls the policy for each slot in turn, with that episode's own generator, info and recurrent state."""

    def __init__(self, source: Source, seed: int, call: Call, reset: Callable[[], object] | None) -> None:
        self.source, self.seed, self.call, self.reset = source, seed, call, reset
        self.generators: list[Any] = [None] * source.n
        self.hidden: list[Any] = [None] * source.n
        self.starts = [True] * source.n

    def begin(self, slots: IntArray, ids: IntArray) -> None:
        for slot, episode in zip(slots.tolist(), ids.tolist(), strict=True):
            self.hidden[slot], self.starts[slot] = None, True
            if "rng" in self.call.extras:
                self.generators[slot] = generator(self.seed, "policy", episode)
        if self.reset:
            self.reset()

    def act(self) -> Any:
        source, actions = self.source, []
        observations = source.observe()
        for slot in range(source.n):
            chosen, self.hidden[slot] = self.call.many(
                [row(source.observation_space, observations, slot)],
                self.hidden[slot],
                self.starts[slot],
                rng=self.generators[slot],
                info=source.info(slot),
            )
            actions.append(row(source.action_space, chosen, 0))
        self.starts = [False] * source.n
        return stack(source.action_space, actions)


def user_policy(source: UserObject, env: gymnasium.Env[Any, Any]) -> Policy:
    """Try the object on first observations, to learn whether it takes batches and whether it draws at random."""
    offered = {"observation_space": env.observation_space, "action_space": env.action_space}
    starts = [snapshot(env.reset(seed=seed)) for seed in range(4)]
    with globals_restored():
        specimen = source.build(**offered)
        call, random = _convention(_function(specimen, source.target), env, starts)
    # A second instance, which the trial has not changed.
    agent = source.build(**offered)
    call = replace(call, function=_function(agent, source.target))
    reset = getattr(agent, "reset", None)
    reset = reset if callable(reset) and _takes_nothing(reset) else None
    may_remember = not call.batched and inspect.isclass(source.resolve())
    alone = random or may_remember or reset is not None
    if call.batched and not call.extras and reset is None:
        return Policy(lambda slots, seed: Predictor(slots, call.function, {}), alone)
    return Policy(lambda slots, seed: OneByOne(slots, seed, call, reset), alone)


def _function(agent: Any, target: str) -> Callable[..., Any]:
    for function in (getattr(agent, "predict", None), getattr(agent, "act", None), agent):
        if callable(function):
            return function
    raise ConfigError(f"{target} must be a function of observations or have a predict method, got {agent!r:.60}")


def _takes_nothing(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


def _convention(
    function: Callable[..., Any], env: gymnasium.Env[Any, Any], starts: list[tuple[Any, Any]]
) -> tuple[Call, bool]:
    """The way of calling that works, and whether the answers vary by more than the `rng` that is passed in."""
    try:
        extras = frozenset({"rng", "info"} & set(inspect.signature(function).parameters))
    except (TypeError, ValueError):
        extras = frozenset()
    arity = positional_count(function, dict.fromkeys(extras))
    calls = [
        Call(function, env.observation_space, env.action_space, extras, arity, batched) for batched in (True, False)
    ]
    errors = []
    for call in calls:
        observations = [starts[i % len(starts)][0] for i in range(TRIAL_BATCH if call.batched else 1)]
        before = global_states()
        try:
            answers = {
                repr(_listed(call.many(snapshot(observations), None, True, rng=generator(0), info=starts[0][1])[0]))
                for _ in range(TRIAL_CALLS)
            }
        except Exception as error:
            errors.append(error)
        else:
            random = len(answers) > 1 or global_states() != before
            mistaken = call.batched and not random and _mixes_rows(call, observations, starts[0][1])
            return calls[1] if mistaken else call, random
    # It works in neither way, so let the run meet the more telling failure and record it.
    return calls[isinstance(errors[0], ConfigError) and not isinstance(errors[1], ConfigError)], True


def _mixes_rows(call: Call, observations: Sequence[Any], info: Any) -> bool:
    """Whether a function of one observation, such as `x / norm(x)`, only happens to accept a batch."""

    def first_action(way: Call, given: Sequence[Any]) -> Any:
        actions = way.many(snapshot(given), None, True, rng=generator(0), info=info)[0]
        return gymnasium.spaces.flatten(call.action_space, row(call.action_space, actions, 0))

    try:
        # A function of batches gives a row the same action in any company.
        in_company = [first_action(call, given) for given in (observations, observations[:1])]
        first_action(replace(call, batched=False), observations[:1])
        return not np.allclose(in_company[0], in_company[1], rtol=1e-3, atol=1e-5)
    except Exception:
        return False


def _listed(batch: Any) -> Any:
    if isinstance(batch, dict | tuple):
        return [_listed(part) for part in (batch.values() if isinstance(batch, dict) else batch)]
    return batch.tolist() if isinstance(batch, np.ndarray) else batch
