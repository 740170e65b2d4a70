# A multi-armed bandit whose arms pay 0 or 1.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.BernoulliBandit
_differs_: [means, name]
means: [0.2, 0.8, 0.7, 0.5]  # each arm's chance to pay, or a preset: ten_arms, hard, simple4, simple6
