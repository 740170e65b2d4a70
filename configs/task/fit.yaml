# Learn a simulator from a table, or from data that is sampled first.
_target_: rlbench.tasks.fit.Fit
