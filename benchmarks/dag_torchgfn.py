"""torchgfn's side of benchmarks.dag, run in its own environment: `train D H STEPS` or `learn SEED...`."""

import itertools
import json
import sys
import time

import torch
from gfn.estimators import DiscretePolicyEstimator
from gfn.gflownet import TBGFlowNet
from gfn.gym import HyperGrid
from gfn.preprocessors import KHotPreprocessor
from gfn.utils.modules import MLP

from benchmarks.dag_shared import BATCH, CHUNK, REWARDS, grid_l1, steps_to_l1


class Learner:
    """Trajectory balance with a shared trunk. Recalculating the log-probabilities is its faster setting."""

    def __init__(self, dim, side, seed):
        torch.manual_seed(seed)
        self.dim, self.side = dim, side
        rewards = dict(zip(("R0", "R1", "R2"), REWARDS, strict=True))
        self.env = HyperGrid(ndim=dim, height=side, reward_fn_kwargs=rewards, validate_modes=False)
        one_hot = KHotPreprocessor(height=side, ndim=dim)
        self.network = MLP(one_hot.output_dim, dim + 1)
        backward = MLP(one_hot.output_dim, dim, trunk=self.network.trunk)
        self.gflownet = TBGFlowNet(
            pf=DiscretePolicyEstimator(self.network, dim + 1, preprocessor=one_hot),
            pb=DiscretePolicyEstimator(backward, dim + 1, preprocessor=one_hot, is_backward=True),
        )
        groups = [{"params": self.gflownet.pf_pb_parameters()}, {"params": self.gflownet.logz_parameters(), "lr": 0.1}]
        self.optimizer = torch.optim.Adam(groups, lr=1e-3, fused=True)

    def advance(self, steps=CHUNK):
        for _ in range(steps):
            trajectories = self.gflownet.sample_trajectories(self.env, n=BATCH)
            self.optimizer.zero_grad()
            self.gflownet.loss(self.env, trajectories, recalculate_all_logprobs=True).backward()
            self.optimizer.step()

    @torch.no_grad()
    def l1(self):
        cells = torch.tensor(list(itertools.product(range(self.side), repeat=self.dim)))
        return grid_l1(self.network(torch.eye(self.side)[cells].flatten(1)).numpy(), self.dim, self.side)


def train(dim, side, steps):
    learner = Learner(dim, side, seed=0)
    learner.advance(1)
    start = time.process_time()
    learner.advance(steps)
    return steps / (time.process_time() - start)


def learn(*seeds):
    return [steps_to_l1(learner.advance, learner.l1) for learner in (Learner(2, 8, seed) for seed in seeds)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps({"train": train, "learn": learn}[sys.argv[1]](*map(int, sys.argv[2:]))))
