"""statrl's side of benchmarks/bandit.py: prints the pulls per CPU second of its own loop, with each learner."""

import json
import sys

from statrl.settings.bandits.stochastic.anytime.agents.IMED import IMED
from statrl.settings.bandits.stochastic.anytime.agents.TS import TS
from statrl.settings.bandits.stochastic.anytime.agents.UCB import UCB
from statrl.settings.bandits.stochastic.anytime.envs.parametric import BernoulliBandit
from statrl.settings.bandits.stochastic.anytime.interaction import BanditInteraction
from statrl.settings.utils import klBern

from benchmarks.harness import best_seconds


def rates(means, horizon):
    env, n_arms, loop = BernoulliBandit(means), len(means), BanditInteraction()
    learners = {"ucb1": UCB(n_arms), "imed": IMED(n_arms, klBern), "thompson": TS(n_arms)}
    return {
        name: horizon / best_seconds(lambda learner=learner: loop.run(env, learner, horizon), repeats=2)
        for name, learner in learners.items()
    }


if __name__ == "__main__":
    print(json.dumps(rates(json.loads(sys.argv[1]), int(sys.argv[2]))))
