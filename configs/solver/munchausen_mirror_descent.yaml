# Mirror descent with an entropy bonus.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.MunchausenMirrorDescent
tau: 1.0  # temperature; the step size is 1 / tau
a: 1.0  # 1 is plain mirror descent, and less adds entropy
