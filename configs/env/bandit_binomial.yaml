# A bandit whose arms pay the successes of several trials.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.BinomialBandit
_differs_: [means, name]
means: [0.2, 0.8, 0.7, 0.5]  # each arm's chance in one trial
repetitions: 200  # trials in a pull
