env:
  _name_: toy_dag
  connections: null
  rewards: null
  log_rewards: null
  reward_floor: null
task:
  _name_: solve
solver:
  _name_: exact
  backward: uniform
seed: 0
plot: false
device: cpu
threads: 1
require: null
