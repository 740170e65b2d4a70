# Explore each arm equally, then commit to the best.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.ExploreThenCommit
_differs_: [arms, name, seed]
pulls_per_arm: 50  # before committing
