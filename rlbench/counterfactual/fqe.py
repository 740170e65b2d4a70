"""Fitted Q evaluation: a policy's value from transitions that another policy logged."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, IntArray, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import checked
from rlbench.counterfactual.agents import replay_probabilities, require_policy
from rlbench.counterfactual.batch import Batch, as_batch, as_floats, distinct_levels
from rlbench.counterfactual.bellman import Schedule, Solution, Transitions, fit_q, make_schedule
from rlbench.counterfactual.noise import NoiseFunction, f_ua_default, on_stream, seeded_for
from rlbench.counterfactual.preprocessing import AppendAttributes
from rlbench.counterfactual.regression import Kind, group_products, penalised


def observed_states(batch: Batch, levels: FloatArray) -> FloatArray:
    """[x, z]."""
    return AppendAttributes(levels).preprocess_multiple_steps(batch.zs, batch.states, batch.actions)


def memory_of(policy: Any, batch: Batch) -> FloatArray:
    """What the policy's preprocessor gives it, (N, T + 1, width). Without this the process is not Markov."""
    preprocessor: Any = getattr(policy, "preprocessor", None)
    if not hasattr(preprocessor, "preprocess_multiple_steps") or isinstance(preprocessor, AppendAttributes):
        return batch.states[..., :0]
    memory = copy.deepcopy(preprocessor).preprocess_multiple_steps(batch.zs, batch.states, batch.actions)
    return as_floats(memory, "the preprocessed states", (*batch.states.shape[:2], "width"))


