# @package _global_
# The synthetic study of Wang et al. (2025): value and unfairness as the attribute weighs more, 20 seeds each.
defaults:
  - override /env: counterfactual
  - override /task: solve
env: {reward_noise: 1.0, n: 100}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env.z_coef: 0.0,0.5,1.0,1.5,2.0
      seed: range(20)
