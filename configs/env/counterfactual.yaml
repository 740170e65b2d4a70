# Individuals whose states depend on a sensitive attribute, by the rules of Wang et al. (2025) or your own.
defaults:
  - family/counterfactual@_here_
  - _self_
_target_: rlbench.counterfactual.simulation.synthetic
_only_: {worlds: [sample], model: [fit], baselines: [solve], logging: [fit, solve, evaluate]}
z_coef: 1.0  # delta, the strength of the attribute's effect
n: 500  # individuals that are sampled, or learned from
T: 10  # steps of each
reward_noise: 0.0  # standard deviation of the noise added to the reward
logging: behaviour  # acts in the training data: uniform, an import path, or behaviour (uniform unless z and a are 0/1)
levels: [0, 1]  # of the attribute; for several attributes, [[0,0],[0,1],...]
z_probs: null  # the levels' shares; null is equal shares
state_dim: 1  # components of the state
num_actions: 2  # more need your own rules
f_x0: null  # import path of your rule f(zs, ux0, z_coef) for the first state
f_xt: null  # likewise f(zs, xtm1, atm1, uxt, z_coef), for the next state
f_rt: null  # likewise f(zs, xt, at, urtm1, z_coef), for the reward
f_ux: null  # likewise f(N, state_dim, rng), for the states' noise; null is standard normal
f_ur: null  # likewise f(N, rng), for the rewards' noise
model: auto  # the simulator that is fitted: lm, ridge, nn, or auto to choose by held-out error
