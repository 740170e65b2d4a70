# Run the solver, and save the policy that it finds.
_target_: rlbench.tasks.solve.Solve
_uses_: [solver]
