# @package solver
# Train a GFlowNet with your own loss.
defaults:
  - /solver/family/dag_training@_here_
  - _self_
_adapter_: rlbench.dag.solvers.own_loss
_differs_: [kwargs]
target: ???  # import path of loss(batch), or of a class whose objects are called so
kwargs: {}  # its keyword arguments: solver.kwargs.NAME=VALUE
backward: learned  # the backward policy: learned, uniform or max_entropy
log_z_lr: 0.1  # the rate of log Z
