# Every arm equally often.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.Random
_differs_: [arms, name, seed]
