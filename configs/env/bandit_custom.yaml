# A bandit of your own arms.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.problem.from_user
_differs_: [kwargs]
target: ???  # module.name of a StochasticBanditEnv or a list of arms, or of a function that returns one
kwargs: {}  # arguments of the function
