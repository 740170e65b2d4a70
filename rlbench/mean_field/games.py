"""The ten built-in games. Each is written once, in sparse form, for NumPy and torch and for any leading axes."""

import math
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Lt

from rlbench.core.errors import ConfigError
from rlbench.core.types import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import checked
from rlbench.mean_field import parts
from rlbench.mean_field.arrays import Array, namespace, to_numpy
from rlbench.mean_field.definition import Definition, FlatKernel, FlatReward, Successors, Time, require_room

Seed = Annotated[int, Ge(0), Lt(2**32)]


@checked
def beach_bar(
    T: NonNegativeInt = 2,
    n: PositiveInt = 4,
    bar_loc: NonNegativeInt = 2,
    log_eps: PositiveFloat = 1e-20,
    p_still: Probability = 0.5,
    mu0: Any = "uniform",
) -> Definition:
    """A crowd that wants to be near the bar and away from each other (Perrin et al. 2020).

    Actions go left, stay and go right. The distance to the bar wraps around the beach, but moves stop at its ends.
    """
    if bar_loc >= n:
        raise ConfigError(f"bar_loc must be one of the n={n} places, 0 to {n - 1}, got {bar_loc}")
    require_room(T, (n,), (3,), 3)
    place, move = np.arange(n)[:, None], np.arange(-1, 2)
    distance = abs(place - bar_loc)
    table = -np.minimum(distance, n - distance) - abs(move) / n
    reward = parts.crowd_averse(table, T, lambda mu: namespace(mu).log(mu + log_eps))
    drift = (1 - p_still) / 2
    kernel = parts.fixed_kernel((place + move + move[:, None, None]).clip(0, n - 1), (drift, p_still, drift))
    return Definition(T, (n,), (3,), parts.first_population(mu0, (n,)), n, reward, kernel)


@checked
def building_evacuation(
    T: NonNegativeInt = 3,
    n_floor: PositiveInt = 5,
    floor_l: PositiveInt = 10,
    floor_w: PositiveInt = 10,
    log_eps: PositiveFloat = 1e-20,
    eta: float = 1.0,
    evac_r: float = 10.0,
    mu0: Any = "uniform",
) -> Definition:
    """A crowd that wants to reach the ground floor without jostling (Pérolat et al. 2021).

    Four actions walk. The fifth goes down a floor at (0, 0) and the sixth up at the far corner; elsewhere they wait.
    """
    S = (n_floor, floor_l, floor_w)
    require_room(T, S, (6,), 1)
    floor, x, y = np.indices(S).reshape(3, -1, 1)
    action = np.arange(6)
    down = (action == 4) & (x == 0) & (y == 0)
    up = (action == 5) & (x == floor_l - 1) & (y == floor_w - 1)
    moved = (floor + up - down, x + np.array([1, -1, 0, 0, 0, 0]), y + np.array([0, 0, -1, 1, 0, 0]))
    kernel = parts.fixed_kernel(np.ravel_multi_index(moved, S, mode="clip")[None])
    table = evac_r * (floor == 0) + np.zeros(6)
    reward = parts.crowd_averse(table, T, lambda mu: eta * namespace(mu).log(mu.clip(min=log_eps)))
    return Definition(T, S, (6,), parts.first_population(mu0, S), evac_r - eta * math.log(log_eps), reward, kernel)


