# A coin that pays for heads.
_family_: coin
_tasks_: [sample, solve, evaluate]
_solver_: guess
_only_: {breaks_at: [sample, evaluate]}
_target_: coin.Coin
p: 0.5  # chance of heads
flips: 3
label: coin
path: null
edges: {0: [1], 1: [2]}
breaks_at: null
