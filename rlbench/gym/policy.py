"""The family's kind of policy, and the one that takes every valid action equally often."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlbench.core.streams import derive_seed
from rlbench.core.types import IntArray
from rlbench.evaluation.actors import Actor
from rlbench.evaluation.batches import row, stack
from rlbench.evaluation.sources import Copies, Source
from rlbench.gym.randomness import EpisodeNoise, choose

MASK = "action_mask"
MaskReader = Callable[[Source], list[Any]]


@dataclass(frozen=True)
class Policy:
    """Makes an actor for a source and a seed.

    A policy is `alone` if it keeps state, or if it or the environment draws from a generator that copies would share.
    It then plays one episode at a time, which keeps its results independent of the number of copies.
    """

    actor: Callable[[Source, int], Actor]
    alone: bool = False
    serial: int = 0  # tells apart the policies of one problem, where they must not share random numbers


def mask_reader(env: gymnasium.Env[Any, Any], info: dict[str, Any]) -> MaskReader | None:
    """How to read each slot's valid actions, if the environment publishes them in one of the three usual places."""
    if MASK in info:
        return lambda source: [source.info(slot).get(MASK) for slot in range(source.n)]
    if isinstance(env.observation_space, spaces.Dict) and MASK in env.observation_space.spaces:
        return _masks_in_observations
    return _masks_by_method if env.has_wrapper_attr("action_masks") else None


def _masks_in_observations(source: Source) -> list[Any]:
    observations = source.observe()
    return [row(source.observation_space, observations, slot)[MASK] for slot in range(source.n)]


def _masks_by_method(source: Source) -> list[Any]:
    assert isinstance(source, Copies)
    methods = [env.get_wrapper_attr("action_masks") for env in source.envs]
    return [method() if callable(method) else method for method in methods]


def uniform_policy(space: gymnasium.Space[Any], masks: MaskReader | None) -> Policy:
    countable = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    interval = isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded()
    kind = UniformChoice if countable else UniformBox if interval else SpaceSampler
    return Policy(lambda source, seed: kind(source, seed, masks))


class NoisyActor(Actor):
    """An actor that draws from each episode's own stream."""

    def __init__(self, source: Source, seed: int, masks: MaskReader | None = None) -> None:
        self.source, self.masks, self.noise = source, masks, EpisodeNoise(seed, source.n)
        self.space: Any = source.action_space

    def begin(self, slots: IntArray, ids: IntArray) -> None:
        self.noise.begin(slots, ids)


class UniformChoice(NoisyActor):
    def act(self) -> np.ndarray:
        space = self.space
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        uniforms = self.noise.uniform(len(counts))
        if self.masks is None:
            choices = (uniforms * counts).astype(np.int64)
        else:
            valid = np.array([_flat_mask(mask, counts.sum()) for mask in self.masks(self.source)]) != 0
            parts = np.split(valid, np.cumsum(counts)[:-1], axis=1)
            choices = np.stack([choose(part, u) for part, u in zip(parts, uniforms.T, strict=True)], axis=1)
        return (choices.reshape(-1, *space.shape) + space.start).astype(space.dtype, copy=False)


def _flat_mask(mask: Any, size: int) -> Any:
    """One flag for each choice of each component, also from Gymnasium's tuple of a mask per component."""
    return np.ones(size) if mask is None else np.hstack(mask) if isinstance(mask, tuple) else mask


class UniformBox(NoisyActor):
    def act(self) -> np.ndarray:
        space = self.space
        uniforms = self.noise.uniform(space.low.size).reshape(-1, *space.shape)
        return (space.low * (1 - uniforms) + space.high * uniforms).astype(space.dtype).clip(space.low, space.high)


class SpaceSampler(Actor):
    """Any other space samples itself, seeded anew for each episode."""

    def __init__(self, source: Source, seed: int, masks: MaskReader | None) -> None:
        self.source, self.seed, self.masks = source, seed, masks
        self.spaces = [copy.deepcopy(source.action_space) for _ in range(source.n)]

    def begin(self, slots: IntArray, ids: IntArray) -> None:
        for slot, episode in zip(slots.tolist(), ids.tolist(), strict=True):
            self.spaces[slot].seed(derive_seed(self.seed, "policy", episode))

    def act(self) -> Any:
        if self.masks is None:
            actions = [space.sample() for space in self.spaces]
        else:
            actions = [space.sample(mask) for space, mask in zip(self.spaces, self.masks(self.source), strict=True)]
        return stack(self.source.action_space, actions)
