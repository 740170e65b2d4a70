env:
  _name_: bandit
  T: 20
  batches: null
  means:
  - 0.2
  - 0.8
  - 0.7
  - 0.5
task:
  _name_: solve
solver:
  _name_: ucb1
  replicates: 10
  c: 2.0
  width: null
seed: 0
plot: false
device: cpu
threads: 1
require: null
