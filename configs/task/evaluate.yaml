# Estimate a policy's properties, each with a confidence interval.
_target_: rlbench.tasks.evaluate.Evaluate
_uses_: [policy, baseline, require]
_policy_: solved
properties: null  # ids, such as [total_reward,termination], or names with settings; null takes the environment's own
epsilon: auto  # stop at this half-width; auto scales it to each property; null runs to the limit
kappa: 0.05  # the probability that an interval may miss
joint_kappa: null  # in place of kappa: the probability that any of the intervals may miss
relative_error: false  # whether epsilon is a share of the mean
episode_limit: null  # null takes the environment's usual limit, unless there is a time limit
time_limit: null  # in minutes
