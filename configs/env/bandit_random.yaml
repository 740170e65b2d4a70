# A Bernoulli bandit with many arms, drawn at random.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.RandomBernoulliBandit
_differs_: [Delta, K, name, seed]
Delta: 0.1  # gap between the two best arms
K: 20  # arms
seed: 0  # of the means; the run's seed draws the rewards
