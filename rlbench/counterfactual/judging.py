"""Estimate value and unfairness from logged trajectories, with a bootstrap that refits every model.

Individuals are dealt into blocks, and a resample gives each block an exponential weight (the Bayesian bootstrap).
Row 0 of every array of draws is the estimate itself. All policies share the resamples, so differences are paired.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlbench.core.results import Metric
from rlbench.core.streams import generator
from rlbench.core.types import BoolArray, FloatArray, IntArray
from rlbench.counterfactual.agents import ask, draw_action_noise, replay, replay_probabilities
from rlbench.counterfactual.batch import Batch, deal, level_indices
from rlbench.counterfactual.bellman import Schedule
from rlbench.counterfactual.coding import Coding
from rlbench.counterfactual.dynamics import Dynamics, abduct_states, fit_dynamics, initial_dynamics
from rlbench.counterfactual.fqe import Target, memory_of, observed_states
from rlbench.counterfactual.metrics import disagreements
from rlbench.counterfactual.noise import f_ua_default, is_ours, on_stream, seeded_for
from rlbench.counterfactual.regression import Kind, Method, linear_basis, refit_heads

MOST_BLOCKS = 100
REPLAYED_STATES = 6000  # of all worlds together, in each resample
ROWS_A_CALL = 4096
NEGLIGIBLE_VARIANCE, MOST_MEMORY = 1e-3, 6
FEW_TREATED, NEGLIGIBLE_SHARE = 5, 0.01


@dataclass(frozen=True)
class Draws:
    """A number's estimate and its resamples, (1 + B,)."""

    values: FloatArray
    n: int
    bounds: tuple[float, float] = (-np.inf, np.inf)
    # For unfairness: the share of verdicts on single decisions that each refit reverses, (B,).
    reversed: FloatArray | None = None
    doubt: str = "FQE has no stable fixed point on these data"  # why, if the estimate is NaN

    def minus(self, other: "Draws") -> "Draws":
        doubt = self.doubt if np.isnan(self.values[0]) else other.doubt
        return Draws(self.values - other.values, min(self.n, other.n), doubt=doubt)

    def metric(self, kappa: float) -> Metric:
        from scipy.special import stdtrit

        value, resamples, blocks = self.values[0], self.values[1:], min(self.n, MOST_BLOCKS)
        quantile = stdtrit(1 / (1 / max(blocks - 1, 1) + 1 / len(resamples)), 1 - kappa / 2)
        above = below = quantile * np.sqrt(np.mean((resamples - value) ** 2) * (blocks + 1) / max(blocks - 1, 1))
        if self.reversed is not None:
            # The judge's errors add disagreements to a nearly fair policy and never cancel. They can have added
            # as many as they change, which is about as many as a refit changes.
            below = max(below, self.reversed.mean() + quantile * self.reversed.std())
        low, high = np.clip([value - below, value + above], *self.bounds).tolist()
        return Metric(float(value), low, high, self.n, "approximate")


