# @package solver
# Your own update, from the present iterate to the next policy.
defaults:
  - /solver/family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.CustomUpdate
_differs_: [kwargs]
target: ???  # module.name of a function update(iterate), or of a class with such a __call__
kwargs: {}  # further arguments of the function, or those of the class
