# The policy that an earlier run saved; that run's env settings are inherited.
_target_: rlbench.runs.policies.saved
run: ???  # the run's folder
