# A bandit with exponential rewards.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.ExponentialBandit
_differs_: [means, name]
means: [0.2, 0.8, 0.7, 0.5]  # one for each arm, before any cap
cap: null  # larger rewards are cut to this
