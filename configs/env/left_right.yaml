# One choice between two crowded sides, of which the right costs double.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.left_right
mu0: [1.0, 0.0, 0.0]  # first distribution over start, left and right
