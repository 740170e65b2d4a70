# Train a GFlowNet by sub-trajectory balance.
defaults:
  - family/dag_training@_here_
  - _self_
_adapter_: rlbench.dag.solvers.subtb
_differs_: [log_z_lr]  # unused by this loss
backward: learned  # the backward policy: learned, uniform or max_entropy
lam: 0.9  # λ: a segment of k transitions weighs λ^k
