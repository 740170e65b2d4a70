"""A stochastic bandit, pull by pull, with statrl's names and with Gymnasium's."""

import functools
import inspect
import math
import operator
import secrets
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from rlbench.bandit.arms import Arm, Law
from rlbench.bandit.draws import branch, replicate_keys
from rlbench.bandit.jit import is_ours
from rlbench.bandit.knowledge import Knowledge
from rlbench.bandit.sampling import Sampler
from rlbench.core.errors import ConfigError
from rlbench.core.types import PositiveInt
from rlbench.core.validation import checked

_FEWEST_AHEAD, _MOST_AHEAD = 64, 2048  # rewards of an arm that are drawn in one call
_RULE = "-" * 30


def check_arm(arm: Any, n_arms: int) -> int:
    """Return an arm as an int, refusing what a list would silently take from its end."""
    try:
        if 0 <= (index := operator.index(arm)) < n_arms:
            return index
    except TypeError:
        pass
    raise ConfigError(f"an arm must be an integer from 0 to {n_arms - 1}, got {arm!r:.80}")


class StochasticBanditEnv(gymnasium.Env[Any, Any]):
    """Arms that pay independent rewards. `reset` and `step` return bare values; `GymBandit` has Gymnasium's.

    Each arm has a stream of its own, so after `reset(seed=s)` its n-th pull pays the same whatever else is pulled.

    Args:
        rewarddistributions: One object per arm, with `mean` and `sample()`. A `sample` that has a parameter `rng`
            is given the arm's seeded generator.
        name: A label for files and titles.
        last: The latest `(arm, reward)`, which renderers show.
    """

    def __init__(self, rewarddistributions: Iterable[Any], name: str, last: tuple[Any, Any] = (None, 0.0)) -> None:
        self.rewarddistributions = list(rewarddistributions)
        if not self.rewarddistributions:
            raise ConfigError("a bandit needs at least one arm, got none")
        self._means = [_mean_of(arm, index) for index, arm in enumerate(self.rewarddistributions)]
        if max(self._means) - min(self._means) > 1e100:
            raise ConfigError(f"means from {min(self._means):g} to {max(self._means):g} overflow regret; rescale them")
        self.name = self.displayname = name
        self.labels = [str(arm) for arm in range(self.number_arms)]  # of the arms, in tables and plots
        self.last = last
        self.renderers: list[Any] = []
        self.action_space = gymnasium.spaces.Discrete(self.number_arms)
        self.observation_space = gymnasium.spaces.Discrete(1)
        self.metadata = {"render_modes": ["human"]}
        self.restart(secrets.randbits(63))

    @property
    def number_arms(self) -> int:
        return len(self._means)

    @property
    def means(self) -> list[float]:
        return list(self._means)

    @property
    def optimal_mean(self) -> float:
        return max(self._means)

    @property
    def optimal_arm(self) -> int:
        """The lowest index among the best arms."""
        return self._means.index(self.optimal_mean)

    @property
    def gaps(self) -> np.ndarray:
        """The regret of one pull of each arm."""
        return self.optimal_mean - np.array(self._means)

    @functools.cached_property
    def knowledge(self) -> Knowledge:
        return Knowledge.of_arms(self.rewarddistributions, self.optimal_arm)

    @functools.cached_property
    def sampler(self) -> Sampler | None:
        """The arms for compiled code, unless one of them draws in Python."""
        compiled = all(getattr(type(arm), "sample", None) is Law.sample for arm in self.rewarddistributions)
        return Sampler([arm.row for arm in self.rewarddistributions]) if compiled else None

    @property
    def plain_arms(self) -> list[Any]:
        """The arms, for code that pulls them itself and so would pass over a subclass's `step`."""
        if not is_ours(type(self).step):
            raise ConfigError(
                f"{type(self).__name__} overrides step(), but rewards and regret come from the arms alone; "
                "put the change in the arms' sample() and mean"
            )
        return self.rewarddistributions

    def expected_reward(self, arm: int) -> float:
        """The true mean of an arm, for counting regret and never for a learner."""
        return self._means[check_arm(arm, self.number_arms)]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reseed every stream and return the observation 0. Without a seed even a copy gets rewards of its own."""
        seed = secrets.randbits(63) if seed is None else operator.index(seed)
        super().reset(seed=seed)
        self.restart(replicate_keys(seed, "rewards", 0)[0])
        self.last = (None, 0.0)
        return 0

    def restart(self, key: Any) -> None:
        """Start the reward streams of the replicate that has this key."""
        self._keys = branch(np.uint64(key), np.arange(self.number_arms))
        self._ahead: dict[int, list[float]] = {}  # each arm's coming rewards, the next one last
        self._drawn: dict[int, int] = {}
        self._arguments: dict[int, dict[str, Any]] = {}  # of each arm's sample()

    def step(self, arm: Any) -> Any:
        """Pull an arm and return its reward."""
        arm = check_arm(arm, len(self._means))
        reward = (self._ahead.get(arm) or self._draw_ahead(arm)).pop()
        self.last = (arm, reward)
        return reward

    def _draw_ahead(self, arm: int) -> list[float]:
        source, drawn = self.rewarddistributions[arm], self._drawn.get(arm, 0)
        count = min(max(drawn, _FEWEST_AHEAD), _MOST_AHEAD)
        if self.sampler is not None:
            rewards = self.sampler.rewards(arm, self._keys[arm], drawn, count)
        elif type(source) is Arm and source.is_scipy:  # whose every call takes as long as a thousand draws
            rewards = source.dist.rvs(count, np.random.default_rng([self._keys[arm], drawn])).astype(float)
        else:
            return [self._sample_in_python(arm)]
        self._drawn[arm], self._ahead[arm] = drawn + count, rewards[::-1].tolist()
        return self._ahead[arm]

    def _sample_in_python(self, arm: int) -> float:
        source = self.rewarddistributions[arm]
        if arm not in self._arguments:
            seedable = "rng" in inspect.signature(source.sample).parameters
            self._arguments[arm] = {"rng": np.random.default_rng(self._keys[arm])} if seedable else {}
        if not math.isfinite(reward := float(source.sample(**self._arguments[arm]))):
            raise ConfigError(f"arm {arm} paid {reward}; its sample() must return a finite number")
        return reward

    def render(self, mode: str = "human") -> None:
        for renderer in self.renderers:
            renderer.render(self, self.last)

    def close(self) -> None:
        for renderer in self.renderers:
            renderer.stop(self)


def _mean_of(arm: Any, index: int) -> float:
    try:
        if callable(arm.sample) and math.isfinite(mean := float(arm.mean)):
            return mean
    except (AttributeError, TypeError, ValueError):
        pass
    raise ConfigError(
        f"arm {index} must have a finite number `mean` and a method `sample()`, got {arm!r:.80}; "
        "wrap a scipy.stats distribution in Arm(...)"
    )


class Textrenderer:
    """Prints each pull, naming the arms A to Z, then A' to Z', and so on."""

    def __init__(self) -> None:
        self.started = False

    def start(self, env: StochasticBanditEnv) -> None:
        labels = [_letter(arm) for arm in range(env.number_arms)]
        print(f"Environment: {env.displayname}\nActions: {labels}\n{_RULE}")
        self.started = True

    def render(self, env: StochasticBanditEnv, last: tuple[Any, Any]) -> None:
        if not self.started:
            self.start(env)
        if last[0] is not None:
            for arm, reward in zip(*map(np.atleast_1d, last), strict=True):  # a batch holds several pulls
                print(f"({_letter(arm)})\tr={reward:.2f}")

    def stop(self, env: StochasticBanditEnv) -> None:
        print(_RULE)
        self.started = False


def _letter(arm: int) -> str:
    return chr(ord("A") + arm % 26) + "'" * (arm // 26)


class GymBandit(gymnasium.Env[Any, Any]):
    """A bandit with Gymnasium's signatures: the observation is always 0, and `horizon` pulls truncate an episode."""

    @checked
    def __init__(self, bandit: StochasticBanditEnv, horizon: PositiveInt | None = None) -> None:
        self.bandit = StochasticBanditEnv(bandit.plain_arms, bandit.name)
        self.horizon, self._pulls = horizon, 0
        self.action_space, self.observation_space = self.bandit.action_space, self.bandit.observation_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.bandit.restart(self.np_random.integers(2**63))
        self._pulls = 0
        return 0, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        reward = self.bandit.step(action)
        self._pulls += 1
        return 0, reward, False, self.horizon is not None and self._pulls >= self.horizon, {}
