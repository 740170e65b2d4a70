"""The one solve loop: it scores, logs, keeps the best iterate and stops. A method only proposes iterates."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

from rlbench.core.results import SILENT, Progress
from rlbench.core.search import Space
from rlbench.core.types import FloatArray, NonNegativeFloat, NonNegativeInt, PositiveInt
from rlbench.core.validation import checked
from rlbench.mean_field.definition import Definition
from rlbench.mean_field.game import Evaluation, Game

Tolerance = NonNegativeFloat | Literal["auto"] | None

AUTO_TOLERANCE = 1e-6
_RESOLUTION = 1e-14  # of an exploitability, relative to the action values


class Algorithm(ABC):
    """A method for finding an equilibrium. It keeps no state between calls, so one object can solve many games."""

    space: ClassVar[Space] = {}  # the settings that `task=tune` searches

    @abstractmethod
    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        """Yield `game.evaluate(policy)` for π_1, π_2, ... The loop decides when to stop."""

    def check(self, game: Game) -> None:  # noqa: B027
        """Raise `NotApplicable` if the method cannot work on this game."""

    @checked
    def solve(
        self,
        env: Any,
        pi_0: Any = "uniform",
        max_iter: NonNegativeInt = 100,
        atol: Tolerance = 1e-3,
        rtol: NonNegativeFloat | None = 1e-3,
        verbose: bool = False,
        print_every: PositiveInt = 50,
    ) -> "Solution":
        """Iterate until the exploitability is at most `atol + rtol · (that of pi_0)`, or for `max_iter` iterations.

        `pi_0` is "uniform", an array of shape (T + 1,) + S + A, or the folder of a run. A tolerance of None counts
        as 0, and with both at 0 every iteration is run. `atol="auto"` is 1e-6, or less for small rewards.
        """
        solution = Solution(self, env, pi_0, atol, rtol)
        return solution.improve(max_iter, _Printer(print_every) if verbose else SILENT)


class Solution:
    """The best iterate so far, and the history of the search.

    It also unpacks into MFGLib's three lists: `policies, exploitabilities, runtimes = solver.solve(env)`.
    """

    def __init__(self, algorithm: Algorithm, env: Definition, pi_0: Any, atol: Tolerance, rtol: float | None) -> None:
        self._started = time.perf_counter()
        self.algorithm, self.game = algorithm, Game(env)
        algorithm.check(self.game)
        self.first = self.best = self.last = self.game.evaluate(self.game.policy(pi_0, "pi_0"))
        self.exploitabilities = [self.first.exploitability]  # entry 0 is the initial policy's
        self.runtimes = [0.0]  # seconds from the start to each iterate
        absolute = scaled_tolerance(self.game) if atol == "auto" else atol or 0.0
        self.tolerance = absolute + (rtol or 0.0) * self.first.exploitability
        self._stops_early = bool(atol or rtol)

    def improve(self, iterations: int, report: Progress = SILENT) -> "Solution":
        """Run the method from the first policy, until the tolerance is met or for this many iterations."""
        self.best = self.last = self.first
        self.exploitabilities, self.runtimes = [self.first.exploitability], [0.0]
        report.log(0, {"exploitability": self.last.exploitability, "value": self.last.value})
        if self._stops_early and self.converged:
            return self
        iterates = self.algorithm.iterates(self.game, self.first)
        for step, current in zip(range(1, iterations + 1), iterates, strict=False):
            if current.exploitability < self.best.exploitability:
                self.best = current
            self.last = current
            self.exploitabilities.append(current.exploitability)
            self.runtimes.append(time.perf_counter() - self._started)
            report.log(step, {"exploitability": current.exploitability, "value": current.value})
            if self._stops_early and current.exploitability <= self.tolerance:
                break
        return self

    @property
    def policy(self) -> FloatArray:
        """The best iterate, of shape (T + 1,) + S + A."""
        return self.game.unflatten(self.best.policy)

    @property
    def mean_field(self) -> FloatArray:
        """The crowd's share in each state and action under `policy`, of the same shape."""
        return self.game.unflatten(self.best.L)

    @property
    def last_policy(self) -> FloatArray:
        return self.game.unflatten(self.last.policy)

    @property
    def exploitability(self) -> float:
        return self.best.exploitability

    @property
    def last_exploitability(self) -> float:
        return self.last.exploitability

    @property
    def value(self) -> float:
        return self.best.value

    @property
    def converged(self) -> bool:
        return self.best.exploitability <= self.tolerance

    @property
    def iterations(self) -> int:
        return len(self.exploitabilities) - 1

    @property
    def best_iteration(self) -> int:
        return self.exploitabilities.index(min(self.exploitabilities))

    def __iter__(self) -> Iterator[Any]:
        return iter((_Policies(self), self.exploitabilities, self.runtimes))

    def __repr__(self) -> str:
        fields = ("exploitability", "value", "iterations", "converged")
        return f"Solution({', '.join(f'{name}={getattr(self, name)}' for name in fields)})"


def action_spread(evaluation: Evaluation) -> float:
    """The most that the choice of one action matters: the largest range of Q* in a state."""
    return float((evaluation.q_star.max(axis=-1) - evaluation.q_star.min(axis=-1)).max())


def scaled_tolerance(game: Game) -> float:
    """1e-6, scaled down with the stakes at the uniform policy, though not to below rounding error."""
    uniform = game.evaluate(game.policy("uniform"))
    rounding = _RESOLUTION * float(abs(uniform.q_star).max())
    return min(AUTO_TOLERANCE, max(AUTO_TOLERANCE * action_spread(uniform), rounding))


class _Policies(Sequence[FloatArray]):
    """Every iterate's policy. Only the best and the last are kept, and the others are computed again."""

    def __init__(self, solution: Solution) -> None:
        self.solution = solution

    def __len__(self) -> int:
        return self.solution.iterations + 1

    def __iter__(self) -> Iterator[FloatArray]:
        game, first = self.solution.game, self.solution.first
        again = itertools.chain([first], self.solution.algorithm.iterates(game, first))
        return (game.unflatten(evaluation.policy) for evaluation in itertools.islice(again, len(self)))

    def __getitem__(self, index: Any) -> Any:
        wanted = range(len(self))[index]
        if isinstance(wanted, range):
            found = {i: policy for i, policy in enumerate(self) if i in wanted}
            return [found[i] for i in wanted]
        kept = {self.solution.best_iteration: self.solution.policy, len(self) - 1: self.solution.last_policy}
        return kept[wanted] if wanted in kept else next(itertools.islice(self, wanted, None))


class _Printer(Progress):
    def __init__(self, every: int) -> None:
        self.every = every

    def log(self, step: int, metrics: Any) -> None:
        if step % self.every == 0:
            print(f"iteration {step}: exploitability {metrics['exploitability']:.6g}, value {metrics['value']:.6g}")
