# FQI on the state and the attribute, with no regard for fairness.
defaults:
  - family/counterfactual@_here_
  - _self_
_target_: rlbench.counterfactual.problem.full
