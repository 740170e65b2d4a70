"""One definition of a learner, which serves `select_arm`/`update` from Python and the compiled loop alike."""

import ctypes
import dataclasses
import functools
import itertools
import math
import random
import secrets
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, ClassVar, dataclass_transform

import numba
import numpy as np
from numba.core.errors import NumbaError

from rlbench.bandit.draws import Record, branch, replicate_keys, tie_rank
from rlbench.bandit.environment import StochasticBanditEnv, check_arm
from rlbench.bandit.jit import c_function, formula, inlined, is_ours
from rlbench.bandit.knowledge import Knowledge
from rlbench.core.errors import ConfigError, RunError, suggest
from rlbench.core.memory import require_memory
from rlbench.core.search import Space
from rlbench.core.streams import derive_seed
from rlbench.core.types import NonNegativeInt, PositiveInt
from rlbench.core.validation import validate

# Every field takes eight bytes, and the compiled loop seeds a replicate by writing the first two.
_STATE = {
    "stream": np.uint64,
    "key": np.uint64,
    "n_arms": int,
    "rows": int,  # the arms, and then spare rows for learners that keep their rewards
    "t": int,  # rewards seen
    "plays": int,  # arms selected, which runs ahead of t within a batch
    "unpulled": int,
    "cursor": int,
    "low": float,  # the rewards that the learner accepts
    "high": float,
}
_ARM = {"pulls": int, "total": float, "mean": float}

# A compiled learner is one C function: act(state's address, arms' address, arm, reward, select). It learns the reward
# unless the arm is NO_ARM, and then selects if asked. One call for both halves saves a third of a cheap pull.
_Act = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_size_t] * 2, ctypes.c_int64, ctypes.c_double, ctypes.c_int64)
NO_ARM = -1
FAILED = 0  # what a C function returns after an exception, so `act` answers with its arm plus 1


