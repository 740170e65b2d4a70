env:
  _name_: rock_paper_scissors
  n_players: null
  population: null
  T: 1
  mu0:
  - 1.0
  - 0.0
  - 0.0
  - 0.0
task:
  _name_: solve
solver:
  _name_: auto
  max_iter: 25000
  atol: auto
  rtol: 0.0
  pi_0: uniform
seed: 0
plot: false
device: cpu
threads: 1
require: null
