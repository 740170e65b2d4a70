# Run a sweep's jobs in a pool of processes on this machine.
_target_: rlbench.sweeps.local.LocalLauncher
workers: null  # jobs at a time; null is one for each core
cores: null  # shared out among the workers; null is all that this process may use
