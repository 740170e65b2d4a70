# Hunters who are paid only where the whole crowd stays with them.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.conservative_treasure_hunting
T: 5  # last time step
n: 3  # places, and actions
r: [1.0, 1.0, 1.0]  # treasure at each of the n places, or one number for all
c: [1.0, 1.0, 1.0, 1.0, 1.0]  # how much a scattered crowd leads astray at times 1 to T, or one number for all
mu0: uniform  # first state distribution: uniform, or a flat list
