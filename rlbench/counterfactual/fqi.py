"""Fitted Q iteration: learn a greedy policy from logged transitions."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.results import SILENT, Progress
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import checked
from rlbench.counterfactual.agents import Agent
from rlbench.counterfactual.batch import Batch, as_batch, as_floats
from rlbench.counterfactual.bellman import Transitions, fit_q, make_schedule
from rlbench.counterfactual.preprocessing import SequentialPreprocessor
from rlbench.counterfactual.regression import Kind, Model

RARE = 10


class FQI(Agent):
    """Takes the logged action of greatest Q, where Q regresses r + γ max_b Q(s', b) on (s, a).

    Except under "lm", an action that was logged only a handful of times, and far less often than another, is left out.

    Args:
        model_type: "nn", "lm", "ridge", or "auto" to choose by held-out error.
        preprocessor: Makes s from the observed history. With a `SequentialPreprocessor` the policy is fair.
        options: When to warn and when to stop early, such as `is_early_stopping_q=True`; also `device`.
    """

    @checked
    def __init__(
        self,
        num_actions: PositiveInt,
        model_type: Kind = "auto",
        hidden_dims: list[PositiveInt] = [32],  # noqa: B006
        preprocessor: Any = None,
        gamma: Probability = 0.9,
        learning_rate: PositiveFloat = 0.1,
        epochs: PositiveInt = 500,
        *,
        seed: int = 0,
        **options: Any,
    ) -> None:
        self.num_actions, self.preprocessor, self.seed = num_actions, preprocessor, seed
        self.schedule = make_schedule(model_type, hidden_dims, epochs, learning_rate, gamma, options)
        self.q: Model | None = None
        self.logged = np.ones(num_actions, dtype=bool)
        self.changes: list[float] = []

    @checked
    def train(
        self,
        zs: Any,
        xs: Any,
        actions: Any,
        rewards: Any,
        max_iter: PositiveInt = 1000,
        preprocess: bool = True,
        terminated: Any = None,
    ) -> None:
        """Learn from trajectories. Pass `preprocess=False` for the output of `train_preprocessor`.

        A `SequentialPreprocessor` that is not trained yet is trained here, and its out-of-fold output is used.
        """
        batch = as_batch(zs, xs, actions, rewards, self.num_actions, terminated)
        self.train_batch(self.preprocessed(batch) if preprocess else batch, max_iter)

    def preprocessed(self, batch: Batch) -> Batch:
        preprocessor = self.preprocessor
        if preprocessor is None:
            return batch
        if isinstance(preprocessor, SequentialPreprocessor) and preprocessor.means is None:
            states, rewards = preprocessor.train_batch(batch)
        else:
            states, rewards = preprocessor.preprocess_multiple_steps(
                batch.zs, batch.states, batch.actions, batch.rewards
            )
        states = as_floats(states, "the preprocessed states", (*batch.states.shape[:2], "width"))
        return replace(
            batch, states=states, rewards=as_floats(rewards, "the preprocessed rewards", batch.rewards.shape)
        )

    def train_batch(self, batch: Batch, max_iter: int, report: Progress = SILENT) -> None:
        data = Transitions.of(batch, self.num_actions)
        counts = np.bincount(data.actions, minlength=self.num_actions)
        # The maximum would seek out the wild extrapolation of an action that is fitted to a handful of rows.
        least = 1 if self.schedule.method.kind == "lm" else min(RARE + 2 * len(data.inputs), counts.max() / 4)
        self.logged = logged = counts >= least
        rng = generator(self.seed, "q")
        solution = fit_q(self.schedule, data, lambda q: q[logged].max(axis=0), max_iter, rng, report)
        self.q, self.changes = solution.q, solution.changes

    def q_values(self, states: Any) -> FloatArray:
        """Q (N, K) at states as the policy sees them, which is after preprocessing."""
        if self.q is None:
            raise ConfigError("this FQI has learned nothing yet; call train() first")
        q = self.q(as_floats(states, "the policy's states", ("N", len(self.q.basis.center))).T)
        q[:, ~self.logged] = -np.inf
        return q

    def act(
        self,
        z: Any,
        xt: Any,
        xtm1: Any = None,
        atm1: Any = None,
        uat: Any = None,
        is_return_probs: bool = False,
        preprocess: bool = True,
    ) -> np.ndarray:
        if preprocess and self.preprocessor is not None:
            xt = self.preprocessor.preprocess_single_step(z, xt, xtm1, atm1)
        actions = self.q_values(xt).argmax(axis=1)
        return np.eye(self.num_actions)[actions] if is_return_probs else actions
