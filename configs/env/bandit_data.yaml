# A bandit that resamples your log of arms and rewards.
defaults:
  - family/bandit@_here_
  - _self_
_target_: rlbench.bandit.fitting.from_table
_only_: {T: [sample, solve, evaluate, tune], batches: [sample, solve, evaluate, tune]}
path: ???  # CSV, .xlsx or Parquet, with a row per pull
arm: arm  # column of the arm
reward: reward  # column of the reward
sheet: null  # of a workbook that has several
