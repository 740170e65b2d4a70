_family_: dag
_target_: rlbench.dag.settings.Training
model: auto  # table or mlp; auto is mlp on the hypergrid and table elsewhere
steps: null  # of Adam; null is 2,000, or up to 20,000 for a table of more than 200 edges
batch_size: 16  # fresh trajectories a step
lr: null  # Adam's rate; null is 0.001 for an MLP, and from 0.07 down to 0.02 for a table, by its size
decay: 0.5  # the last share of the steps, over which the rates fall to 0
hidden: 256  # the MLP's width
layers: 2  # the MLP's hidden layers
epsilon: 0.05  # chance of a uniformly drawn action while training
temperature: 1.0  # divides the logits while training
replay: 0  # stored trajectories added to each batch
replay_size: 1000  # trajectories stored
replay_keep: newest  # or best, by reward
replay_draw: uniform  # or reward, in proportion to it
tolerance: null  # stop once the exact L1 is below this
eval_every: null  # steps between exact evaluations; null spaces them by the graph's size
