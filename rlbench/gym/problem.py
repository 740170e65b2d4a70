"""`env=gym`: a Gymnasium environment as tasks see it."""

import contextlib
import copy
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from rlbench.core.episodes import Detail, Episodes
from rlbench.core.errors import ConfigError, NotApplicable
from rlbench.core.imports import UserObject
from rlbench.core.memory import require_memory
from rlbench.core.protocol import Problem, Uniform
from rlbench.core.streams import derive_seed
from rlbench.core.types import IntArray, PositiveInt
from rlbench.core.validation import checked
from rlbench.evaluation.collector import STEP_LIMIT, EpisodeSeeds, collect
from rlbench.evaluation.env_bounds import env_bounds
from rlbench.evaluation.envs import COPY_BYTES, has_statistics, learning_wrappers
from rlbench.evaluation.sources import Copies, Source, Vector
from rlbench.evaluation.target import Bound, as_bounds
from rlbench.gym.making import make_env, read_wrapper
from rlbench.gym.policy import Policy, mask_reader, uniform_policy
from rlbench.gym.randomness import SeedGlobals, source_of_luck, with_own_globals
from rlbench.gym.sb3 import Sb3Model
from rlbench.gym.tables import trajectory_table
from rlbench.gym.user_policy import user_policy

COPIES, NATIVE_COPIES = 32, 1024
UNTIMED_COPIES = 8  # few, so that an episode that never ends is noticed within seconds
NATIVE_COPY_BYTES = 500
# Steps that an evaluation may take if the user sets no limit.
CHEAP_STEPS, COSTLY_STEPS = 10**7, 10**6
_COSTLY_MODULES = ("gymnasium.envs.mujoco", "gymnasium.envs.box2d", "ale_py")
PILOT_EPISODES, PILOT_STEPS = 5, 1000


