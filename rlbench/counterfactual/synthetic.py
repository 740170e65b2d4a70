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


def _attribute(zs: Any) -> FloatArray:
    z = np.asarray(zs, dtype=np.float64)
    if z.shape[1:] != (1,):
        raise ConfigError(f"the default rules take one sensitive attribute, shape (N, 1), got {z.shape}")
    return z[:1] if z.strides[0] == 0 else z  # one level broadcast to a whole world needs computing with once


def f_x0_default(zs: Any, ux0: Any, z_coef: float = 1) -> FloatArray:
    """X_0 = -0.3 + δZ + U."""
    return z_coef * _attribute(zs) - 0.3 + np.asarray(ux0)


def f_xt_default(zs: Any, xtm1: Any, atm1: Any, uxt: Any, z_coef: float = 1) -> FloatArray:
    """X' = -0.3 + z + 0.5X + 0.4a + 0.3Xa + 0.3Xz + 0.4za + U, where z = δ(Z - 0.5) and a = A - 0.5."""
    z, a = z_coef * (_attribute(zs) - 0.5), np.asarray(atm1, dtype=np.float64).reshape(-1, 1) - 0.5
    return (0.3 * (a + z) + 0.5) * np.asarray(xtm1) + (0.4 * a + 1) * (z + 1) - 1.3 + np.asarray(uxt)


def f_rt_default(zs: Any, xt: Any, at: Any, urtm1: Any, z_coef: float = 1) -> FloatArray:
    """R = -0.3 + 0.3X + 0.5δZ + 0.5A + 0.2δXZ + 0.7XA - δZA, without noise. X is the mean of the components."""
    z, a, states = z_coef * _attribute(zs)[:, 0], np.asarray(at, dtype=np.float64).reshape(-1), np.asarray(xt)
    x = states[:, 0] if states.shape[1] == 1 else states.mean(axis=1)
    return (0.2 * z + 0.7 * a + 0.3) * x + (0.5 - z) * (a - 0.5) - 0.05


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
        noise = as_floats(uxt, "uxt", self.xt.shape), as_floats(urtm1, "urtm1", (n,))
        states, rewards = self.advance(as_actions(action, "action", (n,), self.num_actions), *noise)
        return states.copy(), rewards, False, False

    def advance(self, action: IntArray, uxt: FloatArray, urtm1: FloatArray) -> tuple[FloatArray, FloatArray]:
        """`step` for arguments that are already checked."""
        assert self.xt is not None
        reward = self.reward(self.zs, self.xt, action, urtm1)
        self.xt = self.next_state(self.zs, self.xt, action, uxt)
        return self.xt, reward

    @property
    def ignores_reward_noise(self) -> bool:
        return type(self) is SyntheticEnvironment and self.f_rt is f_rt_default and not self.reward_noise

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
