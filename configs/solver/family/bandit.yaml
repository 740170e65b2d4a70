# What all bandit learners share.
_family_: bandit
_adapter_: rlbench.bandit.solver.BanditSolver
_only_: {replicates: [solve, tune]}
replicates: 1000  # independent runs of a fresh learner
