# @package solver
# Your own learner.
defaults:
  - /solver/family/bandit@_here_
  - _self_
_target_: rlbench.core.imports.UserObject
target: ???  # module.name of a class with select_arm() and update(arm, reward), or of a Learner
kwargs: {}  # further arguments of the class
