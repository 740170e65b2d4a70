# Train a GFlowNet by forward-looking detailed balance.
defaults:
  - family/dag_training@_here_
  - _self_
_adapter_: rlbench.dag.solvers.fl_db
_differs_: [log_z_lr]  # unused by this loss
backward: learned  # the backward policy: learned, uniform or max_entropy
potential: null  # import path of a function of a state; null is the log reward, or 0 without one
