"""Every environment runs with every task and solver that applies, and its results obey the family's laws."""

import csv
from pathlib import Path

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

import rlbench
from rlbench.core.errors import NotApplicable
from rlbench.runs.catalog import packaged
from rlbench.runs.config import names_for

OWN_CODE = """
import numpy as np
from rlbench import bandit, mean_field

def game():
    return mean_field.Environment.rock_paper_scissors()

def arms():
    return bandit.BernoulliBandit([0.3, 0.6])

def update(iterate):
    actions = tuple(range(-len(iterate.env.A), 0))
    weights = iterate.policy * np.exp(iterate.q - iterate.q.max(actions, keepdims=True))
    return weights / weights.sum(actions, keepdims=True)

def loss(batch):
    return (batch.log_z + batch.total(batch.log_pf - batch.log_pb) - batch.log_reward).square().mean()

class FirstArm:
    def select_arm(self):
        return 0

    def update(self, arm, reward):
        pass
"""
OWN_SOLVERS = {"mean_field": "own.update", "dag": "own.loss", "bandit": "own.FirstArm"}
# What an environment requires, and what keeps it small.
SETTINGS = {
    "mean_field_custom": "env.target=own.game",
    "building_evacuation": "env.n_floor=2 env.floor_l=3 env.floor_w=2",
    "crowd_motion": "env.torus_l=4 env.torus_w=4",
    "susceptible_infected": "env.T=5",
    "bandit_custom": "env.target=own.arms",
    "bandit_data": "env.path=bandit/sample/trajectories.csv",
    "bandit_simulated": "env.run=bandit/fit",
    "counterfactual": "env.n=60 env.T=3",
    "counterfactual_data": "env.path=counterfactual/sample/trajectories.csv",
    "counterfactual_simulated": "env.run=counterfactual/fit env.n=60 env.T=3",
    "dag_data": "env.path=edges.csv",
    "hypergrid": "env.H=4",
    "gym": "env.id=FrozenLake-v1",
}
# The solvers that an environment refuses: they need bounded rewards, or rules that only a synthetic environment has.
NEED_BOUNDS = {"exp3", "npts", "imed_kinf"}
REFUSED = {
    **dict.fromkeys(("bandit_gaussian", "bandit_poisson", "bandit_exponential"), NEED_BOUNDS),
    **{name: {"oracle"} for name in ("counterfactual_data", "counterfactual_simulated")},
}
BUDGETS = {"max_iter": 5, "replicates": 8, "steps": 3}
HORIZON = 30


def run(line):
    return rlbench.run([*line.split(), "plot=false"])


def env_line(env):
    horizon = f"env.T={HORIZON}" if env.startswith("bandit") else ""
    return f"env={env} {horizon} {SETTINGS.get(env, '')}"


def solver_line(solver, family, task):
    keys = packaged().option("solver", f"{solver}/{family}" if solver in ("python", "oracle") else solver)
    used = [key for key in BUDGETS if key in keys and task in keys.get("_only_", {}).get(key, [task])]
    own = f"solver.target={OWN_SOLVERS[family]}" if solver == "python" else ""
    return f"solver={solver} {own} " + " ".join(f"solver.{key}={BUDGETS[key]}" for key in used)


def evaluate_line(env):
    """Wide enough that no sound interval of the whole test misses by chance."""
    return "task=evaluate" + ("" if env == "counterfactual_data" else " task.kappa=1e-6 task.episode_limit=200")


def check_mean_field(solved, evaluated):
    assert solved["exploitability"].value >= -1e-12
    assert evaluated["value"].low <= solved["value"].value <= evaluated["value"].high


def check_bandit(solved, evaluated):
    assert 0 <= solved["regret_q10"].value <= solved["regret_q90"].value
    assert (solved["regret"].value == 0) == (solved["optimal_share"].value == 1)
    assert solved["regret_q10"].low <= evaluated["regret"].high and evaluated["regret"].low <= solved["regret_q90"].high


def check_dag(solved, evaluated):
    assert solved["l1"].value ** 2 / 2 <= solved["kl"].value + 1e-12  # Pinsker
    assert evaluated["terminal_reward"].low <= solved["mean_reward"].value <= evaluated["terminal_reward"].high


def check_counterfactual(solved, evaluated):
    assert 0 <= evaluated["unfairness"].low <= evaluated["unfairness"].value <= evaluated["unfairness"].high <= 1
    assert sum(metric.value for name, metric in solved.items() if name in ("share_0", "share_1")) == pytest.approx(1)


LAWS = {
    "mean_field": check_mean_field,
    "bandit": check_bandit,
    "dag": check_dag,
    "counterfactual": check_counterfactual,
}


@pytest.fixture
def inputs(workdir, env):
    Path("own.py").write_text(OWN_CODE)
    Path("edges.csv").write_text("source,dest,reward\na,b,1\na,c,\nc,b,\nc,d,3\n")
    family, _, kind = env.rpartition("_")
    if kind in ("data", "simulated") and family != "dag":
        task = "sample" if kind == "data" else "fit"
        run(f"{env_line(family)} task={task} out={family}/{task}")


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("env", packaged().names("env"))
def test_every_task_runs(env):
    option = packaged().option("env", env)
    sampled = run(f"{env_line(env)} task=sample")
    with (sampled.folder / "trajectories.csv").open() as file:
        rewards = [float(row["reward"]) for row in csv.DictReader(file) if row["reward"]]
    assert sum(rewards) / sampled.metrics["episodes"].value == pytest.approx(sampled.metrics["sample_reward"].value)

    evaluated = run(f"{env_line(env)} policy=uniform {evaluate_line(env)}").metrics
    intervals = [metric for metric in evaluated.values() if metric.low is not None]
    assert intervals
    assert all(metric.low <= metric.value <= metric.high and metric.guarantee for metric in intervals)

    if "fit" in option["_tasks_"]:
        assert (run(f"env={env} {SETTINGS.get(env, '')} task=fit").folder / "simulator.npz").exists()
    if option["_family_"] == "mean_field":
        tuned = run(f"{env_line(env)} task=tune task.trials=3 {solver_line('fictitious_play', 'mean_field', 'tune')}")
        assert tuned.metrics["score"].value <= tuned.metrics["score/initial"].value


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("env", [env for env in packaged().names("env") if env != "gym"])
def test_every_solver_gives_a_policy_that_evaluates_as_it_claimed(env):
    family, refused = packaged().option("env", env)["_family_"], set()
    for solver in names_for(packaged(), "solver", family):
        try:
            solved = run(f"{env_line(env)} task=solve {solver_line(solver, family, 'solve')}")
        except NotApplicable:
            refused.add(solver)
            continue
        policy = f"policy=saved policy.run={solved.folder}"
        if (family, solver) == ("bandit", "python"):  # a saved run never brings code with it
            policy = f"{env_line(env)} policy=python policy.target=own.FirstArm"
        evaluated = run(f"{policy} {evaluate_line(env)}")
        LAWS[family](solved.metrics, evaluated.metrics)
    assert refused == REFUSED.get(env, set())


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("env", [env for env in packaged().names("env") if env not in ("gym", "counterfactual_data")])
def test_every_gymnasium_form_passes_the_checker(env):
    settings = [setting.removeprefix("env.").split("=") for setting in SETTINGS.get(env, "").split()]

    made = gymnasium.make(f"rlbench/{env}-v0", **dict(settings))

    check_env(made.unwrapped, skip_render_check=True)
    assert made.reset(seed=0)[0] in made.observation_space
