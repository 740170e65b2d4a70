# The highest upper confidence bound by the Kullback-Leibler divergence.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.KLUCB
_differs_: [arms, name, seed]
c: 0.0  # weight of the term ln ln t; the proof has 3, and published figures 0
family: null  # bernoulli (any bounded rewards), binomial, gaussian, poisson or exponential; null takes the arms'
variance: null  # of the gaussian family; null takes the arms'
bounds: null  # [low, high] of the bernoulli family; null takes the arms'
