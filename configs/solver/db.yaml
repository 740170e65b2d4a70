# Train a GFlowNet by detailed balance.
defaults:
  - family/dag_training@_here_
  - _self_
_adapter_: rlbench.dag.solvers.db
_differs_: [log_z_lr]  # unused by this loss
backward: learned  # the backward policy: learned, uniform or max_entropy
