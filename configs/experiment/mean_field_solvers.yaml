# @package _global_
# Four solvers on the ten mean-field games, to an exploitability of 1e-6 within 5,000 iterations.
defaults:
  - override /env: beach_bar
  - override /task: solve
solver:
  max_iter: 5000
  atol: 1.0e-6
  rtol: 0.0
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: beach_bar,building_evacuation,conservative_treasure_hunting,crowd_motion,equilibrium_price,left_right,linear_quadratic,random_linear,rock_paper_scissors,susceptible_infected
      solver: auto,fictitious_play,online_mirror_descent,prior_descent
