"""`policy=sb3`: a saved Stable-Baselines3 model, with its frozen observation statistics."""

import inspect
import json
import pickle
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.imports import import_extra, import_object
from rlbench.core.streams import globals_restored
from rlbench.evaluation.actors import Predictor
from rlbench.evaluation.sources import Source
from rlbench.gym.normalisation import saw_raw_observations
from rlbench.gym.policy import MaskReader, NoisyActor, Policy
from rlbench.gym.randomness import choose

# A network's last bits depend on the size of its batch, so it always gets this many rows.
ROWS = 32
_ALGORITHMS = {name.lower(): f"stable_baselines3.{name}" for name in ("A2C", "DDPG", "DQN", "PPO", "SAC", "TD3")} | {
    name.lower(): f"sb3_contrib.{name}"
    for name in ("ARS", "CrossQ", "MaskablePPO", "QRDQN", "RecurrentPPO", "TQC", "TRPO")
}
_BY_POLICY_MODULE = {"maskable": "maskableppo", "recurrent": "recurrentppo"}


@dataclass(frozen=True)
class Sb3Model:
    """The settings of `policy=sb3`. Both files are pickles, which can run code when they are loaded."""

    path: Path
    algo: str | None = None
    deterministic: bool = True
    vecnormalize: Literal[False] | Path | None = None
    device: str = "cpu"

    def policy(self, env: gymnasium.Env[Any, Any], masks: MaskReader | None) -> Policy:
        import_extra("stable_baselines3", "sb3")
        with globals_restored():  # loading reseeds them
            model = self._load()
        _require_spaces(model, env, self.path)
        normalise = self._normaliser(model, env)
        recurrent = hasattr(model.policy, "lstm_actor")
        masked = masks is not None and "action_masks" in inspect.signature(model.predict).parameters
        if not (recurrent or masked) and (self.deterministic or _can_draw_by_episode(model)):
            return Policy(lambda source, seed: Network(source, seed, model, normalise, self.deterministic))

        def actor(source: Source, seed: int) -> Predictor:
            def predict(observations: Any, hidden: Any, starts: np.ndarray) -> Any:
                if starts[0] and not self.deterministic and getattr(model, "use_sde", False):
                    model.policy.reset_noise()
                extra = {"action_masks": np.array(masks(source), bool)} if masks and masked else {}
                return model.predict(normalise(observations), hidden, starts, self.deterministic, **extra)

            return Predictor(source, predict, {})

        return Policy(actor, alone=True)

    def _load(self) -> Any:
        saved_by = _algorithm_of(self.path)
        name = self.algo or saved_by
        if name is None:
            raise ConfigError(f"cannot tell which algorithm saved {self.path}; add policy.algo=NAME or module.Class")
        known = _ALGORITHMS.get(name.lower().replace("_", ""))
        if known is None and "." not in name:
            raise ConfigError(f"unknown policy.algo={name}; {suggest(name, _ALGORITHMS)}")
        algorithm = import_object(known or name, "policy.algo")
        # A schedule is pickled as code, which another Python may not read; acting needs none.
        unused: dict[str, Any] = {
            "learning_rate": 0.0,
            "lr_schedule": lambda _: 0.0,
            "clip_range": 0.0,
            "buffer_size": 1,
        }
        unused |= {"replay_buffer_class": None, "replay_buffer_kwargs": {}}  # hindsight replay would need an env
        try:
            return algorithm.load(self.path, device=self.device, custom_objects=unused)
        except (AttributeError, KeyError, TypeError, ValueError, RuntimeError, AssertionError, ImportError) as error:
            hint = f"it was saved by {saved_by}" if saved_by not in (None, name.lower()) else f"{error!r:.200}"
            raise ConfigError(f"policy.algo={name} cannot load {self.path}: {hint}") from error

    def _normaliser(self, model: Any, env: gymnasium.Env[Any, Any]) -> Callable[[Any], Any]:
        if self.vecnormalize is None and not saw_raw_observations(model, env):
            raise ConfigError(
                f"{self.path} appears to have been trained on normalised observations: add policy.vecnormalize=FILE, "
                "as saved by VecNormalize.save, or policy.vecnormalize=false if its observations were raw"
            )
        if not self.vecnormalize:
            return lambda observations: observations
        try:
            with self.vecnormalize.open("rb") as file:
                statistics = pickle.load(file)
            normalise, space = statistics.normalize_obs, statistics.observation_space
        except (pickle.UnpicklingError, AttributeError, EOFError, IsADirectoryError, ValueError) as error:
            raise ConfigError(f"policy.vecnormalize: {self.vecnormalize} was not saved by VecNormalize.save") from error
        if _layout(space) != _layout(env.observation_space):
            raise ConfigError(
                f"policy.vecnormalize holds statistics of {_layout(space)} observations, "
                f"and this environment's are {_layout(env.observation_space)}"
            )
        return normalise


