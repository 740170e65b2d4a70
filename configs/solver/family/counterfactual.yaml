# What all counterfactual solvers share: fitted Q iteration.
_family_: counterfactual
_adapter_: rlbench.counterfactual.problem.with_fqi
q_model: auto  # of Q: lm, ridge, nn, or auto to choose by held-out error
max_iter: 1000  # most iterations
tolerance: 1.0e-4  # stop once Q changes by less than this share of its size
hidden: [32, 32]  # a network's layers
epochs: 100  # of training a network
learning_rate: 0.01  # Adam's
