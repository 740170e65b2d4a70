"""Play a policy in one world or in all of them, by simulation or along logged trajectories."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, IntArray, NonNegativeInt, PositiveInt
from rlbench.core.validation import checked
from rlbench.counterfactual.agents import ask, draw_action_noise, replay, require_policy
from rlbench.counterfactual.batch import NO_ACTION, as_actions, as_batch, as_floats, distinct_levels, level_indices
from rlbench.counterfactual.dynamics import abduct_rewards, abduct_states
from rlbench.counterfactual.noise import (
    NoiseFunction,
    f_ua_default,
    f_ur_default,
    f_ux_default,
    is_ours,
    on_stream,
    seeded_for,
)
from rlbench.counterfactual.simulator import SimulatedEnvironment
from rlbench.counterfactual.synthetic import Step, SyntheticEnvironment

Sampled = tuple[FloatArray, FloatArray, IntArray, FloatArray]
Worlds = dict[tuple[float, ...], dict[str, Any]]


@dataclass(frozen=True)
class Sources:
    """The noise functions of a rollout. For a simulator, None stands for its own noise."""

    states: NoiseFunction | None = None
    actions: NoiseFunction = f_ua_default
    rewards: NoiseFunction | None = None

    def environment_noise(self, env: Any, n: int, seed: int) -> Callable[[bool], tuple[Any, Any]]:
        """A function that draws the noise of states and rewards, given whether the states are the first."""
        simulated = isinstance(env, SimulatedEnvironment)
        rng, d = generator(seed, "residuals" if simulated else "states"), env.state_dim
        if _has_default_steps(env) and not (self.states or self.rewards or env.reward_noise):
            unused = np.zeros(n)
            return lambda initial: (rng.standard_normal((n, d)), unused)
        f_ux = on_stream(self.states or f_ux_default, seed, "states")
        f_ur = on_stream(self.rewards or f_ur_default, seed, "rewards")

        def draw(initial: bool) -> tuple[Any, Any]:
            own = env.draw_errors(n, rng, initial) if simulated else None
            ux = f_ux(n, d) if own is None or self.states else own[:, :d]
            ux = as_floats(ux, "the states' noise", (n, d), finite=bool(self.states))
            if initial:
                return ux, None
            ur = f_ur(n) if own is None or self.rewards else own[:, d]
            return ux, as_floats(ur, "the rewards' noise", (n,), finite=bool(self.rewards))

        return draw

    def action_noise(self, n: int, seed: int) -> Callable[[], FloatArray]:
        if self.actions is f_ua_default:
            rng = generator(seed, "actions")
            return lambda: rng.random(n)
        f_ua = on_stream(self.actions, seed, "actions")
        return lambda: as_floats(f_ua(n), "the result of f_ua", (n,))


def play(
    envs: list[Any],
    policies: list[Any],
    zs: list[FloatArray],
    own: IntArray | None,
    T: int,
    sources: Sources,
    seed: int,
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Step W worlds with shared noise, each by the action chosen in the individual's `own` world.

    Returns states (W, N, T + 1, d), each world's chosen actions (W, N, T), and rewards (W, N, T).
    """
    env, count, n = envs[0], len(envs), len(zs[0])
    require_memory(16 * count * n * (T + 1) * (env.state_dim + 2), "the trajectories", "use fewer individuals or steps")
    # Time comes first in memory, so that each step reads and writes contiguous rows. One allocation is far cheaper
    # to touch than three, since it gets huge pages.
    size = count * T * n
    memory = np.empty(2 * size + count * (T + 1) * n * env.state_dim)
    chosen, rewards = memory[:size].view(np.int64).reshape(count, T, n), memory[size : 2 * size].reshape(count, T, n)
    states = memory[2 * size :].reshape(count, T + 1, n, env.state_dim)
    draw, draw_ua = sources.environment_noise(env, n, seed), sources.action_noise(n, seed)
    code = [env, *(getattr(env, name, None) for name in ("f_x0", "f_xt", "f_rt"))]
    alike = own is not None and all(map(is_ours, code))  # users' rules get copies, which they may change
    factual = None if own is None else own * T * n + np.arange(n)
    with seeded_for(seed, *vars(sources).values(), *code, policies[0], getattr(policies[0], "preprocessor", None)):
        ux, _ = draw(True)
        for world, z in enumerate(zs):
            states[world, 0] = envs[world].reset(np.broadcast_to(z[:1], z.shape) if alike else z.copy(), ux.copy())[0]
        steps, applied = [e.default_stepper() if _has_default_steps(e) else _step_on_copies(e) for e in envs], None
        for t in range(T):
            u = draw_ua()
            for world, x in enumerate(states):
                answer = ask(policies[world], zs[world], x[t], x[t - 1] if t else None, applied, u)
                chosen[world, t] = as_actions(answer, "the policy's actions", (n,), env.num_actions)
            applied = chosen[0, t] if factual is None else chosen.reshape(-1)[t * n :].take(factual)
            noise = draw(False)
            for world, step in enumerate(steps):
                states[world, t + 1], rewards[world, t] = step(applied, *noise)
    return states.swapaxes(1, 2), chosen.swapaxes(1, 2), rewards.swapaxes(1, 2)


def _has_default_steps(env: Any) -> bool:
    return isinstance(env, SyntheticEnvironment) and env.has_default_steps


def _step_on_copies(env: Any) -> Step:
    return lambda action, ux, ur: env.step(action.copy(), ux.copy(), ur[:, None].copy())[:2]


def play_one_world(env: Any, zs: FloatArray, T: int, policy: Any, sources: Sources, seed: int) -> Sampled:
    states, actions, rewards = play([env], [require_policy(policy)], [zs], None, T, sources, seed)
    return zs.copy(), states[0], actions[0], rewards[0]


