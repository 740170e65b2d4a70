"""One way to step many episodes at once, over separate copies and over each kind of vector environment."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rlbench.core.errors import ConfigError
from rlbench.core.types import BoolArray, FloatArray, IntArray
from rlbench.evaluation.batches import info_row, row, snapshot, stack

Outcome = tuple[FloatArray, BoolArray, BoolArray]  # rewards, terminated, truncated
Seeds = Sequence[int] | None


class Source(ABC):
    """Slots that each hold a running episode."""

    n: int
    observation_space: gymnasium.Space[Any]  # of one slot
    action_space: gymnasium.Space[Any]
    seedable = False  # whether `restart` can seed each episode
    delayed = False  # whether the step after an episode's last is a reset, which belongs to no episode

    @abstractmethod
    def reset(self, seeds: Seeds, wanted: int) -> None:
        """Start an episode in the first `wanted` slots at least."""

    @abstractmethod
    def observe(self) -> Any:
        """The batch of observations to act on."""

    @abstractmethod
    def step(self, actions: Any) -> Outcome:
        """Step every slot."""

    @abstractmethod
    def info(self, slot: int) -> dict[str, Any]:
        """The info that came with a slot's current observation."""

    @abstractmethod
    def record(self, ended: list[int], infos: bool) -> tuple[Any, Any]:
        """Copy the last step's infos, for `info_row`, and the final observations of the `ended` slots, for `final`."""

    def final(self, recorded: Any, slot: int) -> Any:
        return recorded[slot]

    def restart(self, slots: IntArray, seeds: Seeds) -> None:  # noqa: B027
        """Start the next episode in slots whose episode has ended, unless the environment has done so itself."""

    def retire(self, slots: IntArray) -> None:
        """These slots' further episodes are not wanted."""
        self.restart(slots, None)


class Copies(Source):
    """Separate environments, stepped directly: no vector environment's bookkeeping, and a seed for each episode."""

    seedable = True

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]]) -> None:
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ConfigError("the copies are one and the same environment; make a new one for each")
        # The standard wrappers take a sixth of a cheap step, so only the first copy keeps them, for their checks.
        self.envs, self.limits = zip((envs[0], math.inf), *map(_peeled, envs[1:]), strict=True)
        self.n = len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        # Gymnasium's own environments check a Python integer much faster. Others may count on NumPy's.
        discrete = isinstance(self.action_space, gymnasium.spaces.Discrete)
        self.plain_integers = discrete and all(map(_is_stock, envs))
        # Users' environments seldom check an action, and would take a wrong one for some other.
        self.choices = _choices(self.action_space) if discrete and not self.plain_integers else None

    def reset(self, seeds: Seeds, wanted: int) -> None:
        self.steppers: list[Any] = [env.step for env in self.envs]
        self.observations: list[Any] = [None] * self.n
        self.infos: list[Any] = [None] * self.n
        self.batch: Any = None  # stacked when first asked for, which is after the restarts that follow a step
        self.now, self.cutoffs, self.next_cutoff = 0, [math.inf] * self.n, min(self.limits)
        self.restart(np.arange(wanted), seeds)
        # Idle slots keep the batch's width, and show a first observation: a policy need not know a terminal one.
        self.standstill = (snapshot(self.observations[0]), 0.0, False, False, snapshot(self.infos[0]))
        self.retire(np.arange(wanted, self.n))

    def observe(self) -> Any:
        if self.batch is None:
            self.batch = stack(self.observation_space, self.observations)
        return self.batch

    def step(self, actions: Any) -> Outcome:
        if self.plain_integers:
            actions = actions.tolist()
        elif type(actions) is not np.ndarray:
            actions = [row(self.action_space, actions, slot) for slot in range(self.n)]
        elif self.choices and (min(chosen := actions.tolist()) not in self.choices or max(chosen) not in self.choices):
            raise ValueError(f"an action is not in {self.action_space}")
        steps = [step(action) for step, action in zip(self.steppers, actions, strict=True)]
        observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
        self.observations, self.infos, self.batch = list(observations), list(infos), None
        cut_off = _flat(truncated, np.bool_)
        self.now += 1
        if self.now >= self.next_cutoff:
            cut_off |= np.equal(self.cutoffs, self.now)
            later = [cutoff for cutoff in self.cutoffs if cutoff > self.now]
            self.next_cutoff = min([self.now + min(self.limits), *later])
        return _flat(rewards, np.float64), _flat(terminated, np.bool_), cut_off

    def info(self, slot: int) -> dict[str, Any]:
        return self.infos[slot]

    def record(self, ended: list[int], infos: bool) -> tuple[Any, Any]:
        finals = {slot: snapshot(self.observations[slot]) for slot in ended}
        return [snapshot(info) if info else None for info in self.infos] if infos and any(self.infos) else {}, finals

    def restart(self, slots: IntArray, seeds: Seeds) -> None:
        for i, slot in enumerate(slots.tolist()):
            self.observations[slot], self.infos[slot] = self.envs[slot].reset(seed=seeds[i] if seeds else None)
            self.cutoffs[slot] = self.now + self.limits[slot]

    def retire(self, slots: IntArray) -> None:
        for slot in slots.tolist():
            self.observations[slot], *_, self.infos[slot] = self.standstill
            self.steppers[slot], self.cutoffs[slot] = lambda action: self.standstill, math.inf