class Bootstrap:
    """The resamples of one table, and the judges of its parts."""

    def __init__(
        self, batch: Batch, coding: Coding, judge: Method, gamma: float, horizon: int, resamples: int, seed: int
    ) -> None:
        self.batch, self.coding, self.judge = batch, coding, judge
        self.gamma, self.horizon, self.seed = gamma, horizon, seed
        rng, blocks = generator(seed, "bootstrap"), min(MOST_BLOCKS, len(batch) + len(batch) % 2)
        half = deal(2 * level_indices(coding.levels, batch.zs) + (batch.recorded > 0), 2, rng)
        # Blocks are not balanced by level, or the resamples would hide the chance in the levels' shares.
        self.block = 2 * deal(half, blocks // 2, rng) + half
        self.weightings = np.vstack([np.ones(blocks), rng.exponential(size=(resamples, blocks))])
        self._parts: dict[bytes, _Part] = {}

    @property
    def halves(self) -> list[BoolArray]:
        """Two halves that each have their share of every level."""
        return [self.block % 2 == half for half in (0, 1)]

    def draws(self, judged: Sequence[tuple[Any, BoolArray]], wanted: Sequence[str]) -> dict[str, Draws]:
        """Pool the verdicts on (policy, the individuals that judge it). `wanted` may leave costly rows out."""
        for _, members in judged:
            if members.tobytes() not in self._parts:
                self._parts[members.tobytes()] = _Part(self, members)
        pairs = [(policy, self._parts[members.tobytes()]) for policy, members in judged]
        n = sum(len(part.batch) for _, part in pairs)
        decisions = np.sum([part.total(part.batch.lengths) for _, part in pairs], axis=0)
        draws: dict[str, Draws] = {}
        with seeded_for(self.seed, judged[0][0]):
            targets = [(part.target(policy), part) for policy, part in pairs]
            taken = np.sum([part.total(target.action_counts) for target, part in targets], axis=0)
            if rare := self._rare_actions(taken[0] / decisions[0], np.any([m for _, m in judged], axis=0)):
                doubt = f"Too few individuals were given {rare} to tell what it earns"
                unknown = Draws(np.full(len(self.weightings), np.nan), n, doubt=doubt)
                draws |= {"value": unknown, "value_infinite": unknown}
            elif {"value", "value_infinite"} & set(wanted):
                sizes = np.array([part.total(np.ones(len(part.batch))) for _, part in pairs])
                values = np.array([part.values(target) for target, part in targets])
                finite, infinite = (values * sizes[:, None]).sum(axis=0) / sizes.sum(axis=0)
                draws |= {"value": Draws(finite, n), "value_infinite": Draws(infinite, n)}
            if "unfairness" in wanted:
                found = np.sum([part.disagreements(policy) for policy, part in pairs], axis=0)
                differing, reversals = found / decisions[:, None]
                draws["unfairness"] = Draws(differing.max(axis=1), n, (0, 1), reversals[1:, differing[0].argmax()])
        for label, counts in zip(self.coding.actions, taken.T, strict=True):
            draws[f"share_{label}"] = Draws(counts / decisions, n, (0, 1))
        return draws

    def _rare_actions(self, shares: FloatArray, members: BoolArray) -> str:
        """Name the actions that a policy takes and hardly anyone was given: no resample would show their error."""
        treated = self.batch[members].given(len(shares)).sum(axis=0)
        rare = (treated < min(FEW_TREATED, treated.max() / 4)) & (shares > NEGLIGIBLE_SHARE)
        return ", ".join(self.coding.actions[action] for action in np.flatnonzero(rare))


def _news(memory: FloatArray, observed: FloatArray) -> FloatArray:
    """The main directions of what a memory adds to the observed state. A state's values in many worlds are nearly
    collinear, and FQE would pay for each of them in variance."""
    known, extra = (array.reshape(-1, array.shape[2]).T for array in (observed, memory))
    known, extra = linear_basis(known)(known).T, linear_basis(extra).standardise(extra).T
    extra = extra - known @ np.linalg.lstsq(known, extra, rcond=None)[0]
    variances, axes = np.linalg.eigh(extra.T @ extra / len(extra))
    main = axes[:, variances > NEGLIGIBLE_VARIANCE][:, -MOST_MEMORY:]
    return (extra @ main).reshape(*memory.shape[:2], main.shape[1])


class _Part:
    """Individuals who judge, with a model of the dynamics that is fitted to them alone."""

    def __init__(self, whole: Bootstrap, members: BoolArray) -> None:
        self.whole, self.batch, self.levels = whole, whole.batch[members], whole.coding.levels
        self.num_actions = len(whole.coding.actions)
        blocks, self.block = np.unique(whole.block[members], return_inverse=True)
        self.weightings = whole.weightings[:, blocks]
        rng = generator(whole.seed, "judge", int(members.argmax()))
        self.judges = self._fit_judges(whole.judge, rng)
        self.worlds = abduct_states(self.judges[0], self.batch)
        # A sample of the individuals is enough to show what a refit changes; each resample draws its own.
        size = min(len(self.batch), max(10, REPLAYED_STATES // (len(self.levels) * self.batch.horizon)))
        self.replayed = np.array([rng.choice(len(self.batch), size, replace=False) for _ in self.judges[1:]])
        self.refitted = [
            abduct_states(judge, self.batch[rows]) for judge, rows in zip(self.judges[1:], self.replayed, strict=True)
        ]

    def _fit_judges(self, method: Method, rng: np.random.Generator) -> list[Dynamics]:
        fit = self.batch, self.levels, self.num_actions
        if method.kind != "nn":
            return fit_dynamics(*fit, {"states": method}, self.block, self.weightings, rng)
        # A network is trained once; the resamples refit its last layer.
        (network,) = fit_dynamics(*fit, {"states": method}, self.block, self.weightings[:1], rng)
        basis, samples = network.states[0][0].basis, network.samples(self.batch, "states")
        penalties = np.tile(basis.penalties(0, 1), (samples.targets.shape[1], 1))
        heads = refit_heads(basis, basis(samples.inputs), penalties, samples, self.block, self.weightings)
        starts = initial_dynamics(*fit, self.weightings[:, self.block])
        return [replace(start, states=((head,),)) for start, head in zip(starts, heads, strict=True)]

    def total(self, per_individual: np.ndarray) -> FloatArray:
        """The weighted sum over individuals in each resample."""
        sums = np.zeros((self.weightings.shape[1], *per_individual.shape[1:]))
        np.add.at(sums, self.block, per_individual)
        return self.weightings @ sums

    def target(self, policy: Any) -> Target:
        f_ua = on_stream(f_ua_default, self.whole.seed, "probabilities")
        observed, memory = observed_states(self.batch, self.levels), memory_of(policy, self.batch)
        if not is_ours(policy) and not memory.size and self._remembers(policy):
            # Its memory is hidden, so stand in for it with the last step and the judge's worlds.
            last = np.dstack([self.batch.states[:, :-1], self.batch.actions])
            memory = np.dstack([np.concatenate([last[:, :1], last], axis=1), *self.worlds])
        states = np.dstack([observed, _news(memory, observed)]) if memory.size else observed
        probabilities = replay_probabilities(policy, self.batch, self.num_actions, f_ua)
        return Target(replace(self.batch, states=states), probabilities)

    def _remembers(self, policy: Any) -> bool:
        """Whether the policy ever acts otherwise than it would at a first visit in the same state."""
        batch, noise, twin = self.batch, self._noise(), copy.deepcopy(policy)
        played = replay(twin, batch.zs, batch.states, batch.actions, noise, self.num_actions)
        afresh = [np.ravel(ask(twin, batch.zs, batch.states[:, t], None, None, u)) for t, u in enumerate(noise)]
        return not np.array_equal(played.T, afresh)

    def _noise(self) -> FloatArray:
        return draw_action_noise(
            on_stream(f_ua_default, self.whole.seed, "actions"), len(self.batch), self.batch.horizon
        )

    def values(self, target: Target) -> FloatArray:
        kind: Kind = "lm" if self.whole.judge.kind == "lm" else "ridge"
        schedule, rng = Schedule(Method(kind), self.whole.gamma), generator(self.whole.seed, "fqe")
        return target.refitted_values(schedule, self.whole.horizon, self.block, self.weightings, rng)

    def disagreements(self, policy: Any) -> tuple[FloatArray, FloatArray]:
        """For each resample and pair of levels: the decisions that differ, and the verdicts that the refit reverses."""
        noise, policy, size = self._noise(), copy.deepcopy(policy), self.replayed.shape[1]

        def differing(worlds: FloatArray, rows: IntArray) -> BoolArray:
            history = self.batch.actions[rows], noise[:, rows], self.num_actions
            chosen = [
                replay(policy, np.tile(z, (len(rows), 1)), x, *history)
                for z, x in zip(self.levels, worlds, strict=True)
            ]
            return disagreements(np.array(chosen)) & self.batch.valid[rows]

        base = differing(self.worlds, np.arange(len(self.batch)))
        counts = self.total(base.sum(axis=2).T)
        reversals, step = np.zeros_like(counts), max(1, ROWS_A_CALL // size)
        for start in range(0, len(self.replayed), step):
            rows, draws = self.replayed[start : start + step], slice(1 + start, 1 + start + step)
            refitted = differing(np.concatenate(self.refitted[start : start + step], axis=1), rows.ravel())
            change = (refitted.astype(np.int8) - base[:, rows.ravel()]).reshape(len(base), *rows.shape, -1)
            weights = np.take_along_axis(self.weightings[draws], self.block[rows], axis=1) * len(self.batch) / size
            counts[draws] += (change.sum(axis=3) * weights).sum(axis=2).T
            reversals[draws] = (np.abs(change).sum(axis=3) * weights).sum(axis=2).T
        return counts, reversals
