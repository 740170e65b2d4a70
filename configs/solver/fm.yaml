# Train a GFlowNet by flow matching.
defaults:
  - family/dag_training@_here_
  - _self_
_adapter_: rlbench.dag.solvers.fm
_differs_: [backward, log_z_lr]  # unused by this loss
pooled: false  # one mean over visits and ends, in place of one for each