def _algorithm_of(path: Path) -> str | None:
    """Name the algorithm by the plain JSON in its file."""
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
        parts = data["policy_class"].get("__module__", "").split(".")
    except (zipfile.BadZipFile, IsADirectoryError, KeyError, ValueError) as error:
        raise ConfigError(f"policy.path: {path} is not a file that a Stable-Baselines3 model's save() wrote") from error
    for part in parts:
        if (name := _BY_POLICY_MODULE.get(part, part)) in _ALGORITHMS:
            return name
    by_setting = {"cg_max_steps": "trpo", "clip_range": "ppo", "gae_lambda": "a2c"}
    return next((name for setting, name in by_setting.items() if setting in data), None)


def _layout(space: gymnasium.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _layout(part) for key, part in sorted(space.items())}
    if not isinstance(space, spaces.Box):
        return str(space)
    # Stable-Baselines3 moves an image's channels first.
    return tuple(sorted(space.shape)) if len(space.shape) == 3 else space.shape


def _require_spaces(model: Any, env: gymnasium.Env[Any, Any], path: Path) -> None:
    if _layout(model.observation_space) != _layout(env.observation_space):
        raise ConfigError(
            f"{path} does not fit: it observes {_layout(model.observation_space)}, and this environment shows "
            f"{_layout(env.observation_space)}; give the env.id and env.wrappers that it was trained with"
        )
    if model.action_space != env.action_space:
        raise ConfigError(
            f"{path} does not fit: it acts in {model.action_space}, and this environment in {env.action_space}"
        )


def _can_draw_by_episode(model: Any) -> bool:
    """Whether `Network` knows the model's way of exploring."""
    if hasattr(model, "exploration_rate"):
        return True
    return _distribution_name(model) in ("Categorical", "DiagGaussian", "SquashedDiagGaussian")


def _distribution_name(model: Any) -> str:
    return type(_distribution(model)).__name__.removesuffix("Distribution")


def _distribution(model: Any) -> Any:
    """The object in which a forward pass leaves its distribution over actions."""
    return getattr(getattr(model.policy, "actor", model.policy), "action_dist", None)


class Network(NoisyActor):
    """A feed-forward model. It explores as its `predict` would, but with each episode's own random numbers."""

    def __init__(
        self, source: Source, seed: int, model: Any, normalise: Callable[[Any], Any], deterministic: bool
    ) -> None:
        super().__init__(source, seed)
        self.model, self.normalise, self.deterministic = model, normalise, deterministic
        self.chunks = [np.minimum(np.arange(start, start + ROWS), source.n - 1) for start in range(0, source.n, ROWS)]

    def act(self) -> np.ndarray:
        observations = self.normalise(self.source.observe())
        uniforms = None if self.deterministic else self.noise.uniform(max(2, int(np.prod(self.space.shape))))
        parts = []
        for rows in self.chunks:
            if isinstance(observations, dict):
                chunk: Any = {key: part[rows] for key, part in observations.items()}
            else:
                chunk = observations[rows]
            best = self.model.predict(chunk, deterministic=True)[0]
            parts.append(best if uniforms is None else self._explore(best, uniforms[rows]))
        return np.concatenate(parts)[: self.source.n]

    def _explore(self, best: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        from scipy.special import ndtri

        model, space = self.model, self.space
        if hasattr(model, "exploration_rate"):
            return np.where(uniforms[:, 0] < model.exploration_rate, (uniforms[:, 1] * space.n).astype(np.int64), best)
        law = _distribution(model).distribution
        if _distribution_name(model) == "Categorical":
            return choose(law.probs.detach().cpu().numpy(), uniforms[:, 0])
        mean, scale = law.loc.detach().cpu().numpy(), law.scale.detach().cpu().numpy()
        actions = (mean + scale * ndtri(uniforms[:, : mean.shape[1]])).reshape(best.shape)
        if _distribution_name(model) == "SquashedDiagGaussian":
            actions = model.policy.unscale_action(np.tanh(actions))
        return actions.astype(space.dtype).clip(space.low, space.high)
