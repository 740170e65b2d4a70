# @package _global_
# Six GFlowNet objectives on a 2x16 hypergrid with sparse rewards, five seeds each.
defaults:
  - override /env: hypergrid
  - override /task: solve
env: {H: 16, R0: 0.01}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver: tb,db,subtb,fm,vargrad,fl_db
      seed: range(5)