@checked
def conservative_treasure_hunting(
    T: NonNegativeInt = 5,
    n: PositiveInt = 3,
    r: tuple[float, ...] | float = (1.0, 1.0, 1.0),
    c: tuple[NonNegativeFloat, ...] | NonNegativeFloat = (1.0, 1.0, 1.0, 1.0, 1.0),
    mu0: Any = "uniform",
) -> Definition:
    """Hunters who are paid, and keep their way, only where the whole crowd stays with them (Guo, Hu, Zhang 2022)."""
    require_room(T, (n,), (n,), (T + 1) * n)
    treasure = parts.one_each(r, n, "r", "n")
    confusion = np.append(0.0, parts.one_each(c, T, "c", "T")).reshape(-1, 1, 1, 1)
    pay = (np.arange(T + 1) > 0)[:, None, None] * np.diag(treasure)
    states, intended = parts.any_state(n, n), np.eye(n)[:, None, :]

    def scatter(L: Array) -> Array:
        """(..., n, 1): the squared distance from L to a crowd that all stays at s."""
        return ((L * L).sum((-2, -1))[..., None] - 2 * L.diagonal(0, -2, -1) + 1)[..., None]

    def reward(t: Time, mu: Array, L: Array) -> Array:
        return namespace(L).asarray(pay[t]) * (1 - scatter(L) / 2)

    def transition(t: Time, mu: Array, L: Array) -> Successors:
        xp = namespace(L)
        stray = xp.asarray(confusion[t]) * scatter(L)[..., None, :, :]
        return Successors(states, (stray + xp.asarray(intended)) / (1 + n * stray))

    rewards = FlatReward(reward, lambda share: (min(pay.min(), 0.0), max(pay.max(), 0.0)))
    return Definition(T, (n,), (n,), parts.first_population(mu0, (n,)), treasure.max(), rewards, FlatKernel(transition))


@checked
def crowd_motion(
    T: NonNegativeInt = 3,
    torus_l: PositiveInt = 20,
    torus_w: PositiveInt = 20,
    loc_change_freq: PositiveInt = 2,
    c: float = 10.0,
    log_eps: PositiveFloat = 1e-10,
    p_still: Probability = 0.5,
    seed: Seed = 0,
    mu0: Any = "uniform",
) -> Definition:
    """The beach bar on a grid, with a bar that wanders (Pérolat et al. 2021). Moves stop at the edges."""
    S = (torus_l, torus_w)
    require_room(T, S, (5,), 5)
    place = np.indices(S).reshape(2, -1)
    distance = abs(place - _bar_path(T, S, loc_change_freq, seed)[:, :, None]).sum(axis=1)
    table = c * (1 - distance[..., None] / (torus_l + torus_w)) + np.zeros(5)
    reward = parts.crowd_averse(table, T, lambda mu: namespace(mu).log(mu + log_eps))
    move = np.array([[1, -1, 0, 0, 0], [0, 0, 1, -1, 0]])
    moved = place[:, None, :, None] + move[:, None, None, :] + move[:, :, None, None]
    kernel = parts.fixed_kernel(np.ravel_multi_index(moved, S, mode="clip"), [(1 - p_still) / 4] * 4 + [p_still])
    return Definition(T, S, (5,), parts.first_population(mu0, S), c - math.log(log_eps), reward, kernel)


