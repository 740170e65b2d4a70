# Search the solver's settings with Optuna, and write the best to best.yaml.
_target_: rlbench.tasks.tune.Tune
_uses_: [solver]
trials: 50  # most trials; the first tries the settings as given
time_limit: null  # minutes after which the search ends
frozen: []  # settings of the solver to leave as given, such as [n_inner]
space: null  # your own ranges or choices: {alpha: {low: 0.01, high: 10, log: true}, loss: [l1, l2]}
envs: []  # further games beside env: names, or settings such as {n: 20} and {env: left_right}
starts: null  # initial policies, each uniform or a run's folder; null is the solver's own
stat: null  # what a run is judged by: the family's own (such as expl, l1 or regret), or rt (seconds)
metric: geometric_mean  # how runs make a score, of which less is better: geometric_mean or failure_rate
shift: 0.0  # geometric_mean adds this to each statistic and takes it off the mean
fail_thresh: null  # failure_rate counts runs at or above this; null is the solver's tolerance or budget
target: null  # import path of your own metric, a function from the list of runs to a score
kwargs: null  # its keyword arguments
