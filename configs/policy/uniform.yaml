# Every valid action equally often.
_target_: rlbench.core.protocol.Uniform
