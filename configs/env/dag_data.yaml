# Your own GFlowNet graph, from a table with a row per edge.
defaults:
  - family/dag@_here_
  - _self_
_target_: rlbench.dag.edge_table.read_graph
path: ???  # CSV, .xlsx or Parquet
source: source  # column of the state that the edge leaves
dest: dest  # column of the state that it enters; blank or -1 is a stop
reward: reward  # column of the reward: the source's on a stop's row, otherwise dest's; blank for none
log_reward: false  # whether that column holds logarithms
reward_floor: null  # smaller and missing rewards are raised to this; null refuses them
sheet: null  # of a workbook that has several