def _bar_path(T: int, S: tuple[int, int], period: int, seed: int) -> np.ndarray:
    """(T + 1, 2) places. Every `period` steps the bar moves along a random diagonal, unless that leaves the grid."""
    steps = iter(2 * (parts.random_words(seed, 2 * T) % 2).reshape(T, 2) - 1)
    path = [np.array(S) // 2]
    for t in range(1, T + 1):
        wanted = path[-1] if t % period else path[-1] + next(steps)
        path.append(wanted if np.all((wanted >= 0) & (wanted < S)) else path[-1])
    return np.array(path)


@checked
def equilibrium_price(
    T: NonNegativeInt = 4,
    s_inv: NonNegativeInt = 3,
    Q: NonNegativeInt = 2,
    H: NonNegativeInt = 2,
    d: PositiveFloat = 1.0,
    e0: PositiveFloat = 1.0,
    sigma: PositiveFloat = 1.0,
    c: tuple[float, ...] | float = (1.0, 1.0, 1.0, 1.0, 1.0),
    mu0: Any = "uniform",
) -> Definition:
    """Firms that choose how much to sell and to restock, at a price that falls with supply (Guo et al.)."""
    S, A = (s_inv + 1,), (Q + 1, H + 1)
    require_room(T, S, A, 1)
    c0, c1, c2, c3, c4 = parts.one_each(c, 5, "c", "c0..c4")
    stock, (sold, restocked) = np.arange(s_inv + 1)[:, None], np.indices(A).reshape(2, -1)
    cost = c0 * sold + c1 * sold**2 + c2 * restocked + (c2 + c3) * (sold - stock).clip(min=0) + c4 * stock
    quantity = sold.astype(np.float64)
    if math.log(d / e0) / sigma > 600:
        raise ConfigError(f"the highest price, (d / e0) ** (1 / sigma), overflows; raise sigma from {sigma:g}")

    def price(supply: Array) -> Array:
        return (d / (e0 + supply)) ** (1 / sigma)

    def reward(t: Time, mu: Array, L: Array) -> Array:
        xp = namespace(L)
        q = xp.asarray(quantity)
        return price((L @ q).sum(-1)[..., None, None]) * q - xp.asarray(cost)

    rewards = FlatReward(reward, lambda share: ((price(Q) * sold - cost).min(), (price(0) * sold - cost).max()))
    kernel = parts.fixed_kernel(((stock - sold).clip(min=0) + restocked).clip(max=s_inv)[None])
    r_max = (price(0) + c0 + c1 * Q + c2 + c3) * Q + c2 * H + c4 * s_inv
    return Definition(T, S, A, parts.first_population(mu0, S), r_max, rewards, kernel)


@checked
def left_right(mu0: Any = (1.0, 0.0, 0.0)) -> Definition:
    """One choice between two crowded sides, of which the right costs twice as much (Cui, Koeppl 2021)."""
    reward = parts.linear_in_states(np.diag([0.0, -1.0, -2.0]), 2)
    kernel = parts.fixed_kernel(parts.full([1, 2], (1, 3, 2)))
    return Definition(1, (3,), (2,), parts.first_population(mu0, (3,)), 2, reward, kernel)


@checked
def linear_quadratic(
    T: NonNegativeInt = 3,
    el: NonNegativeInt = 5,
    m: NonNegativeInt = 2,
    sigma: NonNegativeFloat = 3.0,
    delta: NonNegativeFloat = 0.1,
    k: float = 1.0,
    q: float = 0.01,
    kappa: float = 0.5,
    c_term: float = 1.0,
    mu0: Any = "uniform",
) -> Definition:
    """Players on a line who pay to steer and to stray from the crowd's mean (Perrin et al. 2020).

    Positions are rounded, so the kernel jumps with the mean and an exact equilibrium need not exist.
    """
    S, A = (2 * el + 1,), (2 * m + 1,)
    require_room(T, S, A, 7 * (T + 1))
    if max(sigma, delta, abs(k), abs(q)) > 1e30:
        raise ConfigError(f"sigma, delta, k and q must be at most 1e30 in size, got {(sigma, delta, k, q)}")
    x, u = np.arange(-el, el + 1.0), np.arange(-m, m + 1.0)
    noise = np.arange(-3.0, 4.0)[:, None, None]
    weights = np.exp(-((sigma * noise) ** 2) / 2)
    chances = parts.full(weights / weights.sum(), (7, *S, *A))
    without_mean = x[:, None] + (u - k * x[:, None]) * delta + sigma * sigma * noise * math.sqrt(delta)
    running = (np.arange(T + 1) < T)[:, None, None]
    # The reward is a polynomial in the gap from a player to the mean.
    constant, slope = running * -delta * u**2 / 2, running * delta * q * u
    curvature = np.where(running, delta * kappa, c_term) / 2

    def reward(t: Time, mu: Array, L: Array) -> Array:
        xp = namespace(L)
        gap = ((mu @ xp.asarray(x))[..., None] - xp.asarray(x))[..., None]
        return xp.asarray(constant[t]) + gap * (xp.asarray(slope[t]) - gap * xp.asarray(curvature[t]))

    def transition(t: Time, mu: Array, L: Array) -> Successors:
        target = without_mean + (k * delta * (to_numpy(mu) @ x))[..., None, None, None]
        # The defaults land exactly halfway between places, where rounding noise would otherwise choose the side.
        place = target.round(9).round()
        # Unlike clip, these turn even a NaN into a state, which the compiled passes take on trust.
        return Successors((np.fmin(np.fmax(place, -el), el) + el).astype(np.int64), chances)

    widest = 2.0 * el
    low = (constant - abs(slope) * widest - curvature.clip(min=0) * widest**2).min()
    high = max(0.0, delta * (q * q - kappa), -c_term) * widest**2 / 2
    r_max = delta * (m**2 / 2 + 2 * q * m * el + 2 * kappa * el**2)
    rewards = FlatReward(reward, lambda share: (low, high))
    return Definition(T, S, A, parts.first_population(mu0, S), r_max, rewards, FlatKernel(transition))


@checked
def random_linear(
    T: NonNegativeInt = 3, n: PositiveInt = 5, m: NonNegativeFloat = 10.0, seed: Seed = 0, mu0: Any = "uniform"
) -> Definition:
    """Rewards, and the logits of transitions, that are random affine functions of the mean field."""
    require_room(T, (n,), (n,), (T + 2) * n)
    if m > 1e30:
        raise ConfigError(f"m must be at most 1e30, as the matrices are drawn in float32; got {m:g}")
    uniform = (parts.random_words(seed, 2 * n**2 + 2 * n**3) % 2**24 / 2**24).astype(np.float32)
    draws = (2 * m * uniform - m).astype(np.float64)
    (r1, r2), (p1, p2) = draws[: 2 * n**2].reshape(2, n, n), draws[2 * n**2 :].reshape(2, n * n, n)
    states = parts.any_state(n, n)

    def reward(t: Time, mu: Array, L: Array) -> Array:
        xp = namespace(L)
        return xp.asarray(r1) @ L + xp.asarray(r2)

    def transition(t: Time, mu: Array, L: Array) -> Successors:
        xp = namespace(L)
        logits = (xp.asarray(p1) @ L + xp.asarray(p2)).reshape(*L.shape[:-2], n, n, n)
        # Logits lie within ±2m, so only a large m needs the shift that keeps their exponentials finite.
        weights = xp.exp(logits if m < 300 else logits - xp.amax(logits, axis=-3, keepdims=True))
        return Successors(states, weights / weights.sum(-3, keepdims=True))

    low, high = (r1.min(1).clip(max=0) + r2.min(1)).min(), (r1.max(1).clip(min=0) + r2.max(1)).max()
    rewards = FlatReward(reward, lambda share: (low, high))
    return Definition(T, (n,), (n,), parts.first_population(mu0, (n,)), 2 * m, rewards, FlatKernel(transition))


@checked
def rock_paper_scissors(T: NonNegativeInt = 1, mu0: Any = (1.0, 0.0, 0.0, 0.0)) -> Definition:
    """Rock, paper and scissors against the crowd, with uneven stakes (Cui, Koeppl 2021). State 0 is the start."""
    reward = parts.linear_in_states(np.array([[0.0, 0, 0, 0], [0, 0, -1, 2], [0, 4, 0, -2], [0, -3, 6, 0]]), 3)
    kernel = parts.fixed_kernel(parts.full([1, 2, 3], (1, 4, 3)))
    return Definition(T, (4,), (3,), parts.first_population(mu0, (4,)), 6, reward, kernel)


@checked
def susceptible_infected(T: NonNegativeInt = 50, mu0: Any = (0.4, 0.6)) -> Definition:
    """An epidemic in which the healthy (state 0) go out (action 0) or pay to keep their distance (Cui, Koeppl 2021)."""
    require_room(T, (2,), (2,), 2 * T)
    states = parts.any_state(2, 2)
    with_nobody_ill, contagion = np.zeros((2, 2, 2, 2))
    with_nobody_ill[0, 0], with_nobody_ill[0, 1], with_nobody_ill[1, 1] = 1.0, 0.3, 0.7
    contagion[:, 0, 0] = -0.81, 0.81
    table = np.array([[0.0, -0.5], [-1.0, -1.5]])

    def reward(t: Time, mu: Array, L: Array) -> Array:
        return namespace(L).asarray(table) + 0 * L

    def transition(t: Time, mu: Array, L: Array) -> Successors:
        xp = namespace(L)
        return Successors(states, xp.asarray(with_nobody_ill) + xp.asarray(contagion) * mu[..., 1, None, None, None])

    rewards = FlatReward(reward, lambda share: (-1.5, 0.0))
    return Definition(T, (2,), (2,), parts.first_population(mu0, (2,)), 1.5, rewards, FlatKernel(transition))
