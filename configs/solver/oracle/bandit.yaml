# @package solver
# Always the best arm.
defaults:
  - /solver/family/bandit@_here_
  - _self_
_target_: rlbench.bandit.Oracle
_differs_: [arms, name, seed]