@dataclass_transform()
@dataclasses.dataclass(eq=False)
class Learner:
    """A learner is a dataclass of settings with two static methods that numba compiles: `select` and `learn`.

    Both work on records. `state` has `t`, `n_arms`, each setting whose default is a number, and the fields in
    `STATE`. `arms[a]` has `pulls`, `total`, `mean` and the fields in `ARM`. All start at 0 unless `prepare` sets them.

    Args:
        arms: The environment, whose reward family and range the learner then takes, or the number of arms.
            `simulate` needs neither.
        seed: Of the learner's own stream. Each `reset()` moves on to the next replicate of that seed.
    """

    STATE: ClassVar[dict[str, type]] = {}
    ARM: ClassVar[dict[str, type]] = {}
    SPACE: ClassVar[Space] = {}  # what `task=tune` searches
    ROWS_PER_VALUE: ClassVar[int] = 0  # spare rows that each distinct reward of an arm takes

    arms: StochasticBanditEnv | PositiveInt | None = None
    _: dataclasses.KW_ONLY
    name: str | None = None
    seed: NonNegativeInt | None = None

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(eq=False)(cls)

    def __post_init__(self) -> None:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}
        vars(self).update(validate(type(self), given))
        self.name = self.name or type(self).__name__
        self._replicate = 0
        self._live: _Live | None = None
        if isinstance(self.arms, StochasticBanditEnv):
            self.check(self.arms.knowledge)

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        """Set fields before the first pull, in Python, or raise `NotApplicable` if the bandit does not suit."""

    @staticmethod
    def select(state: Record, arms: Any) -> int:
        """Return the arm to pull. Within a batch it is called many times before the next `learn`."""
        raise NotImplementedError

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        """Take in a reward, which `t` and the arm's `pulls`, `total` and `mean` already count."""

    @classmethod
    def rule(cls) -> tuple[Callable[..., int], Callable[..., Any]]:
        """In place of `select`: a function shared by several learners, and the index that it takes first."""
        raise ConfigError(f"{cls.__name__} needs a static method select(state, arms)")

    @property
    def settings(self) -> dict[str, Any]:
        common = {field.name for field in dataclasses.fields(Learner)}
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.name not in common}

    def check(self, known: Knowledge) -> None:
        """Refuse a bandit that does not suit, without compiling anything."""
        self.start(dataclasses.replace(known, horizon=known.horizon or 1))

    def start(self, known: Knowledge) -> tuple[np.recarray, np.recarray]:
        """The state, as an array of one record, and the arms before the first pull."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        numbers = {k: v for k, v in self.settings.items() if isinstance(v, int | float) and defaults[k] is not None}
        types = {name: float if isinstance(value, float) else int for name, value in numbers.items()}
        if taken := types.keys() & _STATE.keys():
            raise ConfigError(
                f"{type(self).__name__} has a setting {min(taken)}, a name that its state uses; rename it"
            )
        state, arms = self._records(1, _STATE | types, "STATE"), self._records(known.n_arms, _ARM, "ARM")
        sizes = dict.fromkeys(("n_arms", "rows", "unpulled"), known.n_arms)
        for name, value in (numbers | sizes | {"low": -math.inf, "high": math.inf}).items():
            state[name] = value
        self.prepare(known, state[0], arms)
        return state, arms

    def _records(self, count: int, fields: dict[str, Any], attribute: str) -> np.recarray:
        for parent in reversed(type(self).__mro__):
            fields = fields | vars(parent).get(attribute, {})
        dtype = np.dtype([(name, int if kind is bool else kind) for name, kind in fields.items()])
        require_memory(count * dtype.itemsize, f"a learner with {count} arms", "use fewer arms")
        return np.zeros(count, dtype).view(np.recarray)

    def compile(self, state: np.ndarray, arms: np.ndarray) -> Any:
        """The function `act` for records of these types."""
        try:
            rule = self.rule() if type(self).select is Learner.select else (self.select, None)
            return _compile(*rule, self.learn, state.dtype, arms.dtype)
        except KeyError as error:  # how numba reports an unknown field of a record
            fields = [*(state.dtype.names or ()), *(arms.dtype.names or ())]
            raise ConfigError(
                f"{type(self).__name__} uses a field {error} that neither STATE nor ARM declares; "
                + suggest(error.args[0], fields)
            ) from error
        except NumbaError as error:
            raise ConfigError(f"numba cannot compile {type(self).__name__}: {_gist(error)}") from error

    def reset(self, horizon: int | None = None, *, seed: int | None = None) -> None:
        """Forget every reward and begin a run of `horizon` pulls."""
        if seed is not None:
            self.seed, self._replicate = seed, 0
        self._begin(horizon)
        self._replicate += 1

    def _begin(self, horizon: int | None = None) -> "_Live":
        if self.arms is None:
            raise ConfigError(f"give {self.name} the environment or the number of arms: {type(self).__name__}(env)")
        known = Knowledge(self.arms) if isinstance(self.arms, int) else self.arms.knowledge
        key = replicate_keys(secrets.randbits(63) if self.seed is None else self.seed, "learner", self._replicate)[0]
        return self.restart(dataclasses.replace(known, horizon=horizon), key)

    def restart(self, known: Knowledge, key: Any) -> "_Live":
        """Begin the run of the replicate that has this key."""
        state, arms = self.start(known)
        state["stream"], state["key"] = branch(np.uint64(key), np.arange(2))
        self._live = _Live(state, arms)
        return self._live

    @property
    def records(self) -> tuple[Record, list[Record]]:
        """A copy of the state and of the arms as they stand, which compiled functions also take in Python."""
        live = self._live or self._begin()
        return _snapshot(live.state)[0], _snapshot(live.arms)

    def select_arm(self) -> int:
        live = self._live or self._begin()
        if live.act is None:
            live.act = self.compile(live.state, live.arms)
        if not 0 < (answer := live.act(*live.addresses, NO_ARM, 0.0, True)) <= live.n_arms:
            raise self.failure(answer, live.n_arms)
        return answer - 1

    def update(self, arm: int, reward: float) -> None:
        live = self._live or self._begin()
        if live.act is None:
            live.act = self.compile(live.state, live.arms)
        if not (live.low <= reward <= live.high and math.isfinite(reward)):
            raise ConfigError(
                f"{self.name} takes finite rewards in [{live.low:g}, {live.high:g}], got {reward}; "
                "tell it the bounds or the variance of the rewards, in its settings or as attributes of the arms"
            )
        if self.ROWS_PER_VALUE:
            live.make_room(self.ROWS_PER_VALUE)
        if live.act(*live.addresses, check_arm(arm, live.n_arms), reward, False) == FAILED:
            raise self.failure(FAILED, live.n_arms)

    def batchplay(self, batchsize: int) -> list[int]:
        """Select the arms of a batch, with the statistics frozen."""
        require_memory(50.0 * batchsize, f"a batch of {batchsize} pulls", "use simulate(), which keeps no lists")
        return [self.select_arm() for _ in range(batchsize)]

    def batchupdate(self, arms: Iterable[int], rewards: Iterable[float]) -> None:
        arms, rewards = list(arms), list(rewards)
        if len(arms) != len(rewards):
            raise ConfigError(f"a batch needs one reward for each of its {len(arms)} arms, got {len(rewards)}")
        for arm, reward in zip(arms, rewards, strict=True):
            self.update(arm, reward)

    def failure(self, answer: int, n_arms: int) -> Exception:
        """The error for an answer of compiled code that is not an arm."""
        if answer == FAILED:
            return RunError(f"{self.name} selected arm -1, or raised the exception shown above")
        return ConfigError(f"{self.name} selected arm {answer - 1}; an arm must be from 0 to {n_arms - 1}")


def _snapshot(rows: np.ndarray) -> list[Record]:
    """NumPy's own records would not do: their attribute `mean` is a method."""
    columns = {name: np.asarray(rows)[name] for name in rows.dtype.names or ()}
    return [SimpleNamespace(**{name: column[row] for name, column in columns.items()}) for row in range(len(rows))]


