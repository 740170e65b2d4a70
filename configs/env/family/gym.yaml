_family_: gym
_tasks_: [sample, evaluate]
_solver_: null
