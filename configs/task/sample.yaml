# Write a policy's episodes to trajectories.csv.
_target_: rlbench.tasks.sample.Sample
_uses_: [policy]
_policy_: uniform
episodes: null  # how many; null takes the environment's usual number