@dataclass(frozen=True)
class Target:
    """A policy along a batch whose states hold all that it acts on."""

    batch: Batch
    probabilities: FloatArray  # (N, T + 1, K)

    @property
    def action_counts(self) -> FloatArray:
        """(N, K): how often the policy would take each action at each individual's logged decisions."""
        return (self.probabilities[:, :-1] * self.batch.valid[..., None]).sum(axis=1)

    def fit(self, schedule: Schedule, max_iter: int, rng: np.random.Generator) -> tuple[Transitions, Solution]:
        data = Transitions.of(self.batch, self.probabilities.shape[2])
        following = self.following(data)
        if (unknown := ~data.logged & (following.any(axis=1) | self.probabilities[:, 0].any(axis=0))).any():
            raise ConfigError(
                f"the policy takes action {unknown.argmax()}, which none of the {len(self.batch)} individuals that"
                " judge it was given; its value cannot be estimated from these data"
            )
        return data, fit_q(schedule, data, lambda q: (q * following).sum(axis=0), max_iter, rng)

    def following(self, data: Transitions) -> FloatArray:
        """(K, n): the policy's probabilities after each transition, or zeros after a true end."""
        return self.probabilities[data.individual, data.time + 1].T * data.continues

    def refitted_values(
        self, schedule: Schedule, horizon: int, block: IntArray, weightings: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """The `horizon`-step value and the infinite one, under each of (B, G) weightings of the blocks: (2, B).

        With fixed features an iteration solves gram @ w' = paid + onward @ w, whose terms are sums over blocks.
        The infinite value is NaN where that iteration has no stable fixed point.
        """
        data, solution = self.fit(schedule, horizon, rng)
        assert solution.penalties is not None
        basis, blocks = solution.q.basis, weightings.shape[1]
        p, width = len(solution.penalties), len(solution.penalties) * data.num_actions
        require_memory(8 * width * (2 * blocks * width + 3 * len(data.rewards)), "FQE", "use fewer rows or actions")
        features, after = basis(data.inputs), _by_action(self.following(data), basis(data.next_inputs))
        columns = np.vstack([features, data.rewards, schedule.gamma * after])
        group = block[data.individual] * data.num_actions + data.actions
        sums = group_products(features, columns, group, blocks * data.num_actions).reshape(blocks, -1)
        first = _by_action(self.probabilities[:, 0].T, basis(self.batch.states[:, 0].T))
        starts = weightings[:, block] @ first.T / weightings[:, block].sum(axis=1, keepdims=True)
        values, stable = np.full((2, len(weightings)), np.nan), False
        size = max(1, 2**21 // width**2)
        for chunk in np.split(np.arange(len(weightings)), range(size, len(weightings), size)):
            moments = (weightings[chunk] @ sums).reshape(len(chunk), data.num_actions, p, -1)
            gram, paid, onward = (
                penalised(moments[..., :p], solution.penalties),
                moments[..., p : p + 1],
                moments[..., p + 1 :],
            )
            inverse, weights = np.linalg.inv(gram), np.zeros((len(chunk), 1, width, 1))
            for _ in range(horizon):
                weights = (inverse @ (paid + onward @ weights)).reshape(weights.shape)
            values[0, chunk] = (starts[chunk] * weights[:, 0, :, 0]).sum(axis=1)
            if chunk[0] == 0 and schedule.gamma < 1:
                stable = np.abs(np.linalg.eigvals((inverse[0] @ onward[0]).reshape(width, width))).max() < 1
            if stable:
                system = -onward
                for action in range(data.num_actions):
                    system[:, action, :, action * p : (action + 1) * p] += gram[:, action]
                limit = np.linalg.solve(system.reshape(-1, width, width), paid.reshape(-1, width, 1))
                values[1, chunk] = (starts[chunk] * limit[..., 0]).sum(axis=1)
        # A resample can make the iteration unstable; no policy earns more or less than the logged rewards allow.
        steps = np.array([[(schedule.gamma ** np.arange(horizon)).sum()], [1 / max(1 - schedule.gamma, 1e-12)]])
        return values.clip(steps * min(data.rewards.min(), 0), steps * max(data.rewards.max(), 0))


def _by_action(probabilities: FloatArray, features: FloatArray) -> FloatArray:
    """The policy's expected features of (s, a): (K, n) and (p, n) give (K * p, n)."""
    return (probabilities[:, None] * features).reshape(-1, features.shape[1])


class FQE:
    """Q regresses r + γ sum_b π(b | history') Q(s', b) on (s, a), with raw rewards and s = [x, z].

    If the policy has a `preprocessor`, s includes its output. The arguments are those of `FQI`.
    """

    @checked
    def __init__(
        self,
        num_actions: PositiveInt,
        policy: Any,
        model_type: Kind = "auto",
        hidden_dims: list[PositiveInt] = [32],  # noqa: B006
        learning_rate: PositiveFloat = 0.1,
        epochs: PositiveInt = 500,
        gamma: Probability = 0.9,
        *,
        seed: int = 0,
        **options: Any,
    ) -> None:
        self.num_actions, self.policy, self.seed = num_actions, require_policy(policy), seed
        self.schedule = make_schedule(model_type, hidden_dims, epochs, learning_rate, gamma, options)
        self.solution: Solution | None = None
        self.levels = np.empty((0, 1))

    @checked
    def fit(
        self,
        zs: Any,
        states: Any,
        actions: Any,
        rewards: Any,
        max_iter: PositiveInt = 1000,
        f_ua: NoiseFunction = f_ua_default,
        terminated: Any = None,
    ) -> None:
        """H iterations give the H-step value, and many give the infinite-horizon one."""
        batch = as_batch(zs, states, actions, rewards, self.num_actions, terminated)
        self.levels = distinct_levels(batch.zs)
        _, self.solution = self._target(batch, f_ua).fit(self.schedule, max_iter, generator(self.seed, "q"))

    def evaluate(
        self, zs: Any, states: Any, actions: Any, f_ua: NoiseFunction = f_ua_default, terminated: Any = None
    ) -> FloatArray:
        """V(s_0) of each individual, (N,). Their mean is the policy's value."""
        return self.state_values(zs, states, actions, f_ua, terminated)[:, 0]

    def state_values(
        self, zs: Any, states: Any, actions: Any, f_ua: NoiseFunction = f_ua_default, terminated: Any = None
    ) -> FloatArray:
        """V(s_t) along the trajectories, (N, T + 1). Its mean over all times depends on the logging policy."""
        if self.solution is None:
            raise ConfigError("this FQE has learned nothing yet; call fit() first")
        target = self._target(as_batch(zs, states, actions, None, self.num_actions, terminated), f_ua)
        inputs = target.batch.states.reshape(-1, target.batch.states.shape[2])
        q = self.solution.q(as_floats(inputs, "[states, z]", ("N", len(self.solution.q.basis.center))).T)
        values = (q.reshape(target.probabilities.shape) * target.probabilities).sum(axis=2, keepdims=True)
        return target.batch.padded_states(values)[..., 0]

    def _target(self, batch: Batch, f_ua: NoiseFunction) -> Target:
        with seeded_for(self.seed, f_ua, self.policy):
            noise = on_stream(f_ua, self.seed, "actions")
            probabilities = replay_probabilities(self.policy, batch, self.num_actions, noise)
            states = np.dstack([observed_states(batch, self.levels), memory_of(self.policy, batch)])
        return Target(replace(batch, states=states), probabilities)
