# Train a GFlowNet by trajectory balance.
defaults:
  - family/dag_training@_here_
  - _self_
_adapter_: rlbench.dag.solvers.tb
backward: learned  # the backward policy: learned, uniform or max_entropy
log_z_lr: 0.1  # the rate of log Z
