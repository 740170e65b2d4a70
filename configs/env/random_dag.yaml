# A seeded random GFlowNet graph.
defaults:
  - family/dag@_here_
  - _self_
_target_: rlbench.dag.builders.random_dag
n_states: 30  # states, the source included
n_parents: 2  # draws of a parent for each state
window: 10  # parents come from this many preceding states; smaller is deeper
terminating: 0.4  # chance that a state with children also terminates
spread: 1.0  # standard deviation of the log rewards
seed: 0  # of the graph, which the run's seed does not change
