"""Call a user's policy on batches, in whichever of the usual ways it expects, and look after its recurrent state."""

import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlbench.core.errors import ConfigError
from rlbench.core.types import BoolArray, IntArray
from rlbench.evaluation.batches import as_actions, snapshot
from rlbench.evaluation.sources import Source

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_STATE_NAMES = ("state", "hidden", "lstm", "rnn", "memory", "carry")
_START_NAMES = ("start", "mask", "done", "reset", "first")


class Actor(ABC):
    """A policy at work in the slots of one source."""

    @abstractmethod
    def begin(self, slots: IntArray, ids: IntArray) -> None:
        """The next observations in these slots are the first of the episodes with these ids."""

    @abstractmethod
    def act(self) -> Any:
        """A batch of actions for the source's current observations."""


class Exclusive(Actor):
    """Lets one thread at a time call a policy: Stable-Baselines3's keep their last distribution in an attribute."""

    def __init__(self, actor: Actor, lock: threading.Lock) -> None:
        self.actor, self.lock = actor, lock

    def begin(self, slots: IntArray, ids: IntArray) -> None:
        self.actor.begin(slots, ids)

    def act(self) -> Any:
        with self.lock:
            return snapshot(self.actor.act())


class Predictor(Actor):
    """Calls `predict(observations, hidden, episode_starts, **kwargs)`, with as many of the three as it takes."""

    def __init__(
        self, source: Source, predict: Callable[..., Any], kwargs: Mapping[str, Any], initial_hidden: Any = None
    ) -> None:
        self.source, self.predict, self.kwargs, self.initial_hidden = source, predict, kwargs, initial_hidden
        self.arity = positional_count(predict, kwargs)
        self.hidden = snapshot(initial_hidden)
        self.starts = np.zeros(source.n, np.bool_)
        space = source.action_space
        self.plain = None if space.shape is None else ((source.n, *space.shape), space.dtype)  # needs no conversion

    def begin(self, slots: IntArray, ids: IntArray) -> None:
        if self.arity > 1:
            self.starts[slots] = True
            if self.hidden is not None:
                self.hidden = cleared(self.hidden, self.starts, self.initial_hidden)

    def act(self) -> Any:
        source = self.source
        if self.arity == 1:
            answer = self.predict(source.observe(), **self.kwargs)
        else:
            starts, self.starts = self.starts, np.zeros(source.n, np.bool_)
            answer = self.predict(*(source.observe(), self.hidden, starts)[: self.arity], **self.kwargs)
        actions, hidden = answer if type(answer) is tuple and len(answer) == 2 else (answer, None)
        if type(actions) is np.ndarray and (actions.shape, actions.dtype) == self.plain:
            self.hidden = hidden
        else:
            actions, self.hidden = split_answer(source.action_space, answer, source.n)
        return actions


def split_answer(space: Space[Any], answer: Any, n: int) -> tuple[Any, Any]:
    """Read `actions` or `(actions, hidden)` as a batch of `n` actions and a recurrent state."""
    try:
        if isinstance(answer, tuple) and len(answer) == 2 and not _is_pair_of_actions(space, answer, n):
            return as_actions(space, answer[0], n), answer[1]
        return as_actions(space, answer, n), None
    except ValueError as error:
        raise ConfigError(
            f"the policy must return one action from {space} for each of {n} observations: {error}"
        ) from None


def _is_pair_of_actions(space: Space[Any], answer: tuple[Any, Any], n: int) -> bool:
    if answer[1] is None or (n != 2 and not isinstance(space, spaces.Tuple)):
        return False
    try:
        as_actions(space, answer, n)
    except ValueError:
        return False
    return True


def positional_count(predict: Callable[..., Any], kwargs: Mapping[str, Any]) -> int:
    """How many of (observations, hidden, episode_starts) a policy takes.

    A parameter with a default counts only if its name says so: `f(obs, deterministic=True)` takes one.
    """
    try:
        # A torch module's own signature is (*args, **kwargs).
        signature = inspect.signature(getattr(predict, "forward", predict))
    except (TypeError, ValueError):
        return 1
    parameters = list(signature.parameters.values())
    positional = [p for p in parameters if p.kind in _POSITIONAL]
    count = 1
    for parameter, names in zip(positional[1:], (_STATE_NAMES, _START_NAMES), strict=False):
        named = any(name in parameter.name.lower() for name in names) or parameter.name in ("h", "hx", "s", "_", "__")
        if parameter.name in kwargs or not (named or parameter.default is parameter.empty):
            break
        count += 1
    if count >= len(positional) and any(p.kind is p.VAR_POSITIONAL for p in parameters):
        count = 3
    try:
        signature.bind(*[None] * count, **kwargs)
    except TypeError as error:
        raise ConfigError(
            f"the policy cannot be called as f(observations, hidden, episode_starts, **kwargs): {error}"
        ) from None
    return count


def cleared(hidden: Any, starts: BoolArray, initial: Any = None) -> Any:
    """A recurrent state whose starting slots are set to `initial`, or to zero.

    Arrays hold the slots on their first axis, or on the second of (layers, slots, units) as in torch's LSTM.
    """
    if isinstance(hidden, dict):
        return {key: cleared(part, starts, None if initial is None else initial[key]) for key, part in hidden.items()}
    if isinstance(hidden, list | tuple):
        parts = [cleared(part, starts, None if initial is None else initial[i]) for i, part in enumerate(hidden)]
        return type(hidden)(*parts) if hasattr(hidden, "_fields") else type(hidden)(parts)
    shape = getattr(hidden, "shape", ())
    axes = [
        axis for axis in ((1, 0) if len(shape) == 3 else (0, 1)) if axis < len(shape) and shape[axis] == len(starts)
    ]
    if not axes:
        return hidden
    where = (slice(None),) * axes[0] + (starts,)
    hidden = hidden.clone() if hasattr(hidden, "clone") else np.array(hidden)
    hidden[where] = 0 if initial is None else initial[where]
    return hidden
