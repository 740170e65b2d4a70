# Your table of individuals over time, with one row for each visit.
defaults:
  - family/counterfactual@_here_
  - _self_
_target_: rlbench.counterfactual.logged.Logged
_only_:
  worlds: [sample]
  model: [fit, sample]
  T: [solve, evaluate]
  gamma: [solve, evaluate]
  baselines: [solve, evaluate]
  judge: [solve, evaluate]
  resamples: [solve, evaluate]
path: ???  # a CSV, .xlsx or Parquet file; example is a small made-up trial
id: ID  # column that names the individual
time: timestamp  # column that orders the visits; null keeps the order of the file
z: null  # column or [columns] of the sensitive attributes; null is z1, z2, ...
state: null  # column or [columns] of the state; null is state1, state2, ...
action: action  # column of the action
reward: reward  # column of the reward; more is better
layout: null  # same_row: a row's action and reward follow its state; previous: they led to it
terminal: null  # column that is 1 at a true end, such as death; null is terminal, if there is one
gaps: refuse  # at a missed visit: refuse, cut the trajectory there, or ignore
sheet: null  # a workbook's sheet
T: null  # steps that the value sums over; null is the longest trajectory's
model: auto  # the simulator that is fitted: lm, ridge, nn, or auto to choose by held-out error
judge: ridge  # the model that reconstructs other worlds to measure unfairness: ridge, nn, lm or auto
resamples: 100  # of the bootstrap
