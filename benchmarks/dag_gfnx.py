"""gfnx's side of benchmarks.dag, run in its own environment: `train D H STEPS`, `learn SEED...` or `exact D H`."""

import itertools
import json
import os
import sys
import time

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
os.environ["JAX_PLATFORMS"] = "cpu"
if hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool by the cores that it may use
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import equinox as eqx
import gfnx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from gfnx.metrics import ExactDistributionMetricsModule
from gfnx.reward.hypergrid import GeneralHypergridRewardModule

from benchmarks.dag_shared import BATCH, CHUNK, REWARDS, grid_l1, steps_to_l1


def grid(dim, side):
    env = gfnx.HypergridEnvironment(GeneralHypergridRewardModule(*REWARDS), dim=dim, side=side)
    return env, env.init(jax.random.PRNGKey(0))


class Learner:
    """Trajectory balance, with `steps` steps compiled as one loop."""

    def __init__(self, dim, side, steps):
        self.dim, self.side, self.steps = dim, side, steps
        self.env, self.env_params = grid(dim, side)
        rates = {"weights": optax.adam(1e-3), "log_z": optax.adam(0.1)}
        self.optimizer = optax.multi_transform(
            rates, lambda params: {name: jax.tree.map(lambda _, n=name: n, part) for name, part in params.items()}
        )
        self.restart(0)
        loop = jax.jit(lambda carry, key: jax.lax.scan(self.step, carry, jax.random.split(key, steps))[0])
        self.loop = loop.lower(self.carry, self.key).compile()

    def restart(self, seed):
        network_key, self.key = jax.random.split(jax.random.PRNGKey(seed))
        network = eqx.nn.MLP(self.dim * self.side, 2 * self.dim + 1, 256, 2, key=network_key)
        weights, self.layers = eqx.partition(network, eqx.is_array)
        params = {"weights": weights, "log_z": jnp.zeros(())}
        self.carry = params, self.optimizer.init(params)

    def logits(self, weights, observations):
        """One trunk: dim + 1 forward logits, then dim backward logits."""
        return jax.vmap(eqx.combine(weights, self.layers))(observations)

    def policy(self, key, observations, weights):
        return self.logits(weights, observations)[:, : self.dim + 1], {}

    def loss(self, params, trajectories, log_reward):
        observations = trajectories.obs.reshape(-1, self.dim * self.side)
        out = self.logits(params["weights"], observations).reshape(BATCH, -1, 2 * self.dim + 1)
        heads = {"forward_logits": out[..., : self.dim + 1], "backward_logits": out[..., self.dim + 1 :]}
        forward, backward = gfnx.utils.forward_trajectory_log_probs(
            self.env, trajectories.replace(info=heads), self.env_params
        )
        return jnp.mean((params["log_z"] + forward - backward - log_reward) ** 2)

    def step(self, carry, key):
        params, moments = carry
        trajectories, extra = gfnx.utils.forward_rollout(
            key, BATCH, self.policy, params["weights"], self.env, self.env_params
        )
        gradient = jax.grad(self.loss)(params, trajectories, extra["log_gfn_reward"])
        updates, moments = self.optimizer.update(gradient, moments, params)
        return (optax.apply_updates(params, updates), moments), None

    def advance(self):
        self.key, key = jax.random.split(self.key)
        self.carry = jax.block_until_ready(self.loop(self.carry, key))

    def l1(self):
        cells = np.array(list(itertools.product(range(self.side), repeat=self.dim)))
        observations = np.eye(self.side, dtype=np.float32)[cells].reshape(len(cells), -1)
        return grid_l1(np.asarray(self.policy(None, observations, self.carry[0]["weights"])[0]), self.dim, self.side)


def train(dim, side, steps):
    learner = Learner(dim, side, steps)
    jax.random.split(learner.key)  # compiles the split
    start = time.process_time()
    learner.advance()
    return steps / (time.process_time() - start)


def learn(*seeds):
    learner, counts = Learner(2, 8, CHUNK), []
    for seed in seeds:
        learner.restart(seed)
        counts.append(steps_to_l1(learner.advance, learner.l1))
    return counts


def exact(dim, side):
    """The terminating distribution of the uniform policy, compiled beforehand."""
    jax.tree_map = jax.tree.map  # gfnx 0.0.1 calls it by a name that JAX 0.6 has dropped
    env, env_params = grid(dim, side)
    all_states = env.get_all_states(env_params)
    env.get_all_states = lambda _: all_states  # listing them in Python would count as compilation anyway

    def uniform(key, observations, params):
        return jnp.zeros((len(observations), dim + 1)), {}

    module, key = ExactDistributionMetricsModule(["tv"], env, uniform, batch_size=4096), jax.random.PRNGKey(0)
    inputs = module.init(key, module.InitArgs(env_params=env_params)), key
    arguments = module.ProcessArgs(policy_params=None, env_params=env_params)
    process = jax.jit(module.process).lower(*inputs, arguments).compile()
    start = time.process_time()
    state = jax.block_until_ready(process(*inputs, arguments))
    return {"seconds": time.process_time() - start, "l1": 2 * float(module.get(state)["tv"])}


if __name__ == "__main__":
    print(json.dumps({"train": train, "learn": learn, "exact": exact}[sys.argv[1]](*map(int, sys.argv[2:]))))
