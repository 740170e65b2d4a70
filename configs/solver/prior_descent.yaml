# Play a soft best response that stays near a prior.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.PriorDescent
eta: 1.0  # temperature
n_inner: null  # iterations between updates of the prior; null never updates it (GMF-V)
