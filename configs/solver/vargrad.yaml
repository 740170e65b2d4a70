# Train a GFlowNet by the variance of its estimates of log Z.
defaults:
  - family/dag_training@_here_
  - _self_
_adapter_: rlbench.dag.solvers.vargrad
_differs_: [log_z_lr]  # unused by this loss
backward: learned  # the backward policy: learned, uniform or max_entropy
