# Play the softmax of the sum of past action values.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.OnlineMirrorDescent
alpha: 1.0  # step size
