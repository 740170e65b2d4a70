# FQI on the state alone; unfair, since the state carries the attribute.
defaults:
  - family/counterfactual@_here_
  - _self_
_target_: rlbench.counterfactual.problem.unaware
