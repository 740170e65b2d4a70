env:
  _name_: counterfactual
  gamma: 0.9
  worlds: false
  baselines:
  - unaware
  - full
  - random
  z_coef: 1.0
  n: 20
  T: 2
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
  model: lm
task:
  _name_: fit
seed: 0
plot: false
device: cpu
threads: 1
require: null
