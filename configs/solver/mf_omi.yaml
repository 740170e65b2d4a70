# Step along the rewards in the space of mean fields, and project back exactly (MF-OMI-FBS).
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.OccupationMeasureInclusion
alpha: 1.0e-3  # step size
eta: 0.0  # adds the cost eta x L, which makes a monotone game strictly monotone
