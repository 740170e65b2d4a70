# The bandit that a task=fit run learned.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.fitting.from_run
_tasks_: [sample, solve, evaluate, tune]
run: ???  # folder of that run
law: empirical  # resample each arm's rewards, or fit a law to them: gaussian, poisson, exponential
