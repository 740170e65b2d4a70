"""Evaluate a policy on Gymnasium environments until every property's interval is narrow enough."""

import contextlib
import datetime
import functools
import logging
import secrets
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlbench.core.episodes import Detail, Episodes
from rlbench.core.errors import ConfigError
from rlbench.core.streams import derive_seed
from rlbench.core.types import NonNegativeInt, OpenProbability, PositiveFloat, PositiveInt
from rlbench.core.validation import checked
from rlbench.evaluation.actors import Actor, Exclusive, Predictor
from rlbench.evaluation.collector import STEP_LIMIT, EpisodeSeeds, collect
from rlbench.evaluation.env_bounds import env_bounds, widest
from rlbench.evaluation.envs import frozen, origin
from rlbench.evaluation.logs import PathLike, RunLog
from rlbench.evaluation.loop import Evaluation
from rlbench.evaluation.pairing import in_turns
from rlbench.evaluation.properties import Property
from rlbench.evaluation.sources import Copies, Source, as_source
from rlbench.evaluation.target import Ranges
from rlbench.evaluation.twins import separate_twins

_LOGGER = logging.getLogger("rlbench.evaluator")
_PAIRED_EPISODES_A_COPY = 16  # in one policy's turn; copies idle while its last episodes end


class Evaluator:
    """Plays episodes, feeds them to the registered properties in the order they started, and logs the results.

    Args:
        env: An environment, a Gymnasium vector environment, a Stable-Baselines3 `VecEnv`, or a list, one a thread.
        log_dir: Each `eval` writes the folder `<log_dir>/<log_subdir>_<k>`. None writes nothing.
        seed: Seeds the episodes. By default it is the `env_seed` of `create_eval_envs`; other environments then go on
            from their own random state. Each further `eval` plays new episodes.
        step_limit: Without a time limit, an episode that has run so many steps ends the evaluation with an error.
    """

    @checked
    def __init__(
        self,
        env: Any,
        log_dir: Any = "logs",
        log_subdir: str = "eval",
        log_level: int | str = logging.INFO,
        *,
        colorize_logs: bool = False,
        seed: NonNegativeInt | None = None,
        step_limit: PositiveInt = STEP_LIMIT,
    ) -> None:
        self.envs = list(env) if isinstance(env, list | tuple) else [env]
        if not self.envs or len({id(each) for each in self.envs}) < len(self.envs):
            raise ConfigError("env must list one environment of its own for each thread")
        self.num_envs = max(as_source(each).n for each in self.envs)  # copies a thread
        self.properties: list[Property] = []
        self.log_subdir, self.log_level, self.colorize_logs = log_subdir, log_level, colorize_logs
        self.set_log_dir(log_dir)
        self.step_limit = step_limit
        known = origin(self.envs[0])
        self.seed = known.env_seed if seed is None and known else seed
        self._run: Evaluation | None = None
        self._runs = 0

    @property
    def total_episodes(self) -> int:
        """Episodes that counted in the latest `eval`."""
        return self._run.total_episodes if self._run else 0

    @property
    def time_passed(self) -> float:
        """Seconds that the latest `eval` took."""
        return self._run.time_passed if self._run else 0.0

    def set_log_dir(self, log_dir: PathLike | None = "logs") -> None:
        """Say where later runs make their folders. After an `eval`, `log_dir` is that run's own folder."""
        self.log_dir = self._log_parent = None if log_dir is None else Path(log_dir)

    def register_property(self, property: Property) -> None:
        if not isinstance(property, Property):
            raise ConfigError(
                f"a property comes from create_predefined_property or create_custom_property, got {property!r:.60}"
            )
        if property not in self.properties:
            self.properties.append(property)

    def register_properties(self, properties: Iterable[Property]) -> None:
        for each in properties:
            self.register_property(each)

    def clear_properties(self) -> None:
        self.properties = []

    @checked
    def eval(
        self,
        agent: Any = None,
        predict_fn: Any = None,
        episode_limit: PositiveInt | None = None,
        time_limit: PositiveFloat | None = None,
        num_initial_episodes: PositiveInt = 100,
        num_episodes_per_policy_run: PositiveInt = 50,
        save_every_n_episodes: PositiveInt | None = None,
        *,
        stop_on_convergence: bool = True,
        save_full_results: bool = False,
        save_full_trajectory: bool = False,
        num_threads: PositiveInt | None = None,
        extra_log_info: Any = None,
        reset_hidden_states: Any = None,
        baseline: Any = None,
        joint_kappa: OpenProbability | None = None,
        **predict_kwargs: Any,
    ) -> list[Property]:
        """Sample afresh until every property with an epsilon has converged or a limit is met; return the properties.

        If the policy, an environment or a sample fails, the properties and the logs keep the results so far.

        Args:
            agent: Has a `predict` method, which is used unless `predict_fn` is given.
            predict_fn: `f(observations, hidden, episode_starts, **predict_kwargs) -> (actions, hidden)` on batches.
                It may take only the observations, and return only the actions.
            time_limit: In minutes.
            num_initial_episodes: Episodes before the first check for convergence.
            num_episodes_per_policy_run: Episodes between further checks.
            reset_hidden_states: The recurrent state at an episode's start, for a whole batch; zero by default.
            baseline: A second agent or function, played on the same seeds. Each property is then followed by
                `<name>/baseline` and `<name>/difference`.
            joint_kappa: The probability that any interval at all misses; it replaces each property's own kappa.
        """
        policies = [
            predict_fn if callable(predict_fn) else _predict_function(predict_fn or agent, "agent or predict_fn")
        ]
        policies += [] if baseline is None else [_predict_function(baseline, "baseline")]
        if num_threads is not None and num_threads > len(self.envs):
            raise ConfigError(f"num_threads={num_threads} needs as many environments, and env has {len(self.envs)}")
        envs = self.envs[:num_threads]
        bounds = widest(known.bounds if (known := origin(env)) else env_bounds(env) for env in envs)
        run = self._run = Evaluation(
            self.properties,
            episode_limit=episode_limit,
            time_limit=time_limit,
            stop_on_convergence=stop_on_convergence,
            first_check=num_initial_episodes,
            check_every=num_episodes_per_policy_run,
            joint_kappa=joint_kappa,
            ranges=Ranges(bounds.reward_bounds, bounds.length_bounds, bounds.return_bounds),
            paired=baseline is not None,
        )
        for warning in run.warnings:
            warnings.warn(warning, stacklevel=3)

        seed = self._next_seed(envs, paired=baseline is not None)
        sources = [as_source(env, _lane_seed(seed, lane)) for lane, env in enumerate(envs)]
        separate_twins(envs, seed)
        teams = [_players(sources, policy, predict_kwargs, reset_hidden_states) for policy in policies]
        log = self._open_log(
            run.rows,
            predict_kwargs
            | {
                "num_initial_episodes": num_initial_episodes,
                "episode_limit": episode_limit,
                "time_limit": time_limit,
                "num_episodes_per_policy_run": num_episodes_per_policy_run,
                "num_threads": len(envs),
                "env_seeds": [_env_seeds(env, source) for env, source in zip(envs, sources, strict=True)],
                "extra_log_info": extra_log_info,
            },
        )
        saving = log if save_full_trajectory else None
        detail = replace(run.detail, trajectories=True) if saving else run.detail
        streams = _streams(teams, detail, episode_limit, seed, bounds.step_limit(self.step_limit))
        with frozen(envs) as independent, self._screen():
            if not independent:
                for row in run.rows:
                    row.void_guarantee()
            try:
                run.feed(
                    _saved(streams[0], saving, run) if saving else streams[0],
                    *streams[1:],
                    watch=functools.partial(_record, run, log) if save_every_n_episodes else None,
                    watch_every=save_every_n_episodes,
                    on_samples=log.write_samples if log and save_full_results else None,
                    seed_of=EpisodeSeeds(seed) if seed is not None and all(s.seedable for s in sources) else None,
                )
            finally:
                _record(run, log)
                for note in run.notes():
                    _LOGGER.info(note)
        return run.rows

    def _next_seed(self, envs: Sequence[Any], paired: bool) -> int | None:
        self._runs += 1
        if self.seed is not None:
            return derive_seed(self.seed, "eval", self._runs)
        if not paired:
            return None
        source = as_source(envs[0])
        return int(source.envs[0].np_random.integers(2**62)) if isinstance(source, Copies) else secrets.randbits(62)

    def _open_log(self, rows: Sequence[Property], settings: dict[str, Any]) -> RunLog | None:
        if self._log_parent is None:
            return None
        started = datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")
        log = RunLog(self._log_parent, self.log_subdir, settings | {"seed": self.seed, "started": started}, rows)
        self.log_dir = log.folder
        return log

    @contextlib.contextmanager
    def _screen(self) -> Iterator[None]:
        """Show the log on stderr, unless the application has handlers of its own."""
        _LOGGER.setLevel(self.log_level)
        handler: logging.Handler = logging.NullHandler() if _LOGGER.hasHandlers() else logging.StreamHandler()
        if self.colorize_logs and not _LOGGER.hasHandlers():
            from rich.console import Console
            from rich.logging import RichHandler

            handler = RichHandler(console=Console(stderr=True), show_path=False)
        _LOGGER.addHandler(handler)
        try:
            yield
        finally:
            _LOGGER.removeHandler(handler)