class _Live:
    """A run from Python. A copy or a pickle keeps the records and finds its own addresses."""

    def __init__(self, state: np.recarray, arms: np.recarray) -> None:
        self.state, self.arms = state, arms
        self.n_arms, self.low, self.high = (state[name].item() for name in ("n_arms", "low", "high"))
        self.addresses = state.ctypes.data, arms.ctypes.data
        self.act: Any = None
        self._free = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Live, (self.state, self.arms)

    def make_room(self, rows: int) -> None:
        if self._free < rows:
            self._free = len(self.arms) + rows
            self.arms = np.concatenate([self.arms, np.zeros(self._free, self.arms.dtype)]).view(np.recarray)
            self.state["rows"] = len(self.arms)
            self.addresses = self.state.ctypes.data, self.arms.ctypes.data
        self._free -= rows


@inlined
def next_in_turn(state: Record, arms: Any, pulls: int) -> int:
    """The next arm, in a cycle, that has fewer than `pulls` pulls. There must be one."""
    while True:
        arm = state.cursor
        state.cursor = arm + 1 if arm + 1 < state.n_arms else 0
        if arms[arm].pulls < pulls:
            return arm


@inlined
def wins_tie(state: Record, arm: int, rival: int) -> bool:
    return tie_rank(state.key, state.plays, arm) > tie_rank(state.key, state.plays, rival)


@formula
def _seed_numba(key: Any) -> None:
    """In compiled code these seed numba's own generators for this thread, which a user's learner may draw from."""
    np.random.seed(np.uint32(key))  # noqa: NPY002
    random.seed(np.uint32(key >> np.uint64(32)))  # type: ignore[arg-type]


@functools.cache
def _callable_from_numba(function: Any) -> Any:
    plain = getattr(function, "py_func", function)
    return inlined(plain, boundscheck=not is_ours(plain))


@functools.cache
def _compile(select: Any, index: Any, learn: Any, state_type: np.dtype, arm_type: np.dtype) -> Any:
    functions = [function for function in (select, index, learn) if function]
    select, index, learn = (function and _callable_from_numba(function) for function in (select, index, learn))

    foreign = not all(map(is_ours, functions))

    def act(state_pointer: Any, arms_pointer: Any, arm: int, reward: float, selects: int) -> int:
        state = numba.carray(state_pointer, 1)[0]
        arms = numba.carray(arms_pointer, state.rows)
        if foreign and state.t + state.plays == 0:
            _seed_numba(state.key)
        if arm >= 0:
            pulled = arms[arm]
            if pulled.pulls == 0:
                state.unpulled -= 1
            state.t += 1
            pulled.pulls += 1
            pulled.total += reward
            pulled.mean = pulled.total / pulled.pulls  # not a running mean: equal statistics must tie exactly
            learn(state, arms, arm, reward)
        if not selects:
            return 1
        chosen = select(state, arms) if index is None else select(index, state, arms)
        state.plays += 1
        return chosen + 1

    pointers = [numba.types.CPointer(numba.from_dtype(dtype)) for dtype in (state_type, arm_type)]
    signature = numba.int64(*pointers, numba.int64, numba.float64, numba.int64)
    # Each variant has files of its own, which processes that compile at the same time cannot mix up.
    label = f"{derive_seed(0, *(function.__qualname__ for function in functions), str(signature)):x}"
    # A user's code may depend on any file, so it is compiled anew in each process.
    return c_function(act, signature, _Act, label, cache=not foreign)


def _gist(error: Exception) -> str:
    """The innermost complaint of numba's long report, with the line of the user's file."""
    lines = [line.strip() for line in str(error).splitlines()]
    after_heading = [after for line, after in itertools.pairwise(lines) if "Failed in nopython mode" in line]
    places = [line.rstrip(":") for line in lines if line.startswith("File ") and "rlbench/bandit" not in line]
    return f"{(after_heading or lines)[-1]:.200}" + (f" ({places[0]})" if places else "")
