# Players on a line who pay to steer and to stray from the crowd's mean.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.linear_quadratic
T: 3  # last time step
el: 5  # places run from -el to el
m: 2  # actions run from -m to m
sigma: 3.0  # scale of the noise
delta: 0.1  # length of a time step
k: 1.0  # drift toward the mean
q: 0.01  # reward for steering toward the mean
kappa: 0.5  # running cost of the gap to the mean
c_term: 1.0  # final cost of that gap
mu0: uniform  # first state distribution: uniform, or a flat list
