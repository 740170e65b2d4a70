# Play the softmax of the policy's own action values.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.BoltzmannPolicyIteration
lr: 1.0  # inverse temperature; the result is a smoothed equilibrium
