# A bandit with normal rewards.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.GaussianBandit
_differs_: [means, vars, name]
means: [0.2, 0.8, 0.7, 0.5]  # one for each arm
vars: 0.05  # variances: one for each arm, or one for all
