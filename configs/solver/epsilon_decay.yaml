# Epsilon-greedy with epsilon = min(1, c K / (d^2 t)).
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.DecayingEpsilonGreedy
_differs_: [arms, name, seed]
c: 0.15  # larger explores more
d: 0.1  # a lower bound on the least gap