def _peeled(env: Any) -> tuple[gymnasium.Env[Any, Any], float]:
    """An environment without the outer wrappers of `gymnasium.make`, and the time limit that they would enforce."""
    if type(env) not in (OrderEnforcing, PassiveEnvChecker, TimeLimit):
        return env, math.inf
    inner, limit = _peeled(env.env)
    return inner, min(limit, env._max_episode_steps) if type(env) is TimeLimit else limit


def _choices(space: Any) -> range:
    return range(int(space.start), int(space.start + space.n))


def _is_stock(env: Any) -> bool:
    return type(_peeled(env)[0]).__module__.startswith(("gymnasium.envs.classic_control", "gymnasium.envs.toy_text"))


def _flat(values: Sequence[Any], dtype: type) -> Any:
    """One number a copy, also where an environment wraps its reward or a flag in an array."""
    try:
        flat: np.ndarray = np.array(values, dtype)
    except ValueError:
        return np.array([np.asarray(value).item() for value in values], dtype)
    return flat if flat.ndim == 1 else flat.reshape(len(values))


class Vector(Source):
    """A Gymnasium vector environment in any autoreset mode."""

    def __init__(self, env: VectorEnv[Any, Any, Any], seedable: bool = False, seed: int | None = None) -> None:
        self.env, self.n, self.first_seed = env, env.num_envs, seed
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        base = env.unwrapped
        declared = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.same_step = AutoresetMode(declared) == AutoresetMode.SAME_STEP
        # Without shared memory, a worker that is reset still treats its next step as the pending autoreset.
        self.stubborn = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        self.seedable = seedable and not self.stubborn
        self.manual = self.seedable or AutoresetMode(declared) == AutoresetMode.DISABLED
        self.delayed = not (self.manual or self.same_step)

    def reset(self, seeds: Seeds, wanted: int) -> None:
        if self.stubborn and self.delayed:
            self._spend_pending_resets()
        seed: Any = list(seeds) if seeds else self.first_seed
        self.first_seed = None  # a later reset must not replay the same episodes
        self.observations, self.infos = self.env.reset(seed=seed)
        self.reset_infos: dict[int, Any] = {}

    def _spend_pending_resets(self) -> None:
        self.env.reset()
        while np.logical_or(*self.env.step(self.env.action_space.sample())[2:4]).any():
            pass

    def observe(self) -> Any:
        return self.observations

    def step(self, actions: Any) -> Outcome:
        self.observations, rewards, terminated, truncated, self.infos = self.env.step(actions)
        self.reset_infos = {}
        return np.asarray(rewards, np.float64), np.asarray(terminated, np.bool_), np.asarray(truncated, np.bool_)

    def info(self, slot: int) -> dict[str, Any]:
        return info_row(self.reset_infos.get(slot, self.infos), slot)

    def record(self, ended: list[int], infos: bool) -> tuple[Any, Any]:
        if not (self.same_step and ended):
            return snapshot(self.infos) if infos else {}, snapshot(self.observations) if ended else None
        rows = [snapshot(info_row(self.infos, slot)) for slot in range(self.n)]
        finals = {slot: rows[slot].get("final_obs") for slot in ended}
        for slot in ended:
            rows[slot] = rows[slot].get("final_info", {})
        return rows if infos else {}, finals

    def final(self, recorded: Any, slot: int) -> Any:
        return recorded[slot] if self.same_step else row(self.observation_space, recorded, slot)

    def restart(self, slots: IntArray, seeds: Seeds) -> None:
        if not self.manual:
            return
        mask = np.zeros(self.n, np.bool_)
        mask[slots] = True
        by_slot = dict(zip(slots.tolist(), seeds, strict=True)) if seeds else {}
        seed: Any = [by_slot.get(slot) for slot in range(self.n)] if seeds else None
        self.observations, infos = self.env.reset(seed=seed, options={"reset_mask": mask})
        self.reset_infos.update(dict.fromkeys(slots.tolist(), infos))


