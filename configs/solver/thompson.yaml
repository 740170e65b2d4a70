# Thompson sampling from each arm's conjugate posterior.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.Thompson
_differs_: [arms, name, seed]
family: null  # bernoulli (any bounded rewards), binomial, gaussian, poisson or exponential; null takes the arms'
variance: null  # of the gaussian family; null takes the arms'
bounds: null  # [low, high] of the bernoulli family; null takes the arms'