class GymProblem(Problem):
    """Copies of one environment. Episode k is reset with a seed made from the run's seed and k."""

    @checked
    def __init__(
        self,
        id: str,
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[str | dict[str, Any]] = (),
        max_episode_steps: PositiveInt | None = None,
        reward_bounds: tuple[Bound, Bound] | None = None,
        num_envs: PositiveInt | None = None,
        native: bool = False,
        step_limit: PositiveInt = STEP_LIMIT,
    ) -> None:
        self.id, self.kwargs, self.native = id, dict(kwargs or {}), native
        if max_episode_steps and self.kwargs.setdefault("max_episode_steps", max_episode_steps) != max_episode_steps:
            raise ConfigError("env.max_episode_steps and env.kwargs.max_episode_steps differ; give one of them")
        self.wrappers = [read_wrapper(entry, f"env.wrappers[{i}]") for i, entry in enumerate(wrappers)]
        notes: list[str] = []
        with contextlib.closing(self._make(notes)) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self.bounds = env_bounds(env)
            costly = type(env.unwrapped).__module__.startswith(_COSTLY_MODULES)
            if native:
                _require_native(env, bool(wrappers))
            self.luck = "seed" if native else source_of_luck(env, self._make)
        if self.luck in ("fixed", "entropy"):
            notes.append(
                f"{id} does not replay an episode from the seed given to reset, so seed= does not fix its episodes "
                "and a baseline is not paired; draw from self.np_random after calling super().reset(seed=seed)."
            )
        if reward_bounds is not None:
            declared = _as_range(reward_bounds)
            self.bounds = replace(self.bounds, running=declared, final=declared)
        self.notes, self._policies_made = notes, 0
        self.reward_bounds, self.length_bounds = self.bounds.reward_bounds, self.bounds.length_bounds

        timed = math.isfinite(self.bounds.longest)
        self.step_limit = self.bounds.step_limit(step_limit)
        self.num_envs = num_envs or (NATIVE_COPIES if native else COPIES if timed else UNTIMED_COPIES)
        copy_bytes = NATIVE_COPY_BYTES if native else COPY_BYTES
        require_memory(self.num_envs * copy_bytes, f"env.num_envs={self.num_envs}", "use fewer copies")
        self.step_budget = (COSTLY_STEPS if costly else CHEAP_STEPS) * (10 if native else 1)

    @functools.cached_property
    def episode_limit(self) -> int:  # type: ignore[override]
        """As many episodes as fit in the step budget, if they last a few times as long as under random play."""
        pilot, lengths = copy.copy(self), []
        pilot.num_envs, pilot.step_limit, pilot._policies_made = 1, PILOT_STEPS, 0
        # Random play may not end, or may be refused by an environment that the user's policy plays well.
        with contextlib.suppress(Exception):
            for batch in pilot.episodes(pilot.policy(Uniform()), 0, PILOT_EPISODES, Detail()):
                lengths += batch.lengths.tolist()
        typical = 4 * sum(lengths) / PILOT_EPISODES if len(lengths) == PILOT_EPISODES else math.inf
        affordable = self.step_budget / min(typical, self.bounds.longest)
        return int(np.clip(round(affordable, -3), 1000, 100_000))

    @property
    def signature(self) -> dict[str, Any]:
        return {
            "family": "gym",
            "observation_space": str(self.observation_space),
            "action_space": str(self.action_space),
        }

    def return_bounds(self, gamma: float) -> tuple[float, float]:
        return self.bounds.return_bounds(gamma)

    def episode_seed(self, seed: int, episode: int) -> int | None:
        """The seed with which an episode is reset."""
        return None if self.native or self.luck in ("fixed", "entropy") else EpisodeSeeds(seed)(episode)

    def policy(self, source: Any) -> Policy:
        with contextlib.closing(self._make()) as env:
            if isinstance(source, UserObject):
                policy = user_policy(source, env)
            elif isinstance(source, Uniform):
                policy = uniform_policy(env.action_space, mask_reader(env, env.reset(seed=0)[1]))
            elif isinstance(source, Sb3Model):
                policy = source.policy(env, mask_reader(env, env.reset(seed=0)[1]))
            else:
                raise NotApplicable("env=gym takes policy=uniform, policy=python or policy=sb3")
        # Copies that seed a generator alike would repeat each other's episodes, and make intervals too narrow.
        alone = policy.alone or self.luck in ("globals", "fixed")
        self._policies_made += 1
        return replace(policy, alone=alone, serial=self._policies_made)

    def episodes(self, policy: Policy, seed: int, limit: int | None, detail: Detail) -> Iterator[Episodes]:
        for batch in self._play(policy, seed, 0, limit, detail):
            yield self._with_table(batch, detail)

    def rollout(self, policy: Policy, ids: IntArray, seed: int, detail: Detail) -> Episodes:
        batches = list(self._play(policy, seed, int(ids[0]), len(ids), detail))
        names = ("ids", "lengths", "final_rewards", "terminated", "truncated")
        columns: dict[str, Any] = {name: np.concatenate([getattr(batch, name) for batch in batches]) for name in names}
        joined = Episodes(
            **columns,
            returns={gamma: np.concatenate([b.returns[gamma] for b in batches]) for gamma in batches[0].returns},
            trajectories=[trajectory for batch in batches for trajectory in batch.trajectories or ()] or None,
        )
        return self._with_table(joined, detail)

    def _with_table(self, batch: Episodes, detail: Detail) -> Episodes:
        if not detail.tables:
            return batch
        return replace(
            batch, tables={"trajectories": trajectory_table(batch, self.observation_space, self.action_space)}
        )

    def _play(self, policy: Policy, seed: int, first: int, limit: int | None, detail: Detail) -> Iterator[Episodes]:
        n = min(self.num_envs, limit or self.num_envs)
        with contextlib.ExitStack() as opened:
            source: Source
            if policy.alone:
                source = Copies([opened.enter_context(SeedGlobals(self._make()))])
            elif self.native:
                # One stream serves all episodes. Shared with a baseline, it would tie unrelated episodes together.
                env = opened.enter_context(contextlib.closing(self._make_native(n)))
                source = Vector(env, seed=derive_seed(seed, "native", first, policy.serial) % 2**31)
            else:
                source = Copies([opened.enter_context(self._make()) for _ in range(n)])
            stream = collect(
                [(source, policy.actor(source, seed))],
                detail,
                first=first,
                limit=limit,
                seed=seed,
                step_limit=self.step_limit,
                remedy="set env.max_episode_steps to cut episodes off, or raise env.step_limit",
            )
            opened.callback(stream.close)
            yield from with_own_globals(stream) if policy.alone else stream

    def _make(self, notes: list[str] | None = None) -> gymnasium.Env[Any, Any]:
        """One copy, frozen: a wrapper that learns would make each episode depend on those before it."""
        env = make_env(self.id, self.kwargs, self.wrappers)
        for wrapper in learning_wrappers(env):
            wrapper.update_running_mean = False
            if notes is not None and not has_statistics(wrapper):
                notes.append(
                    f"{type(wrapper).__name__} is frozen without statistics, so it normalises nothing; "
                    "load those from training in a wrapper of your own, or use policy.vecnormalize."
                )
        return env

    def _make_native(self, n: int) -> gymnasium.vector.VectorEnv[Any, Any, Any]:
        return gymnasium.make_vec(self.id, n, vectorization_mode="vector_entry_point", **self.kwargs)


def _require_native(env: gymnasium.Env[Any, Any], wrapped: bool) -> None:
    spec = env.unwrapped.spec
    if spec is None or spec.vector_entry_point is None:
        raise ConfigError(f"env.native=true: {spec and spec.id} registers no vector_entry_point; remove env.native")
    if wrapped:
        raise ConfigError("env.wrappers wrap single copies, which env.native=true does not make; remove one of the two")


def _as_range(bounds: tuple[float | None, float | None]) -> tuple[float, float]:
    low, high = as_bounds(bounds)
    if not low <= high or low == math.inf or high == -math.inf:
        raise ConfigError(f"env.reward_bounds must be [least, most] for the reward of one step, got {list(bounds)}")
    return low, high
