# The highest mean + width x sqrt(c ln t / pulls).
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.UCB1
_differs_: [arms, name, seed]
c: 2.0  # larger explores more
width: null  # of the range of rewards; null takes the arms', or else their deviation but at least 1
