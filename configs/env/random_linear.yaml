# Rewards and transition logits that are random affine functions of the crowd.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.random_linear
T: 3  # last time step
n: 5  # states, and actions
m: 10.0  # coefficients lie between -m and m
seed: 0  # of the coefficients
mu0: uniform  # first state distribution: uniform, or a flat list
