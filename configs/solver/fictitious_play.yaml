# Mix the best response's flow into the crowd's.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.FictitiousPlay
alpha: 0.0  # weight of the best response; 0 is 1 / (iteration + 1)
