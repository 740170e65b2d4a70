# The best settings that task=tune found. Running this file scores them again;
# add task=solve or task=evaluate to use them, and env=NAME for another environment.
env:
  _name_: left_right
  n_players: null
  population: null
  mu0:
  - 1.0
  - 0.0
  - 0.0
task:
  _name_: tune
  trials: 1
  time_limit: null
  frozen: []
  space: null
  envs: []
  starts: null
  stat: null
  metric: geometric_mean
  shift: 0.0
  fail_thresh: null
  target: null
  kwargs: null
solver:
  _name_: fictitious_play
  max_iter: 5
  atol: 0.001
  rtol: 0.001
  pi_0: uniform
  alpha: 0.16726
seed: 0
plot: false
device: cpu
threads: 1
require: null
