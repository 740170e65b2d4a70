# An epidemic in which the healthy go out or pay to keep their distance.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.susceptible_infected
T: 50  # last time step
mu0: [0.4, 0.6]  # first distribution over healthy and infected
