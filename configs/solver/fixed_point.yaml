# Play the best response to the present crowd.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.FixedPoint
temperature: 0.0  # above 0, play the softmax of Q* / temperature
