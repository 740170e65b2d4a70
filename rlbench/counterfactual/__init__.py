"""Counterfactually fair offline reinforcement learning (Wang et al., 2025), with PyCFRL's interface."""

from rlbench.counterfactual.agents import Agent, BehaviourAgent, RandomAgent, ThresholdAgent
from rlbench.counterfactual.fitting import load_simulator
from rlbench.counterfactual.fqe import FQE
from rlbench.counterfactual.fqi import FQI
from rlbench.counterfactual.metrics import (
    discounted_value,
    evaluate_fairness_through_model,
    evaluate_fairness_through_simulation,
    evaluate_reward_through_fqe,
    evaluate_reward_through_simulation,
    unfairness,
)
from rlbench.counterfactual.noise import (
    f_errors_rewards_default,
    f_errors_states_default,
    f_ua_default,
    f_ur_default,
    f_ux_default,
)
from rlbench.counterfactual.policies import load_policy
from rlbench.counterfactual.preprocessing import AppendAttributes, Preprocessor, SequentialPreprocessor
from rlbench.counterfactual.reader import Trajectories, read_trajectories
from rlbench.counterfactual.sampling import (
    estimate_counterfactual_trajectories_from_data,
    sample_counterfactual_trajectories,
    sample_simulated_env_trajectory,
    sample_trajectory,
)
from rlbench.counterfactual.simulator import SimulatedEnvironment
from rlbench.counterfactual.synthetic import (
    SyntheticEnvironment,
    TrueDynamics,
    f_rt_default,
    f_x0_default,
    f_xt_default,
)

__all__ = [
    "FQE",
    "FQI",
    "Agent",
    "AppendAttributes",
    "BehaviourAgent",
    "Preprocessor",
    "RandomAgent",
    "SequentialPreprocessor",
    "SimulatedEnvironment",
    "SyntheticEnvironment",
    "ThresholdAgent",
    "Trajectories",
    "TrueDynamics",
    "discounted_value",
    "estimate_counterfactual_trajectories_from_data",
    "evaluate_fairness_through_model",
    "evaluate_fairness_through_simulation",
    "evaluate_reward_through_fqe",
    "evaluate_reward_through_simulation",
    "f_errors_rewards_default",
    "f_errors_states_default",
    "f_rt_default",
    "f_ua_default",
    "f_ur_default",
    "f_ux_default",
    "f_x0_default",
    "f_xt_default",
    "load_policy",
    "load_simulator",
    "read_trajectories",
    "sample_counterfactual_trajectories",
    "sample_simulated_env_trajectory",
    "sample_trajectory",
    "unfairness",
]
