"""A whole family in a user's own folder, which the runner's tests steer into every kind of trouble."""

import contextlib
import os
import random
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlbench.core.episodes import Episodes
from rlbench.core.errors import ConfigError
from rlbench.core.protocol import Problem, Solver
from rlbench.core.results import Metric, Result
from rlbench.core.saved import Saved
from rlbench.core.streams import generator
from rlbench.core.types import PositiveInt, Probability

PRIZE = 1.0
JOBS_SEEN = []


@dataclass
class Coin(Problem):
    p: Probability = 0.5
    flips: PositiveInt = 3
    label: str = "coin"
    path: Path | None = None
    edges: dict | None = None
    breaks_at: int | None = None
    batch_size = 4
    reward_bounds = (0, 1)

    @property
    def signature(self):
        return {"family": "coin", "flips": self.flips}

    def policy(self, source):
        return source

    def rollout(self, policy, ids, seed, detail):
        if self.breaks_at in ids:
            raise RuntimeError("the coin rolled away")
        heads = np.array([generator(seed, i).random(self.flips) < self.p for i in ids], float)
        table = {"episode": ids.repeat(self.flips), "label": [self.label] * heads.size, "reward": heads.ravel()}
        return Episodes.from_arrays(ids, heads, heads, heads, detail, terminated=True, tables={"trajectories": table})

    def plot(self, result, figure):
        figure.subplots().set_title(self.label)


@dataclass
class Guess(Solver):
    steps: PositiveInt = 3
    pause: float = 0.0
    trouble: str | None = None

    def metrics(self, problem):
        return ["prize", "noise", "band", "nan", "global_draw", "jobs_seen"]

    def solve(self, problem, seed, report):
        JOBS_SEEN.append(seed)
        with Path("started.log").open("a") as log:
            log.write(f"{seed}\n")
        policy = Saved({"guess": np.full(problem.flips, problem.p)})
        report.keep(lambda: Result({"prize": Metric(-1.0)}, policy))
        for step in range(self.steps):
            report.log(step, {"prize": step, "overflow": np.inf})
            if self.pause:
                time.sleep(self.pause)
        TROUBLE[self.trouble]()
        metrics = {
            "prize": Metric(PRIZE * problem.p + (float(problem.path.read_text()) if problem.path else 0)),
            "noise": Metric(generator(seed).random()),
            "band": Metric(0.5, 0.4, 0.6, 10, "fixed_n"),
            "nan": Metric(np.nan),
            "global_draw": Metric(random.random()),
            "jobs_seen": Metric(len(JOBS_SEEN)),
        }
        return Result(metrics, policy)


def refuse():
    raise ConfigError("found a mistake late")


def leave_a_child_and_die():
    if os.fork() == 0:
        while Path("stay").exists():
            time.sleep(0.01)
        os._exit(0)
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)


def swallow_ctrl_c():
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


TROUBLE = {
    "orphan": leave_a_child_and_die,
    "wander": lambda: os.chdir("env"),
    "swallow": swallow_ctrl_c,
    "hang_up": lambda: signal.raise_signal(signal.SIGHUP),
    "scribble": lambda: Path("run/notes.csv").exists() or Path("run/notes.csv").write_text(str(time.time())),
    None: lambda: None,
    "bug": lambda: 1 / 0,
    "refuse": refuse,
    "exit": lambda: sys.exit(0),
    "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "ctrl_c": lambda: signal.raise_signal(signal.SIGINT),
    "sigterm": lambda: signal.raise_signal(signal.SIGTERM),
}
