# A GFlowNet grid of H^D cells with a mode near each corner.
defaults:
  - family/dag@_here_
  - _self_
_target_: rlbench.dag.grid.hypergrid
D: 2  # dimensions
H: 8  # cells along each
R0: 0.1  # reward everywhere; smaller makes the modes harder to find
R1: 0.5  # added in the outer corners
R2: 2.0  # added in the modes
