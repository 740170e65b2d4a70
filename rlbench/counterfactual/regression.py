"""The one regression layer: every model is a linear head on a basis of standardised inputs.

`lm` is least squares on the monomials of degree two. `ridge` adds random tanh features and takes its penalties from
held-out error. `auto` may drop either group of features. `nn` learns its basis. Inputs and features have one column
per sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.types import BoolArray, FloatArray, IntArray

Kind = Literal["auto", "lm", "ridge", "nn"]
Layer = tuple[FloatArray, FloatArray]

SELECTION_FOLDS = 5
MOST_FEATURES = 300
DROPPED = 1e30  # a penalty that removes its features
JITTER = 1e-10  # of the sample size: picks the least-norm solution among collinear features
# Penalties on the (products, tanh features), tried by held-out error.
POLYNOMIAL = [(penalty, DROPPED) for penalty in (DROPPED, 3000.0, 300.0, 30.0, 1.0)]
FLEXIBLE = [(3000.0, 300.0), (300.0, 30.0), (30.0, 3.0), *((1.0, 10.0**power) for power in range(2, -4, -1))]


@dataclass(frozen=True)
class Rule:
    """The loss has settled once its relative change stays within `min_delta` for `patience` rounds."""

    patience: int
    min_delta: float


@dataclass(frozen=True)
class Method:
    """A kind of model, and how to train it if it is a network."""

    kind: Kind = "auto"
    hidden: tuple[int, ...] = (32, 32)
    epochs: int = 100
    batch_size: int | None = 128  # None: all rows at once
    learning_rate: float = 0.003
    test_size: float = 0.2  # share of individuals that validate; the best epoch on them is kept
    monitor: Rule | None = None  # warn if the validation loss has not settled by the end
    stop: Rule | None = None  # stop once it no longer falls
    device: str = "cpu"


def validated_method(
    kind: Kind,
    hidden: Sequence[int],
    epochs: int,
    batch_size: int | None,
    learning_rate: float,
    test_size: float,
    monitor: Rule | None,
    stop: Rule | None,
    device: str,
) -> Method:
    """A method that holds individuals out only if something watches them."""
    held = test_size if kind == "nn" and (monitor or stop) else 0
    if held == 1:
        raise ConfigError("a test size of 1 leaves no individual to train the network on; use a share such as 0.2")
    return Method(kind, tuple(hidden), epochs, batch_size, learning_rate, held, monitor if held else None, stop, device)


@dataclass(frozen=True)
class Samples:
    """Rows to regress: inputs (D, n), targets (n, m), and whose each row is. A NaN target is unknown."""

    inputs: FloatArray
    targets: FloatArray
    individual: IntArray

    def __getitem__(self, rows: BoolArray) -> "Samples":
        return Samples(self.inputs[:, rows], self.targets[rows], self.individual[rows])


@dataclass(frozen=True)
class Basis:
    """Maps inputs (D, n) to features (p, n): a constant, the standardised inputs, their products, a hidden layer."""

    center: FloatArray  # (D, 1)
    gain: FloatArray  # (D, 1); zero for a constant input
    reach: FloatArray  # (2, D, 1): products level off outside this range, so that they cannot run away
    pairs: IntArray  # (2, P)
    layers: tuple[Layer, ...] = ()
    relu: bool = False

    @property
    def sizes(self) -> tuple[int, int, int]:
        return 1 + len(self.center), self.pairs.shape[1], len(self.layers[-1][1]) if self.layers else 0

    def standardise(self, inputs: FloatArray) -> FloatArray:
        return (inputs - self.center) * self.gain

    def __call__(self, inputs: FloatArray) -> FloatArray:
        linear, products, _ = sizes = self.sizes
        require_memory(24 * sum(sizes) * inputs.shape[1], "the regression's features", "use fewer rows or columns")
        features = np.empty((sum(sizes), inputs.shape[1]))
        features[0] = 1
        features[1:linear] = hidden = self.standardise(inputs)
        if products:
            bounded = np.minimum(np.maximum(hidden, self.reach[0]), self.reach[1])
            np.multiply(bounded[self.pairs[0]], bounded[self.pairs[1]], out=features[linear : linear + products])
        for weights, bias in self.layers:
            hidden = weights @ hidden
            hidden += bias
            hidden = np.maximum(hidden, 0, out=hidden) if self.relu else np.tanh(hidden, out=hidden)
        if self.layers:
            features[linear + products :] = hidden
        return features

    def penalties(self, products: float, hidden: float) -> FloatArray:
        """One penalty a feature. The constant and the linear terms are free."""
        return np.repeat([0.0, products, hidden], self.sizes)

    def pruned(self, penalties: FloatArray) -> "Basis":
        """Drop the last groups of features if all of `penalties` (..., p) remove them."""
        used = (penalties < DROPPED).reshape(-1, penalties.shape[-1]).any(axis=0).sum()
        if used > sum(self.sizes[:2]):
            return self
        return replace(self, layers=(), pairs=self.pairs[:, : used - self.sizes[0]])


@dataclass(frozen=True)
class Model:
    basis: Basis
    weights: FloatArray  # (p, m), in the targets' own units

    def __call__(self, inputs: FloatArray) -> FloatArray:
        """Predict (n, m), a slice at a time so that the features stay in the processor's cache."""
        step = max(256, 2**16 // len(self.weights))
        slices = range(0, max(inputs.shape[1], 1), step)
        return np.concatenate([self.basis(inputs[:, at : at + step]).T @ self.weights for at in slices])

    @property
    def name(self) -> str:
        if self.basis.layers:
            return "network" if self.basis.relu else "quadratic with tanh features"
        return "quadratic" if self.basis.pairs.size else "linear"


def linear_basis(inputs: FloatArray) -> Basis:
    center, spread = inputs.mean(axis=1, keepdims=True), inputs.std(axis=1, keepdims=True)
    gain = 1 / np.where(spread > 1e-13 * np.abs(center), spread, np.inf)
    return Basis(center, gain, np.array([-np.inf, np.inf]).reshape(2, 1, 1), np.empty((2, 0), dtype=np.int64))


def make_basis(
    kind: Kind, inputs: FloatArray, rng: np.random.Generator, width: int = 16, most: int = MOST_FEATURES
) -> Basis:
    """The fixed basis of a closed-form model, with `width` tanh features for each input.

    Except under `lm`, there are about `most` products at most, and half as many tanh features.
    """
    basis = linear_basis(inputs)
    standard = basis.standardise(inputs)
    low, high = standard.min(axis=1, keepdims=True), standard.max(axis=1, keepdims=True)
    binary = ((standard == low) | (standard == high)).all(axis=1)
    left, right = pairs = np.array(np.triu_indices(len(inputs)))
    # The product of two indicators is linear in them unless all four combinations occur.
    flags = ((standard == high) & binary[:, None]).astype(np.float64)
    both, each = (flags @ flags.T)[left, right], flags.sum(axis=1)
    cells = [both, each[left] - both, each[right] - both, inputs.shape[1] - each[left] - each[right] + both]
    useful = ~(binary[left] & binary[right]) | (np.min(cells, axis=0) > 0)
    if kind == "lm":
        require_memory(80 * int(useful.sum()) ** 2, "a quadratic model", "use the model auto, or fewer columns")
        return replace(basis, pairs=pairs[:, useful])
    for fewer in (binary[left] | binary[right] | (left == right), left == right):
        useful = useful & fewer if useful.sum() > most else useful
    count = min(width * (1 + len(inputs)), most // 2)
    # Gentle to sharp bends, each placed on a point of the data. Half of them follow one input, as a spline would.
    slopes = rng.standard_normal((count, len(inputs))) * np.geomspace(0.5, 3, count)[:, None] / np.sqrt(len(inputs))
    anchors = standard[:, rng.integers(standard.shape[1], size=count)].T
    for axis, rows in zip(
        np.flatnonzero(~binary), np.array_split(np.arange(0, count, 2), max((~binary).sum(), 1)), strict=False
    ):
        first, last = np.quantile(standard[axis], [0.002, 0.998])
        knots = np.linspace(first, last, len(rows) + 2)[1:-1]
        slopes[rows], anchors[rows, axis] = 0, knots
        slopes[rows, axis] = np.clip(len(rows) / 10, 1, 3)
    layer = (slopes, -(slopes * anchors).sum(axis=1, keepdims=True))
    reach = np.stack([low - (high - low) / 4, high + (high - low) / 4])
    return replace(basis, reach=reach, pairs=pairs[:, useful], layers=(layer,))


def group_products(left: FloatArray, right: FloatArray, group: IntArray, groups: int) -> FloatArray:
    """Sum the outer products of the columns of (p, n) and (q, n) within each group: (groups, p, q)."""
    order = np.argsort(group, kind="stable")
    members = np.split(order, np.searchsorted(group[order], np.arange(1, groups)))
    return np.stack([left[:, rows] @ right[:, rows].T for rows in members])


def penalised(gram: FloatArray, penalties: FloatArray) -> FloatArray:
    system, diagonal = gram.copy(), np.arange(len(penalties))
    system[..., diagonal, diagonal] += penalties + JITTER * (gram[..., 0, :1] + 1)
    return system


def ridge_solve(gram: FloatArray, right: FloatArray, penalties: FloatArray) -> FloatArray:
    """Solve (gram + diag(penalties)) w = right over any leading axes. Dropped features come last, and get zeros."""
    used, weights = slice(int((penalties < DROPPED).sum())), np.zeros(right.shape)
    weights[..., used, :] = np.linalg.solve(penalised(gram[..., used, used], penalties[used]), right[..., used, :])
    return weights


@dataclass(frozen=True)
class Moments:
    """The normal equations of each group of individuals. A fit to any weighting of the groups needs only these."""

    gram: FloatArray  # (G, p, p)
    cross: FloatArray  # (G, p, m)

    @classmethod
    def of(cls, features: FloatArray, targets: FloatArray, group: IntArray, groups: int) -> "Moments":
        both = group_products(features, np.vstack([features, targets.T]), group, groups)
        return cls(both[..., : len(features)].copy(), both[..., len(features) :].copy())

    def solve(self, weightings: FloatArray, penalties: FloatArray) -> FloatArray:
        """Fit each of (S, G) weightings, with (m, p) penalties: weights (S, p, m)."""
        gram, cross = np.tensordot(weightings, self.gram, 1), np.tensordot(weightings, self.cross, 1)
        weights = np.empty(cross.shape)
        for own in {row.tobytes(): row for row in penalties}.values():
            alike = (penalties == own).all(axis=1)  # such targets share one factorisation
            weights[..., alike] = ridge_solve(gram, cross[..., alike], own)
        return weights

    def held_out_loss(self, penalties: FloatArray) -> FloatArray:
        """(G, m): each group's squared error under the fit to the others, less its targets' sum of squares."""
        weights = ridge_solve(self.gram.sum(axis=0) - self.gram, self.cross.sum(axis=0) - self.cross, penalties)
        return (weights * (self.gram @ weights - 2 * self.cross)).sum(axis=1)


def choose_penalties(
    kind: Kind, basis: Basis, features: FloatArray, samples: Samples, parts: IntArray | None = None
) -> FloatArray:
    """Pick each target's penalties (m, p) by cross-validation over individuals.

    Rows of different `parts` get separate heads under one choice. The tanh features must win by a standard error.
    """
    if kind == "lm":
        return np.zeros((samples.targets.shape[1], len(features)))
    parts = np.zeros_like(samples.individual) if parts is None else parts
    count = int(parts.max()) + 1
    group = parts * SELECTION_FOLDS + samples.individual % SELECTION_FOLDS
    moments = Moments.of(features, samples.targets - samples.targets.mean(axis=0), group, count * SELECTION_FOLDS)
    by_part = [
        Moments(*pair) for pair in zip(np.split(moments.gram, count), np.split(moments.cross, count), strict=True)
    ]
    simple = len(POLYNOMIAL) * (kind == "auto")
    candidates = np.array([basis.penalties(*pair) for pair in POLYNOMIAL[:simple] + FLEXIBLE])
    losses = np.array([sum(part.held_out_loss(penalties) for part in by_part) for penalties in candidates])
    best = simple + losses[simple:].sum(axis=1).argmin(axis=0)
    if simple:
        plain, outputs = losses[:simple].sum(axis=1).argmin(axis=0), np.arange(losses.shape[2])
        gain = losses[plain, :, outputs] - losses[best, :, outputs]
        negligible = 1e-6 * samples.targets.var(axis=0) * len(samples.targets)
        best = np.where(gain.sum(axis=1) > gain.std(axis=1, ddof=1) * SELECTION_FOLDS**0.5 + negligible, best, plain)
    return candidates[best]


def validation_rows(individual: IntArray, share: float) -> BoolArray:
    """An evenly spread `share` of the individuals, whatever their order; none if that would leave either side empty."""
    held = (individual + 1) * 0.6180339887498949 % 1 < share
    return held if not held.all() else ~held


def fit_models(
    jobs: Sequence[tuple[Method, Samples]], group: IntArray, weightings: FloatArray, rng: np.random.Generator
) -> list[list[Model]]:
    """Fit every job once for each of (S, G) weightings of the individuals' groups. Returns models[job][weighting].

    Networks take any positive weight as 1, and those with the same settings are trained side by side.
    """
    fitted: dict[int, list[Model]] = {}
    for method in dict.fromkeys(method for method, _ in jobs):
        own = {index: samples for index, (other, samples) in enumerate(jobs) if other == method}
        if method.kind != "nn":
            fitted |= {index: _fit_heads(method.kind, rows, group, weightings, rng) for index, rows in own.items()}
            continue
        from rlbench.counterfactual.networks import train_networks

        subsets = [rows[weights[group[rows.individual]] > 0] for rows in own.values() for weights in weightings]
        networks = iter(train_networks(method, subsets, rng))
        fitted |= {index: [next(networks) for _ in weightings] for index in own}
    return [fitted[index] for index in range(len(jobs))]


def fit_model(method: Method, samples: Samples, rng: np.random.Generator) -> Model:
    """Fit one model to all the rows."""
    one_group = np.zeros(samples.individual.max() + 1, dtype=np.int64)
    ((model,),) = fit_models([(method, samples)], one_group, np.ones((1, 1)), rng)
    return model


def _fit_heads(
    kind: Kind, samples: Samples, group: IntArray, weightings: FloatArray, rng: np.random.Generator
) -> list[Model]:
    basis = make_basis(kind, samples.inputs, rng)
    features = basis(samples.inputs)
    penalties = choose_penalties(kind, basis, features, samples)
    basis = basis.pruned(penalties)
    return refit_heads(basis, features[: sum(basis.sizes)], penalties, samples, group, weightings)


def refit_heads(
    basis: Basis, features: FloatArray, penalties: FloatArray, samples: Samples, group: IntArray, weightings: FloatArray
) -> list[Model]:
    """Fit one linear head on a fixed basis for each weighting of the groups."""
    offset = samples.targets.mean(axis=0)
    moments = Moments.of(features, samples.targets - offset, group[samples.individual], weightings.shape[1])
    heads = moments.solve(weightings, penalties[:, : len(features)])
    heads[:, 0] += offset
    return [Model(basis, head) for head in heads]


def average(models: Sequence[Model]) -> tuple[Model, ...]:
    """Models whose mean prediction is that of `models`: a single one if they share their basis."""
    if all(model.basis is models[0].basis for model in models):
        return (Model(models[0].basis, np.mean([model.weights for model in models], axis=0)),)
    return tuple(models)
