# A GFlowNet graph: Figure 2 of GFlowNet Foundations, or your own.
defaults:
  - family/dag@_here_
  - _self_
_target_: rlbench.dag.builders.toy_dag
connections: null  # {state: [children]}, with -1 for a stop; replaces the default graph and its rewards
rewards: null  # {state: reward} for every terminating state
log_rewards: null  # their logarithms, in place of rewards
reward_floor: null  # smaller and missing rewards are raised to this; null refuses them
