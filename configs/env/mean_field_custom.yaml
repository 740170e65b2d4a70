# Your own mean-field game.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.problem.custom_game
target: ???  # module.name of an Environment, or of a function that makes one
kwargs: {}  # that function's arguments
_differs_: [kwargs]
