# Run the solver first, and act by its policy.
_target_: rlbench.runs.policies.solved
