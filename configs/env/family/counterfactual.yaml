# What all counterfactual environments share.
_family_: counterfactual
_tasks_: [sample, fit, solve, evaluate]
_solver_: fair
gamma: 0.9  # discount
worlds: false  # also write every individual under every level, to worlds.csv
baselines: [unaware, full, random]  # policies measured beside the one learned; also fair and oracle
