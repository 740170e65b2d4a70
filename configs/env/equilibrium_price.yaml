# Firms that sell and restock, at a price that falls with supply.
defaults:
  - family/mean_field@_here_
  - _self_
_target_: rlbench.mean_field.Environment.equilibrium_price
T: 4  # last time step
s_inv: 3  # largest stock
Q: 2  # most that a firm sells in a step
H: 2  # most that a firm restocks in a step
d: 1.0  # demand
e0: 1.0  # supply from outside
sigma: 1.0  # elasticity: price = (d / supply) ^ (1 / sigma)
c: [1.0, 1.0, 1.0, 1.0, 1.0]  # costs of selling (linear, quadratic), restocking, a shortfall and storage
mu0: uniform  # first state distribution: uniform, or a flat list
