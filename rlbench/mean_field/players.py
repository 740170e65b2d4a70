"""The game of N players. Counts are simulated in place of players, so the cost does not grow with N.

One player is always followed apart from the N − 1 others, so that it can deviate.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlbench.core.compiled import compiled
from rlbench.core.episodes import Detail, Episodes
from rlbench.core.streams import derive_seed, generator
from rlbench.core.types import FloatArray, IntArray
from rlbench.mean_field import policies
from rlbench.mean_field.agent import pick, step_columns
from rlbench.mean_field.definition import Successors
from rlbench.mean_field.game import Evaluation, Game
from rlbench.mean_field.sensitivity import find_coupling

_PILOT_GAMES = 20_000
_PRIOR_WEIGHT = 10  # in visits: how long a rarely tried action is judged by its state and not by itself


class Moment(NamedTuple):
    """One time in a batch of games."""

    t: int
    counts: IntArray  # (games, n, m), the lone player included
    lone: tuple[IntArray, IntArray, IntArray]  # that player's index into `counts`


class Players:
    """A game with a finite crowd."""

    def __init__(self, game: Game, n_players: int) -> None:
        self.game, self.n_players = game, n_players
        self.successors = game.try_first_step()

    def games_within(self, entries: float, calls: float) -> int:
        """How many games fit in arrays of so many entries, and in so many calls of a user's functions."""
        game = self.game
        by_size = entries / (game.n * game.m * (game.T + 1 + self.successors))
        return max(1, int(min(by_size, calls / (game.T + 1)) if game.calls_user else by_size))

    def rollout(
        self, crowd: Evaluation, deviation: FloatArray | None, ids: IntArray, seed: int, detail: Detail
    ) -> Episodes:
        """Each episode is a whole game, whose reward is the mean over its players."""
        game, seed = self.game, derive_seed(seed, int(ids[0]))
        moments = list(self.play(crowd.policy, crowd.policy, len(ids), seed))
        pay = [self._pay(moment) for moment in moments]
        counts, rewards = np.stack([moment.counts for moment in moments], axis=1), np.stack(pay, axis=1)
        L = counts / self.n_players
        mu = np.einsum("btsa->bts", L)
        values = {
            "distance": abs(mu - crowd.mu).sum(axis=-1).mean(axis=-1),
            "final_squared_distance": ((mu[:, -1] - crowd.mu[-1]) ** 2).sum(axis=-1),
        }
        if deviation is not None:
            # The same games again, with the same luck, except that the lone player deviates.
            again = self.play(crowd.policy, deviation, len(ids), seed)
            gains = [self._pay(new)[new.lone] - r[old.lone] for new, old, r in zip(again, moments, pay, strict=True)]
            values["deviation_gain"] = np.sum(gains, axis=0)
        tables = {}
        if detail.tables:
            episode, t, s, a = occupied = counts.nonzero()
            rows = step_columns(game, ids[episode], t, s, a)
            tables["trajectories"] = rows | {"players": counts[occupied], "reward": rewards[occupied]}
        mean_pay = np.einsum("btsa,btsa->bt", L, rewards)
        seen, done = mu.reshape(len(ids), -1, *game.env.S), L.reshape(len(ids), -1, *game.env.S, *game.env.A)
        return Episodes.from_arrays(ids, seen, done, mean_pay, detail, terminated=True, values=values, tables=tables)

    def play(self, policy: FloatArray, lone_policy: FloatArray, games: int, seed: int) -> Iterator[Moment]:
        """N − 1 players follow `policy`. The last one follows `lone_policy`."""
        game, each = self.game, np.arange(games)
        luck, choices = generator(seed, "lone", "environment"), generator(seed, "lone", "policy")
        others = generator(seed, "environment").multinomial(self.n_players - 1, game.mu0, games)
        s = luck.choice(game.n, games, p=game.mu0)
        for t in range(game.T + 1):
            a = _pick_rows(lone_policy[t, s], choices.random(games))
            acting = generator(seed, "policy", t).multinomial(others, policy[t])
            counts = acting.copy()
            counts[each, s, a] += 1
            yield Moment(t, counts, (each, s, a))
            if t < game.T:
                to, chances = self._kernel(t, counts / self.n_players)
                others = _scatter(acting, to, chances, generator(seed, "environment", t))
                s = to[each, _pick_rows(chances[each, :, s, a], luck.random(games)), s, a]

    def best_deviation(self, crowd: Evaluation, seed: int) -> FloatArray:
        """The best response of a player who knows that it counts as 1/N of the crowd, and sees its own state only.

        It is estimated from pilot games, so it may fall short of the best; its gain is measured on other games.
        """
        game = self.game
        coupling = find_coupling(game, game.evaluate(game.policy("uniform")))
        if coupling.moves_kernel or coupling.block > game.m:
            return policies.greedy(self._witnessed_q(crowd, seed))
        rng = generator(seed, "local")
        rewards = np.stack([self._local_rewards(t, crowd.L[t], rng) for t in range(game.T + 1)])
        return policies.greedy(game.action_values(crowd, rewards)[1])

    def _local_rewards(self, t: int, L: FloatArray, rng: np.random.Generator) -> FloatArray:
        """The expected reward of each action, where the others move independently and only those in its state matter.

        The player can then stand in every state at once, so each pilot game tells of all of them.
        """
        game, games = self.game, min(_PILOT_GAMES, self.games_within(5e6, 1e4 / self.game.m))
        others = rng.multinomial(self.n_players - 1, L.ravel(), games).reshape(games, *L.shape)
        rewards = np.empty(others.shape)
        for a, joining in enumerate(np.eye(game.m)):
            rewards[..., a] = self._rewards(t, (others + joining) / self.n_players)[..., a]
        # Take out what is explained by a state having had more or fewer players than it should on average.
        excess = (others - (self.n_players - 1) * L).sum(axis=-1, keepdims=True)
        centred, mean = excess - excess.mean(axis=0), rewards.mean(axis=0)
        slope = (centred * (rewards - mean)).sum(axis=0) / (centred**2).sum(axis=0).clip(min=0.5)
        return mean - slope * excess.mean(axis=0)

    def _witnessed_q(self, crowd: Evaluation, seed: int) -> FloatArray:
        """Backward induction on whole games, in which an action is worth its mean over all who took it.

        That includes their own weight in the crowd, and what being in their state says of the others. The lone player
        also tries a random action, and then a random state, which counts only as far as nothing better is known.
        """
        game, games = self.game, min(_PILOT_GAMES, self.games_within(5e6, 1e4))
        rng = generator(seed, "trials")
        q, v = np.empty(game.shape), np.zeros(game.n)
        for t, counts, lone in reversed(list(self.play(crowd.policy, crowd.policy, games, derive_seed(seed, "pilot")))):
            smoothed = crowd.L[t] + (1 / (game.n * game.m) - crowd.L[t]) / self.n_players
            guess = self._q(t, smoothed[None], v)[0]
            visits = counts.sum(axis=0, dtype=np.float64)
            surprise = (counts * (self._q(t, counts / self.n_players, v) - guess)).sum(axis=0)
            counts[lone] -= 1
            for states, is_fallback in ((lone[1], False), (rng.integers(game.n, size=games), True)):
                trial = np.zeros_like(counts)
                trial[lone[0], states, rng.integers(game.m, size=games)] = 1
                weight = 1 / (1 + is_fallback * visits)
                surprise += weight * (trial * (self._q(t, (counts + trial) / self.n_players, v) - guess)).sum(axis=0)
                visits += weight * trial.sum(axis=0)
            in_state = surprise.sum(axis=1, keepdims=True) / visits.sum(axis=1, keepdims=True).clip(min=1)
            q[t] = guess + (surprise + _PRIOR_WEIGHT * in_state) / (visits + _PRIOR_WEIGHT)
            v = q[t].max(axis=1)
        return q

    def _pay(self, moment: Moment) -> FloatArray:
        rewards = self._rewards(moment.t, moment.counts / self.n_players)
        self.game.require_declared_bounds(rewards, moment.counts > 0)
        return rewards

    def _rewards(self, t: int, L: FloatArray) -> FloatArray:
        """The rewards of a batch of crowds, and 0 where nobody is there to be paid."""
        rewards = np.where(L > 0, self.game.reward(t, _marginal(L), L), 0.0)
        self.game.require_finite_rewards(t, rewards)
        return rewards

    def _kernel(self, t: int, L: FloatArray) -> Successors:
        parts = self.game.transition(t, _marginal(L), L)
        return Successors(*(np.broadcast_to(part, (len(L), *part.shape[-3:])) for part in parts))

    def _q(self, t: int, L: FloatArray, next_v: FloatArray) -> FloatArray:
        if t == self.game.T:
            return self._rewards(t, L)
        to, chances = self.game.transition(t, _marginal(L), L)
        return self._rewards(t, L) + (chances * next_v[to]).sum(axis=-3)


def _marginal(L: FloatArray) -> FloatArray:
    return np.einsum("bsa->bs", L)  # several times faster than `sum` over a short axis


def _scatter(counts: IntArray, to: IntArray, chances: FloatArray, rng: np.random.Generator) -> IntArray:
    """Split the players of each state and action over its successors, and count them by state."""
    games, n, _ = counts.shape
    game, s, a = occupied = counts.nonzero()
    moved = rng.multinomial(counts[occupied], chances[game, :, s, a].clip(0, 1))
    arrivals = np.bincount((game[:, None] * n + to[game, :, s, a]).ravel(), moved.ravel(), games * n)
    return arrivals.astype(np.int64).reshape(games, n)


@compiled
def _pick_rows(probabilities: FloatArray, uniforms: FloatArray) -> IntArray:
    chosen = np.empty(len(uniforms), np.int64)
    for i in range(len(uniforms)):
        chosen[i] = pick(probabilities[i], uniforms[i])
    return chosen
