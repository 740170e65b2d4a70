# IMED for any rewards with an upper bound.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.IMEDKinf
_differs_: [arms, name, seed]
bound: null  # greatest possible reward; null takes the arms'
