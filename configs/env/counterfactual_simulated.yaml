# The simulator of individuals that task=fit learned.
defaults:
  - family/counterfactual@_here_
  - _self_
_target_: rlbench.counterfactual.simulation.simulated
_tasks_: [sample, solve, evaluate]
_only_: {worlds: [sample], baselines: [solve]}
run: ???  # the folder of that run
n: null  # individuals that are sampled, or learned from; null is as many as in the data
T: null  # steps of each; null is as in the data
noise: residuals  # resample the fitted residuals, or gaussian with their covariance, or standard normal
enforce_min_max: false  # clip states and rewards to their range in the data
