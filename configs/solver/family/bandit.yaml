# What all bandit learners share.
_family_: bandit
_adapter_: rlbench.bandit.solver.BanditSolver
_only_: {replicates: [solve, tune]}
replicates: null  # independent runs of a fresh learner; null is 1000, or fewer if they are slow
