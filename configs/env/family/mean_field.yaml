# What all mean-field games share.
_family_: mean_field
_tasks_: [sample, solve, evaluate, tune]
_solver_: auto
_adapter_: rlbench.mean_field.problem.MeanFieldProblem
_only_: {n_players: [sample, evaluate], population: [sample, evaluate]}
n_players: null  # play the game with this many players; null is one agent in an infinite crowd
population: null  # what that crowd follows: uniform, equilibrium or a run's folder; null is the agent's own policy
