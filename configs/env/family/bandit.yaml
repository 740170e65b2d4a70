# What all bandits share.
_family_: bandit
_tasks_: [sample, fit, solve, evaluate, tune]
_solver_: imed
_adapter_: rlbench.bandit.problem.BanditProblem
_only_: {batches: [sample, solve, evaluate, tune]}
T: 1000  # pulls in a run
batches: null  # show rewards only after each batch: a size, a list of sizes, or linear, quadratic, exp, ...
