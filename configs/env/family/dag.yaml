_family_: dag
_tasks_: [sample, solve, evaluate, tune]
_solver_: exact
_adapter_: rlbench.dag.problem.DagProblem
