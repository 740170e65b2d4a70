env:
  _name_: counterfactual
  gamma: 0.9
  worlds: false
  baselines:
  - unaware
  - full
  - random
  z_coef: 1.0
  n: 40
  T: 3
  reward_noise: 0.0
  logging: behaviour
  levels:
  - 0.0
  - 1.0
  z_probs: null
  state_dim: 1
  num_actions: 2
  f_x0: null
  f_xt: null
  f_rt: null
  f_ux: null
  f_ur: null
  model: auto
task:
  _name_: solve
solver:
  _name_: fair
  q_model: lm
  max_iter: 1000
  tolerance: 0.0001
  hidden:
  - 32
  - 32
  epochs: 100
  learning_rate: 0.01
  model: lm
  mode: single
  folds: 5
seed: 0
plot: false
device: cpu
threads: 1
require: null
