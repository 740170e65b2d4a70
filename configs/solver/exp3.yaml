# Exponential weights, for bounded rewards.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.EXP3
_differs_: [arms, name, seed]
bounds: null  # [low, high] of the rewards; null takes the arms'
