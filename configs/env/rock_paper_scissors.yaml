# Rock, paper and scissors against the crowd, with uneven stakes.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.rock_paper_scissors
T: 1  # last time step
mu0: [1.0, 0.0, 0.0, 0.0]  # first distribution over start, rock, paper and scissors
