env:
  _name_: gym
  id: FrozenLake-v1
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  reward_bounds: null
  num_envs: null
  native: false
  step_limit: 100000
task:
  _name_: evaluate
  properties: null
  epsilon: auto
  kappa: 0.05
  joint_kappa: null
  relative_error: false
  episode_limit: 100
  time_limit: null
policy:
  _name_: uniform
seed: 0
plot: false
device: cpu
threads: 1
require: null
