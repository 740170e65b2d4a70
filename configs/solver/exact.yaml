# The exact flows of a graph, in one pass.
defaults:
  - family/dag@_here_
  - _self_
_target_: rlbench.dag.solvers.Exact
backward: uniform  # the backward policy: uniform over parents, or max_entropy over paths
