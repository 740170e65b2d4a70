# Summarise a folder of runs over their seeds, as tables and one page.
_target_: rlbench.tasks.report.Report
_standalone_: true
path: ???  # a sweep's folder, or any folder with runs in it
kappa: 0.05  # the intervals have confidence 1 - kappa
metrics: null  # those to summarise and draw, such as [regret]; null is all
compare: null  # the setting whose values are compared; null is the policy or solver, else one of their settings
against: null  # its value that the others are compared with; null is the first
better: null  # by metric, higher or lower, where the name does not tell: {episode_length: lower}
earlier: false  # include the runs in a sweep's folder that its latest command did not ask for
