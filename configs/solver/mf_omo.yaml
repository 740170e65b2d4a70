# Minimise the violation of the equilibrium conditions by gradient steps (MF-OMO).
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.MFOMO
_differs_: [L, z, y, u, v, w]
loss: l1_l2  # l1, l2, or l1_l2, which squares both residuals but not the complementarity
c1: 1.0  # weight of the flow residual
c2: 1.0  # weight of the Bellman residual
c3: 1.0  # weight of the complementarity
rb_freq: null  # iterations between rebalancings of c1 and c2; null never rebalances
m1: 10.0  # raise a weight when its term is this many times each of the others
m2: 2.0  # the factor by which a weight moves
m3: 0.1  # lower a weight when its term is less than this share of each of the others
optimizer: {name: Adam, config: {lr: 0.1}}  # a class of torch.optim and its arguments
parameterize: false  # make the unknowns smooth functions of free variables, in place of projecting them
hat_init: true  # start the dual variables from the best response, and not from 0
