# What all mean-field solvers share.
_family_: mean_field
_adapter_: rlbench.mean_field.problem.MeanFieldSolver
max_iter: 100  # most iterations
atol: 1.0e-3  # stop at an exploitability of atol + rtol x the first one; with both null or 0, run every iteration
rtol: 1.0e-3  # see atol
pi_0: uniform  # first policy: uniform, or the folder of a run to start from
