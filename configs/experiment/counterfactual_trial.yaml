# @package _global_
# From the example trial's table to a fair policy, with its value and unfairness beside the baselines.
defaults:
  - override /env: counterfactual_data
  - override /task: evaluate
env:
  path: example
  id: patient
  time: week
  z: sex
  state: [pain, activity]
  action: care
  reward: relief
  layout: same_row
