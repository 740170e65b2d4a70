# FQI on the state and the attribute; the most value, and the least fair.
defaults:
  - family/counterfactual@_here_
  - _self_
_target_: rlbench.counterfactual.problem.full
