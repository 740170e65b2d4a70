# Any arm with a fixed probability, otherwise the best so far.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.EpsilonGreedy
_differs_: [arms, name, seed]
epsilon: 0.1  # that probability
