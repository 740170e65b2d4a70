# Any Gymnasium environment, by its id.
defaults:
  - family/gym@_here_
  - _self_
_target_: rlbench.gym.problem.GymProblem
_differs_: [kwargs]
id: ???  # such as CartPole-v1; MODULE:ID first imports the module that registers it
kwargs: {}  # passed to gymnasium.make: env.kwargs.NAME=VALUE
wrappers: []  # innermost first; each NAME or {target: NAME, kwargs: {...}}, by import path or from gymnasium.wrappers
max_episode_steps: null  # truncate episodes after so many steps; null keeps the registered limit
reward_bounds: null  # [least, most] reward of one step; null derives them where the environment's rules are known
num_envs: null  # copies stepped side by side; null is 32, or 8 without a time limit, or 1024 if native
native: false  # step the id's own vectorised form: far faster, but results then depend on num_envs
step_limit: 100000  # without a time limit, fail once an episode has run so many steps
