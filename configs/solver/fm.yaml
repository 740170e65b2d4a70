# Train a GFlowNet by flow matching.
defaults:
  - family/dag_training@_here_
  - _self_
_adapter_: rlbench.dag.solvers.fm
pooled: false  # one mean over visits and ends, in place of one for each
