# Mirror descent and interior-point Newton steps in turn, with nothing to tune.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.AutoSolver
_differs_: [max_iter, atol, rtol]
max_iter: 25000  # most evaluations of a policy
atol: auto  # stop at this exploitability; auto is 1e-6, or less where the rewards are small
rtol: 0.0  # add this share of the first exploitability to atol
