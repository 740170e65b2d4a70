# @package _global_
# Four learners on the ten Bernoulli arms of Garivier and Cappé (2011), figure 2.
defaults:
  - override /env: bandit
  - override /task: solve
env:
  means: [0.1, 0.05, 0.05, 0.05, 0.02, 0.02, 0.02, 0.01, 0.01, 0.01]
  T: 10000
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver: ucb1,klucb,thompson,imed
