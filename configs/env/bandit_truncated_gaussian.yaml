# A bandit with normal rewards conditioned on an interval.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.TruncatedGaussianBandit
_differs_: [means, name]
means: [0.2, 0.8, 0.7, 0.5]  # locations before truncation; arms.csv has the true means
sigma: 0.5  # standard deviation before truncation
low: -1.0  # least reward
high: 1.0  # greatest reward