def play_worlds(
    env: Any, zs: FloatArray, levels: FloatArray, T: int, policy: Any, sources: Sources, seed: int
) -> Worlds:
    envs, policies = [_copy(env) for _ in levels], [copy.deepcopy(require_policy(policy)) for _ in levels]
    attributes = [np.full(zs.shape, level) for level in levels]
    arrays = play(envs, policies, attributes, level_indices(levels, zs), T, sources, seed)
    return _by_level(levels, attributes, *arrays, envs, policies)


def _copy(env: Any) -> Any:
    # Our environments replace their arrays and never change them, so copies may share a large fitted model.
    twin = copy.copy(env) if is_ours(env) else copy.deepcopy(env)
    if isinstance(twin, SimulatedEnvironment):
        twin._rng = copy.deepcopy(twin._rng)
    return twin


def _by_level(levels: FloatArray, *columns: Any) -> Worlds:
    keys = ("Z", "X", "A", "R", "env_z", "policy_z")
    return {
        tuple(level): dict(zip(keys, row, strict=True)) for level, *row in zip(levels.tolist(), *columns, strict=True)
    }


def _attributes(env: Any, zs: Any, state_dim: int) -> FloatArray:
    if state_dim != env.state_dim:
        raise ConfigError(f"state_dim is {state_dim}, but the environment's states have {env.state_dim} components")
    return as_floats(zs, "zs", ("N", "zdim"))


@checked
def sample_trajectory(
    env: Any,
    zs: Any,
    state_dim: PositiveInt,
    T: NonNegativeInt,
    policy: Any,
    f_ux: NoiseFunction = f_ux_default,
    f_ua: NoiseFunction = f_ua_default,
    f_ur: NoiseFunction = f_ur_default,
    seed: int = 1,
) -> Sampled:
    """Play T steps of a synthetic environment. Returns Z (N, zdim), X (N, T + 1, d), A (N, T) and R (N, T)."""
    return play_one_world(env, _attributes(env, zs, state_dim), T, policy, sources_of(f_ux, f_ua, f_ur), seed)


def sources_of(f_ux: NoiseFunction, f_ua: NoiseFunction, f_ur: NoiseFunction) -> Sources:
    """Read the default noise functions as "the environment's own", which for a simulator is its residuals."""
    return Sources(None if f_ux is f_ux_default else f_ux, f_ua, None if f_ur is f_ur_default else f_ur)


@checked
def sample_simulated_env_trajectory(
    env: Any,
    zs: Any,
    state_dim: PositiveInt,
    T: NonNegativeInt,
    policy: Any,
    f_ua: NoiseFunction = f_ua_default,
    f_errors_states: NoiseFunction | None = None,
    f_errors_rewards: NoiseFunction | None = None,
    seed: int = 1,
) -> Sampled:
    """Play T steps of a fitted simulator, with its own noise unless a noise function is passed."""
    sources = Sources(f_errors_states, f_ua, f_errors_rewards)
    return play_one_world(env, _attributes(env, zs, state_dim), T, policy, sources, seed)


@checked
def sample_counterfactual_trajectories(
    env: Any,
    zs: Any,
    z_eval_levels: Any,
    state_dim: PositiveInt,
    T: NonNegativeInt,
    policy: Any,
    f_ux: NoiseFunction = f_ux_default,
    f_ua: NoiseFunction = f_ua_default,
    f_ur: NoiseFunction = f_ur_default,
    seed: int = 1,
) -> Worlds:
    """Play every individual under every level, with the same noise and their factual past actions.

    Returns `{level: {"Z", "X", "A", "R", "env_z", "policy_z"}}`; "A" is what the policy chose in that world.
    """
    zs = _attributes(env, zs, state_dim)
    levels = distinct_levels(as_floats(z_eval_levels, "z_eval_levels", ("L", zs.shape[1])))
    return play_worlds(env, zs, levels, T, policy, sources_of(f_ux, f_ua, f_ur), seed)


@checked
def estimate_counterfactual_trajectories_from_data(
    env: SimulatedEnvironment,
    zs: Any,
    states: Any,
    actions: Any,
    policy: Any,
    f_ua: NoiseFunction = f_ua_default,
    seed: int = 1,
    rewards: Any = None,
    terminated: Any = None,
) -> Worlds:
    """Reconstruct logged individuals under every level that `env` was fitted on, keeping their residuals.

    The result is that of `sample_counterfactual_trajectories`. Without `rewards`, "R" is the model's mean.
    """
    dynamics = env.fitted.dynamics
    batch = as_batch(zs, states, actions, rewards, env.num_actions, terminated)
    as_floats(batch.zs, "zs", ("N", dynamics.levels.shape[1]))
    as_floats(batch.states, "states", ("N", "T + 1", env.state_dim))
    worlds = abduct_states(dynamics, batch)
    attributes = [np.full(batch.zs.shape, level) for level in dynamics.levels]
    policies, envs = [copy.deepcopy(require_policy(policy)) for _ in worlds], [_copy(env) for _ in worlds]
    with seeded_for(seed, f_ua, policy):
        noise = draw_action_noise(on_stream(f_ua, seed, "actions"), len(batch), batch.horizon)
        chosen = [
            np.where(batch.valid, replay(twin, z, x, batch.actions, noise, env.num_actions), NO_ACTION)
            for twin, z, x in zip(policies, attributes, worlds, strict=True)
        ]
    for index, twin in enumerate(envs):
        twin._level, twin.xt = np.full(len(batch), index), worlds[index, :, -1]
    paid = batch.padded_rewards(abduct_rewards(dynamics, batch, worlds, logged=rewards is not None))
    return _by_level(dynamics.levels, attributes, batch.padded_states(worlds), chosen, paid, envs, policies)
