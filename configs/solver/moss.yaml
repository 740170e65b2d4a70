# UCB with the minimax rate, for a known horizon.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.MOSS
_differs_: [arms, name, seed]
width: null  # of the range of rewards; null takes the arms', or else their deviation but at least 1
horizon: null  # the horizon that it plans for; null takes env.T
