"""Walk a graph one action at a time, forward or backward, with the interface of the gflownet package."""

import itertools
import random
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import IntArray
from rlbench.dag.graph import Graph

if TYPE_CHECKING:
    from torch import Tensor

State = list[int]
Action = tuple[int, ...]
ATTEMPTS_A_STATE = 1000


class Environment(ABC):
    """Holds `state`, `done`, the step counter `n_actions` and an `id`. In masks, True means invalid.

    An argument `state=None` or `done=None` stands for the environment's own value.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        device: str = "cpu",
        float_precision: int = 32,
        skip_mask_check: bool = False,
        env_id: Any = None,
        seed: int | None = None,
    ):
        if float_precision not in (16, 32, 64):
            raise ConfigError(f"float_precision must be 16, 32 or 64, got {float_precision!r}")
        self.graph, self.device, self.float_precision = graph, device, float_precision
        # Finding where an action leads is the test of its validity, so there is no cost to skip.
        self.skip_mask_check = skip_mask_check
        self.action_space = self.get_action_space()
        self.eos = self.action_space[-1]
        self.action_space_dim = self.mask_dim = self.policy_output_dim = len(self.action_space)
        self.policy_input_dim = graph.n_features
        self.source = self._state(graph.source)
        self._positions = {action: position for position, action in enumerate(self.action_space)}
        self._known_moves: tuple[dict[tuple[int, ...], dict[Action, State]], ...] = ({}, {})
        self._rng = random.Random(None if seed is None else int(seed))
        self.reset(env_id)

    @abstractmethod
    def get_action_space(self) -> list[Action]:
        """Every action, with `eos` last."""

    @abstractmethod
    def _state(self, index: int) -> State: ...

    @abstractmethod
    def _find(self, state: State) -> int | None: ...

    @abstractmethod
    def _action(self, edge: int) -> Action:
        """The action of an edge other than a stop."""

    @abstractmethod
    def state2readable(self, state: State | None = None) -> str: ...

    @abstractmethod
    def readable2state(self, readable: str) -> State: ...

    def _index(self, state: Any) -> int:
        plain = _plain(state)
        if not isinstance(plain, list | tuple) or (index := self._find(list(plain))) is None:
            raise ConfigError(f"{plain!r:.80} is not a state of this environment; its source is {self.source}")
        return index

    def _own(self, state: State | None) -> State:
        return self.state if state is None else _plain(state)

    def _moves(self, state: State | None, done: bool | None, backward: bool) -> dict[Action, State]:
        """The valid actions in the order of the action space, each with the state that it leads to."""
        state, known = self._own(state), self._known_moves[bool(backward)]
        key = tuple(state) if isinstance(state, list | tuple) else ()
        if (moves := known.get(key)) is None:
            moves = known[key] = self._list_moves(self._index(state), backward)
        if self.done if done is None else done:
            return {self.eos: list(state)} if backward else {}
        return moves

    def _list_moves(self, index: int, backward: bool) -> dict[Action, State]:
        graph = self.graph
        if backward:
            edges = graph.in_edges[graph.in_offsets[index] : graph.in_offsets[index + 1]]
        else:
            edges = np.arange(graph.offsets[index], graph.offsets[index + 1])
        ends = (graph.origins if backward else graph.targets)[edges]
        moves = [
            (self.eos, self._state(index)) if end == graph.sink else (self._action(edge), self._state(end))
            for edge, end in zip(edges.tolist(), ends.tolist(), strict=True)
        ]
        return dict(sorted(moves, key=lambda move: self._positions[move[0]]))

    def get_mask(self, state: State | None = None, done: bool | None = None, backward: bool = False) -> list[bool]:
        mask = [True] * self.action_space_dim
        for action in self._moves(state, done, backward):
            mask[self._positions[action]] = False
        return mask

    def get_mask_invalid_actions_forward(self, state: State | None = None, done: bool | None = None) -> list[bool]:
        return self.get_mask(state, done)

    def get_mask_invalid_actions_backward(
        self, state: State | None = None, done: bool | None = None, parents_a: Any = None
    ) -> list[bool]:
        return self.get_mask(state, done, backward=True)

    def get_valid_actions(
        self, mask: Any = None, state: State | None = None, done: bool | None = None, backward: bool = False
    ) -> list[Action]:
        if mask is None:
            return list(self._moves(state, done, backward))
        return [action for action, invalid in zip(self.action_space, mask, strict=True) if not invalid]

    def get_parents(
        self, state: State | None = None, done: bool | None = None, action: Any = None
    ) -> tuple[list[State], list[Action]]:
        """The parents, and the action from each. Once done, the only parent is the state itself, through `eos`."""
        moves = self._moves(state, done, backward=True)
        return [parent.copy() for parent in moves.values()], list(moves)

    def step(self, action: Action, skip_mask_check: bool = False) -> tuple[State, Action, bool]:
        """Return the state, the action and whether it was valid. An invalid action changes nothing."""
        return self._step(action, backward=False)

    def step_backwards(self, action: Action, skip_mask_check: bool = False) -> tuple[State, Action, bool]:
        """Undo an action, which is written in the forward direction."""
        return self._step(action, backward=True)

    def _step(self, action: Any, backward: bool) -> tuple[State, Action, bool]:
        key = action if type(action) is tuple else _as_action(action)
        if (reached := self._moves(None, None, backward).get(key)) is not None:
            self.state, self.done = reached.copy(), not backward and key == self.eos
            self.n_actions += 1
        elif key not in self._positions:
            raise ConfigError(f"{action!r:.80} is not in the action space, which runs {self.action_space!s:.80}")
        return self.state.copy(), action, reached is not None

    def step_random(self, backward: bool = False) -> tuple[State, Action, bool]:
        if not (actions := list(self._moves(None, None, backward))):
            raise RuntimeError(f"no action is valid: the trajectory is {'at the source' if backward else 'done'}")
        return self._step(self._rng.choice(actions), backward)

    def trajectory_random(self, backward: bool = False) -> tuple[State, list[Action]]:
        """Take uniformly drawn actions from the current state until done or, backward, until the source."""
        actions = []
        while self._moves(None, None, backward):
            actions.append(self.step_random(backward)[1])
        return self.state.copy(), actions

    def reset(self, env_id: Any = None) -> Self:
        self.state, self.done, self.n_actions = self.source.copy(), False, 0
        self.id = str(uuid.uuid4()) if env_id is None else env_id
        return self

    def set_state(self, state: State, done: bool = False) -> Self:
        index = self._index(state)
        self.state, self.done = self._state(index), bool(done)
        return self

    def copy(self) -> Self:
        """An independent environment, whose random draws differ from this one's."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), state=self.state.copy(), source=self.source.copy())
        twin._rng = random.Random(self._rng.getrandbits(64))
        return twin

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Environment):
            return NotImplemented
        mine, theirs = ((e.state, e.done, e.n_actions, e.graph.structure, e.action_space) for e in (self, other))
        return mine == theirs

    def is_source(self, state: State | None = None) -> bool:
        return self.equal(self._own(state), self.source)

    @staticmethod
    def equal(state_x: Any, state_y: Any) -> bool:
        return np.array_equal(_plain(state_x), _plain(state_y))

    def action2index(self, action: Action) -> int:
        return self._positions[_as_action(action)]

    def traj2readable(self, traj: Sequence[Action]) -> str:
        return "[" + " ".join("[" + " ".join(map(str, _as_action(action))) + "]" for action in traj) + "]"

    def _terminals(self) -> list[int]:
        return self.graph.terminals.tolist()

    def get_all_terminating_states(self) -> list[State]:
        return [self._state(index) for index in self._terminals()]

    def get_uniform_terminating_states(self, n_states: int, seed: int | None = None) -> list[State]:
        """Draw terminating states uniformly, with replacement."""
        rng = self._rng if seed is None else random.Random(int(seed))
        return [self._state(index) for index in rng.choices(self._terminals(), k=n_states)]

    def get_random_terminating_states(self, n_states: int, unique: bool = True) -> list[State]:
        """Where trajectories of the uniform policy end, which is not uniform over states."""
        ends = (self.copy().reset().trajectory_random()[0] for _ in itertools.count())
        return _collect(ends, n_states, unique, len(self.graph.terminals))

    def get_random_states(self, n_states: int, unique: bool = True, exclude_source: bool = False) -> list[State]:
        """States after a random number of random moves."""
        states = (self._wander(least=int(exclude_source)) for _ in itertools.count())
        return _collect(states, n_states, unique, self.graph.n_states - exclude_source)

    def _wander(self, least: int) -> State:
        state = self.source
        for _ in range(self._rng.randrange(least, self.graph.longest)):
            children = [child for action, child in self._moves(state, False, False).items() if action != self.eos]
            state = self._rng.choice(children or [state])
        return state.copy()

    def _indices(self, states: Any) -> IntArray:
        return np.array([self._index(state) for state in _plain(states)], np.int64)

    def _tensor(self, values: Any, floating: bool = False) -> "Tensor":
        import torch

        dtype = getattr(torch, f"float{self.float_precision}") if floating else torch.int64
        return torch.as_tensor(values, dtype=dtype, device=self.device)

    @property
    def random_policy_output(self) -> "Tensor":
        return self._tensor(np.ones(self.policy_output_dim), floating=True)

    def actions2indices(self, actions: Any) -> "Tensor":
        return self._tensor([self.action2index(action) for action in _plain(actions)])

    def states2proxy(self, states: Any) -> "Tensor":
        """The states as an integer tensor, with a row each."""
        rows = [self._state(index) for index in self._indices(states).tolist()]
        return self._tensor(rows).view(len(rows), len(self.source))

    def state2proxy(self, state: State | None = None) -> "Tensor":
        return self.states2proxy([self._own(state)])

    def states2policy(self, states: Any) -> "Tensor":
        """The one-hot input of a network, with a row for each state."""
        ones = self._tensor(self.graph.features[self._indices(states)])
        return self._tensor(0, floating=True).new_zeros(len(ones), self.policy_input_dim).scatter_(1, ones, 1)

    def state2policy(self, state: State | None = None) -> "Tensor":
        return self.states2policy([self._own(state)])[0]

    def _masked(self, logits: "Tensor", mask: Any, states_from: Any, is_backward: bool) -> "Tensor":
        import torch

        if mask is None and states_from is not None:
            mask = [self.get_mask(state, False, is_backward) for state in states_from]
        if isinstance(mask, list):
            mask = list(map(_plain, mask))
        invalid = torch.as_tensor(False if mask is None else mask, dtype=torch.bool, device=logits.device)
        if logits.ndim != 2 or logits.shape[1] != self.action_space_dim:
            raise ConfigError(f"logits must have shape (batch, {self.action_space_dim}), got {tuple(logits.shape)}")
        if invalid.all(-1).any():
            raise ConfigError("a row of the mask leaves no valid action; leave out the trajectories that have ended")
        return logits.masked_fill(invalid, -torch.inf)

    def sample_actions_batch(
        self,
        logits: "Tensor",
        mask: Any = None,
        states_from: Any = None,
        is_backward: bool = False,
        random_action_prob: float = 0,
        temperature_logits: float = 1,
    ) -> list[Action]:
        """Draw from (1 - ε) softmax(logits / T) + ε uniform, both over the valid actions."""
        if not (0 <= random_action_prob <= 1 and temperature_logits > 0):
            raise ConfigError("random_action_prob must be between 0 and 1, and temperature_logits positive")
        rng = np.random.default_rng(self._rng.getrandbits(64))
        tempered = logits.detach().cpu().double() / temperature_logits
        tempered = tempered.masked_fill(tempered.new_tensor(rng.random((len(logits), 1))) < random_action_prob, 0)
        scores = self._masked(tempered, mask, states_from, is_backward).numpy()
        if not np.isfinite(scores.max(axis=1)).all():
            raise ConfigError("each row of logits needs a finite value at a valid action, and no NaN or +inf")
        # With Gumbel noise the largest score is a draw from the softmax, and never a masked action.
        return [self.action_space[chosen] for chosen in (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)]

    def get_logprobs(
        self, logits: "Tensor", actions: Any, mask: Any = None, states_from: Any = None, is_backward: bool = False
    ) -> "Tensor":
        """The masked log-softmax of each row at its action."""
        chosen = self.actions2indices(actions).to(logits.device)
        if mask is None and states_from is not None and is_backward:  # whoever undoes eos was done
            ends = (chosen == self.action_space_dim - 1).tolist()
            mask = [self.get_mask(state, done, backward=True) for state, done in zip(states_from, ends, strict=True)]
        return self._masked(logits, mask, states_from, is_backward).log_softmax(1).gather(1, chosen[:, None])[:, 0]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _as_action(action: Any) -> Action:
    plain = _plain(action)
    return tuple(plain) if isinstance(plain, list | tuple) else (plain,)


def _collect(draws: Any, n_states: int, unique: bool, available: int) -> list[State]:
    if n_states < 0 or (n_states > available and (unique or not available)):
        raise ConfigError(f"n_states must be between 0 and the {available} states there are, got {n_states}")
    if not unique:
        return list(itertools.islice(draws, n_states))
    found: dict[tuple[int, ...], State] = {}
    for state in itertools.islice(draws, ATTEMPTS_A_STATE * n_states):
        found[tuple(state)] = state
        if len(found) == n_states:
            break
    if len(found) < n_states:
        raise RuntimeError(f"random walks met only {len(found)} of {n_states} distinct states; pass unique=False")
    return list(found.values())