class Baselines(Source):
    """A Stable-Baselines3 `VecEnv`. It resets in the same step, and cannot show an end that is both kinds at once."""

    def __init__(self, env: Any, seedable: bool = False) -> None:
        self.env, self.n, self.seedable = env, env.num_envs, seedable
        self.infos: Sequence[dict[str, Any]] = []
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, seeds: Seeds, wanted: int) -> None:
        self.observations, self.infos = self.env.reset(), [{} for _ in range(self.n)]
        self.restart(np.arange(self.n), seeds)

    def observe(self) -> Any:
        return self.observations

    def step(self, actions: Any) -> Outcome:
        self.observations, rewards, done, self.infos = self.env.step(actions)
        truncated = done & np.array([info.get("TimeLimit.truncated", False) for info in self.infos], np.bool_)
        return np.asarray(rewards, np.float64), done & ~truncated, truncated

    def info(self, slot: int) -> dict[str, Any]:
        return self.infos[slot]

    def record(self, ended: list[int], infos: bool) -> tuple[Any, Any]:
        finals = {slot: snapshot(self.infos[slot].get("terminal_observation")) for slot in ended}
        return snapshot(list(self.infos)) if infos else {}, finals

    def restart(self, slots: IntArray, seeds: Seeds) -> None:
        if not seeds:
            return
        rows = [row(self.observation_space, self.observations, slot) for slot in range(self.n)]
        for slot, seed in zip(slots.tolist(), seeds, strict=True):
            rows[slot] = self.env.env_method("reset", seed=seed, indices=slot)[0][0]
        self.observations = stack(self.observation_space, rows)


def baselines_class(name: str) -> Any:
    """A class of Stable-Baselines3's `vec_env`, for `isinstance`. Nothing is one before the user has imported it."""
    return getattr(sys.modules.get("stable_baselines3.common.vec_env"), name, ())


def is_remote(env: Any) -> bool:
    """Whether an unwrapped environment is a vector of copies that live in other processes."""
    return isinstance(env, (AsyncVectorEnv, baselines_class("SubprocVecEnv")))


def call_remote(env: Any, method: str, *args: Any) -> Sequence[Any]:
    """Call a method of each copy of an environment that `is_remote`, and return their answers."""
    call = env.call if isinstance(env, AsyncVectorEnv) else env.env_method
    return call(method, *args)


def as_source(env: Any, seed: int | None = None) -> Source:
    """Choose how to step `env`. With a `seed`, episodes are seeded one by one where that is possible."""
    if isinstance(env, gymnasium.Env):
        return Copies([env])
    if type(env) in (SyncVectorEnv, baselines_class("DummyVecEnv")):
        if any(seed is not None for seed in getattr(env, "_seeds", ())):
            env.reset()  # `VecEnv.seed` takes effect only then
        return Copies(env.envs)
    if isinstance(env, VectorEnv):
        return Vector(env, seedable=seed is not None and type(env) is AsyncVectorEnv, seed=seed)
    if isinstance(env, baselines_class("VecEnv")):
        if seed is not None:
            env.seed(seed)
        return Baselines(env, seedable=seed is not None and type(env) is baselines_class("SubprocVecEnv"))
    raise ConfigError(
        "env must be a Gymnasium environment or vector environment, a Stable-Baselines3 VecEnv, "
        f"or a list of them, got {env!r:.60}"
    )
