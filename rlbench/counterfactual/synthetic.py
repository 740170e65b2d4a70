"""An environment with known rules; the defaults are those of Wang et al. (2025), arXiv 2501.06366."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import FloatArray, IntArray, PositiveInt
from rlbench.core.validation import checked
from rlbench.counterfactual.batch import as_actions, as_floats

Transition = tuple[FloatArray, FloatArray, Literal[False], Literal[False]]
Step = Callable[[IntArray, FloatArray, FloatArray], tuple[FloatArray, FloatArray]]  # action and noise -> state, reward


def _attribute(zs: Any) -> FloatArray:
    z = np.asarray(zs, dtype=np.float64)
    if z.shape[1:] != (1,):
        raise ConfigError(f"the default rules take one sensitive attribute, shape (N, 1), got {z.shape}")
    return z[:1] if z.strides[0] == 0 else z  # one level broadcast to a whole world needs computing with once


def _state_line(attribute: FloatArray, action: FloatArray, z_coef: float) -> tuple[FloatArray, FloatArray]:
    """The slope and intercept of the next state's mean in X."""
    z, a = z_coef * (attribute - 0.5), action - 0.5
    return 0.3 * (a + z) + 0.5, (0.4 * a + 1) * (z + 1) - 1.3


def _reward_line(attribute: FloatArray, a: FloatArray, z_coef: float) -> tuple[FloatArray, FloatArray]:
    z = z_coef * attribute
    return 0.2 * z + (0.7 * a + 0.3), (0.5 - z) * (a - 0.5) - 0.05


def _mean_component(states: FloatArray) -> FloatArray:
    return states[:, 0] if states.shape[1] == 1 else states.mean(axis=1)


def f_x0_default(zs: Any, ux0: Any, z_coef: float = 1) -> FloatArray:
    """X_0 = -0.3 + δZ + U."""
    return z_coef * _attribute(zs) - 0.3 + np.asarray(ux0)


def f_xt_default(zs: Any, xtm1: Any, atm1: Any, uxt: Any, z_coef: float = 1) -> FloatArray:
    """X' = -0.3 + z + 0.5X + 0.4a + 0.3Xa + 0.3Xz + 0.4za + U, where z = δ(Z - 0.5) and a = A - 0.5."""
    slope, intercept = _state_line(_attribute(zs), np.asarray(atm1, dtype=np.float64).reshape(-1, 1), z_coef)
    return slope * np.asarray(xtm1) + intercept + np.asarray(uxt)


def f_rt_default(zs: Any, xt: Any, at: Any, urtm1: Any, z_coef: float = 1) -> FloatArray:
    """R = -0.3 + 0.3X + 0.5δZ + 0.5A + 0.2δXZ + 0.7XA - δZA, without noise. X is the mean of the components."""
    slope, intercept = _reward_line(_attribute(zs)[:, 0], np.asarray(at, dtype=np.float64).reshape(-1), z_coef)
    return slope * _mean_component(np.asarray(xt)) + intercept


class SyntheticEnvironment:
    """Steps N individuals at once by given rules. The caller supplies the noise.

    The rules are called with keywords: `f_x0(zs, ux0, z_coef)`, `f_xt(zs, xtm1, atm1, uxt, z_coef)` and
    `f_rt(zs, xt, at, urtm1, z_coef)`. `reward_noise` times the reward's noise is added to what `f_rt` gives.
    """

    @checked
    def __init__(
        self,
        state_dim: PositiveInt,
        z_coef: float = 1,
        f_x0: Callable[..., Any] = f_x0_default,
        f_xt: Callable[..., Any] = f_xt_default,
        f_rt: Callable[..., Any] = f_rt_default,
        *,
        reward_noise: float = 0,
    ) -> None:
        self.state_dim, self.z_coef, self.reward_noise = state_dim, z_coef, reward_noise
        self.f_x0, self.f_xt, self.f_rt = f_x0, f_xt, f_rt
        self.num_actions = 2 if f_xt is f_xt_default and f_rt is f_rt_default else None
        self.zs: FloatArray = np.empty((0, 1))
        self.xt: FloatArray | None = None

    def reset(self, z: Any, ux0: Any) -> tuple[FloatArray, None]:
        """Start individuals with attributes (N, zdim) from noise (N, state_dim)."""
        self.zs = as_floats(z, "z", ("N", "zdim"))
        self.xt = self.first_state(self.zs, as_floats(ux0, "ux0", (len(self.zs), self.state_dim)))
        return self.xt.copy(), None

    def step(self, action: Any, uxt: Any, urtm1: Any) -> Transition:
        """Return the next states and the rewards; the process never ends."""
        if self.xt is None:
            raise ConfigError("call reset() before step()")
        n = len(self.xt)
        a, uxt = as_actions(action, "action", (n,), self.num_actions), as_floats(uxt, "uxt", self.xt.shape)
        rewards = self.reward(self.zs, self.xt, a, as_floats(urtm1, "urtm1", (n,)))
        self.xt = self.next_state(self.zs, self.xt, a, uxt)
        return self.xt.copy(), rewards, False, False

    @property
    def has_default_steps(self) -> bool:
        return type(self) is SyntheticEnvironment and self.f_xt is f_xt_default and self.f_rt is f_rt_default

    def default_stepper(self) -> Step:
        """A faster `step` for the default rules, until the next `reset`: it looks up their lines, and checks less."""
        z, both = _attribute(self.zs)[:, 0], np.array([[0.0], [1.0]])
        lines = np.array([*_state_line(z, both, self.z_coef), *_reward_line(z, both, self.z_coef)]).reshape(4, -1)
        individuals = np.arange(len(z))

        def step(action: IntArray, uxt: FloatArray, urtm1: FloatArray) -> tuple[FloatArray, FloatArray]:
            assert self.xt is not None
            line = lines.take(action if len(z) == 1 else action * len(z) + individuals, axis=1)
            rewards = line[2] * _mean_component(self.xt) + line[3]
            self.xt = as_floats(line[0, :, None] * self.xt + line[1, :, None] + uxt, "the result of f_xt", uxt.shape)
            return self.xt, rewards + self.reward_noise * urtm1 if self.reward_noise else rewards

        return step

    def first_state(self, zs: FloatArray, noise: FloatArray) -> FloatArray:
        return as_floats(self.f_x0(zs=zs, ux0=noise, z_coef=self.z_coef), "the result of f_x0", noise.shape)

    def next_state(self, zs: FloatArray, x: FloatArray, a: IntArray, noise: FloatArray) -> FloatArray:
        moved = self.f_xt(zs=zs, xtm1=x, atm1=a, uxt=noise, z_coef=self.z_coef)
        return as_floats(moved, "the result of f_xt", x.shape)

    def reward(self, zs: FloatArray, x: FloatArray, a: IntArray, noise: FloatArray) -> FloatArray:
        paid = self.f_rt(zs=zs, xt=x, at=a, urtm1=noise[:, None], z_coef=self.z_coef)
        reward = as_floats(paid, "the result of f_rt", noise.shape)
        return reward + self.reward_noise * noise if self.reward_noise else reward


@dataclass(frozen=True)
class TrueDynamics:
    """An environment's rules at zero noise, in the form of a fitted model: what the oracle knows."""

    env: SyntheticEnvironment
    levels: FloatArray

    @property
    def initial(self) -> FloatArray:
        return self.env.first_state(self.levels, np.zeros((len(self.levels), self.env.state_dim)))

    def next_state(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray:
        return self.env.next_state(self.levels[level], x, a, np.zeros_like(x))

    def reward(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray:
        return self.env.reward(self.levels[level], x, a, np.zeros(len(x)))