def _predict_function(policy: Any, name: str) -> Callable[..., Any]:
    function = getattr(policy, "predict", policy)
    if not callable(function):
        raise TypeError(f"{name} must be a function of observations or have a predict method, got {policy!r:.60}")
    return function


def _lane_seed(seed: int | None, lane: int) -> int | None:
    return None if seed is None else derive_seed(seed, "lane", lane) % 2**31


def _players(
    sources: Sequence[Source], policy: Callable[..., Any], kwargs: dict[str, Any], hidden: Any
) -> list[tuple[Source, Actor]]:
    lock = threading.Lock()
    actors = [Predictor(source, policy, kwargs, hidden) for source in sources]
    return [(actor.source, Exclusive(actor, lock) if len(actors) > 1 else actor) for actor in actors]


def _streams(
    teams: Sequence[list[tuple[Source, Actor]]], detail: Detail, limit: int | None, seed: int | None, step_limit: int
) -> list[Iterator[Episodes]]:
    def play(players: list[tuple[Source, Actor]], first: int, count: int | None) -> Iterator[Episodes]:
        return collect(players, detail, first=first, limit=count, seed=seed, step_limit=step_limit)

    if len(teams) == 1:
        return [play(teams[0], 0, limit)]
    block = max(100, _PAIRED_EPISODES_A_COPY * sum(source.n for source, _ in teams[0]))
    return in_turns((functools.partial(play, teams[0]), functools.partial(play, teams[1])), block, limit)


def _saved(batches: Iterator[Episodes], log: RunLog, run: Evaluation) -> Iterator[Episodes]:
    """Pass batches on, and write the trajectories of the episodes that counted."""
    for batch in batches:
        before = run.total_episodes
        try:
            yield batch
        finally:
            log.write_trajectories(list(batch.trajectories or ())[: min(len(batch), run.total_episodes - before)])


def _record(run: Evaluation, log: RunLog | None) -> None:
    if log:
        log.write_results(run.total_episodes, run.time_passed)
    for row in run.rows if _LOGGER.isEnabledFor(logging.INFO) else ():
        converged, interval = row.get_interval()
        if interval:
            state = f"{row.guarantee}, {row.num_episodes:,} episodes" + (", converged" if converged else "")
            _LOGGER.info("%s: %.6g in [%.6g, %.6g] (%s)", row.name, row.estimate, *interval, state)


def _env_seeds(env: Any, source: Source) -> list[int | None]:
    """The seeds that the copies were last given before this run, where they can be read."""
    if known := origin(env):
        return [known.first_seed + copy for copy in range(source.n)]
    if isinstance(source, Copies):
        return [copy.np_random_seed for copy in source.envs]
    return [None] * source.n
