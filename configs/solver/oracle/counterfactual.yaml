# @package solver
# The fair policy with the true rules in place of a fitted model.
defaults:
  - /solver/family/counterfactual@_here_
  - _self_
_target_: rlbench.counterfactual.problem.oracle
