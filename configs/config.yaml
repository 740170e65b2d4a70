# The root of every run. A group left at null takes its default from the environment's family and the task.
defaults:
  - _self_
  - env: null
  - task: null
  - solver: null
  - policy: null
  - policy@baseline: null
  - launcher: null
  - experiment: null

seed: 0  # of every random draw in the run
out: null  # the run's or the sweep's folder; null makes a new one under outputs/
plot: null  # draw plot.png; null draws it for a single run and not in a sweep
device: cpu  # where networks run, such as cuda
threads: 1  # of torch and BLAS; more can change the last digits
require: {metric: null, below: null, above: null}  # exit 3 unless the metric's whole interval is on that side
