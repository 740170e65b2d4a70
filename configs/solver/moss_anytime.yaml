# MOSS with no knowledge of the horizon.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.MOSSAnytime
_differs_: [arms, name, seed]
width: null  # of the range of rewards; null takes the arms', or else their deviation but at least 1
