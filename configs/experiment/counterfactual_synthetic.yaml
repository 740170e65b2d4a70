# @package _global_
# The synthetic study of Wang et al. (2025): value and unfairness as the sample grows, 20 seeds each.
defaults:
  - override /env: counterfactual
  - override /task: solve
env: {reward_noise: 1.0}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env.n: 100,200,500,1000,2000
      seed: range(20)
