# The beach bar on a grid, with a bar that wanders.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.crowd_motion
T: 3  # last time step
torus_l: 20  # length of the grid; moves stop at its edges
torus_w: 20  # width of the grid
loc_change_freq: 2  # time steps between the bar's moves
c: 10.0  # attraction of the bar
log_eps: 1.0e-10  # keeps the log of an empty state finite
p_still: 0.5  # chance that no drift is added to a move
seed: 0  # of the bar's path
mu0: uniform  # first state distribution: uniform, or a flat list
