# A crowd that wants to reach the ground floor without jostling.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.building_evacuation
T: 3  # last time step
n_floor: 5  # floors
floor_l: 10  # length of a floor
floor_w: 10  # width of a floor
log_eps: 1.0e-20  # keeps the log of an empty state finite
eta: 1.0  # aversion to crowding
evac_r: 10.0  # reward for each step on the ground floor
mu0: uniform  # first state distribution: uniform, or a flat list
