# A bandit with Beta(a, b) rewards.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.BetaBandit
_differs_: [a, b, name]
a: [2, 8, 7, 5]  # one for each arm
b: [8, 2, 3, 5]  # one for each arm, or one for all
