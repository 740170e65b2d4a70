# A counterfactually fair policy: FQI on each state's values under every level.
defaults:
  - family/counterfactual@_here_
  - _self_
_target_: rlbench.counterfactual.problem.fair
model: auto  # of the dynamics: lm, ridge, nn, or auto to choose by held-out error
mode: single  # one model for all levels, or sensitive: one for each
folds: 5  # of cross-fitting
