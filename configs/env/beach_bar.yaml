# A crowd that wants to be near the bar and away from each other.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.beach_bar
T: 2  # last time step
n: 4  # places on the beach
bar_loc: 2  # the bar's place, from 0 to n - 1
log_eps: 1.0e-20  # keeps the log of an empty state finite
p_still: 0.5  # chance that no drift is added to a move
mu0: uniform  # first state distribution: uniform, or a flat list
