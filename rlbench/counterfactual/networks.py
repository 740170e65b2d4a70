"""Train many small ReLU networks side by side, as one stack of batched matrix products."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.optim.adam import adam

from rlbench.core.devices import torch_device
from rlbench.core.errors import RunError
from rlbench.core.memory import require_memory
from rlbench.core.types import FloatArray
from rlbench.counterfactual.regression import Basis, Method, Model, Rule, Samples, linear_basis, validation_rows

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


def train_networks(method: Method, jobs: Sequence[Samples], rng: np.random.Generator) -> list[Model]:
    """Fit one network to each job by Adam on the squared error of standardised inputs and targets."""
    bases = [linear_basis(job.inputs) for job in jobs]
    scales = [_target_scale(job.targets) for job in jobs]
    widths = [len(jobs[0].inputs), *method.hidden, max(job.targets.shape[1] for job in jobs)]
    size = sum(a * b for a, b in itertools.pairwise(widths)) + sum(widths) * max(len(job.targets) for job in jobs)
    require_memory(24 * len(jobs) * size, "the networks", "use fewer hidden units")
    tables = [_table(*parts, widths[-1]) for parts in zip(jobs, bases, scales, strict=True)]
    held = [validation_rows(job.individual, method.test_size) for job in jobs]
    train = [table[~rows] for table, rows in zip(tables, held, strict=True)]
    # A network with nobody to validate on is watched on its training rows.
    watched = [table[rows] if rows.any() else table for table, rows in zip(tables, held, strict=True)]
    parameters = _train(method, widths, train, watched if method.test_size else None, rng)
    return [
        _export([array[index] for array in parameters], basis, *scale)
        for index, (basis, scale) in enumerate(zip(bases, scales, strict=True))
    ]


def _target_scale(targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    known = np.ma.masked_invalid(targets)
    return known.mean(axis=0).filled(0), known.std(axis=0).filled(0)


def _table(job: Samples, basis: Basis, scale: tuple[FloatArray, FloatArray], outputs: int) -> FloatArray:
    """Rows of [inputs, targets, which targets count], widened to the stack's number of outputs."""
    targets = np.full((len(job.targets), outputs), np.nan)
    targets[:, : job.targets.shape[1]] = (job.targets - scale[0]) / np.where(scale[1] > 0, scale[1], 1)
    return np.hstack([basis.standardise(job.inputs).T, np.nan_to_num(targets), ~np.isnan(targets)])


def _stack(tables: Sequence[FloatArray], device: torch.device) -> torch.Tensor:
    """Pad to one length with rows that do not count."""
    stack = np.zeros((len(tables), max(map(len, tables)), tables[0].shape[1]), dtype=np.float32)
    for padded, table in zip(stack, tables, strict=True):
        padded[: len(table)] = table
    return torch.from_numpy(stack).to(device)


def _forward(parameters: Sequence[torch.Tensor], inputs: torch.Tensor) -> list[torch.Tensor]:
    """The inputs, each hidden layer's activations, and the outputs."""
    layers = [inputs]
    for index in range(0, len(parameters), 2):
        layers.append(torch.baddbmm(parameters[index + 1], layers[-1].relu_() if index else inputs, parameters[index]))
    return layers


def _backward(
    parameters: Sequence[torch.Tensor],
    layers: Sequence[torch.Tensor],
    slope: torch.Tensor,
    gradients: Sequence[torch.Tensor],
) -> None:
    """Fill `gradients`, given the loss's slope at the outputs. On networks this small autograd costs more than this."""
    for depth in reversed(range(len(parameters) // 2)):
        torch.bmm(layers[depth].mT, slope, out=gradients[2 * depth])
        torch.sum(slope, 1, keepdim=True, out=gradients[2 * depth + 1])
        if depth:
            slope = torch.bmm(slope, parameters[2 * depth].mT).mul_(layers[depth].sign())


def _views(flat: torch.Tensor, like: Sequence[FloatArray]) -> list[torch.Tensor]:
    return [part.view(array.shape) for part, array in zip(flat.split([a.size for a in like]), like, strict=True)]


@torch.inference_mode()
def _train(
    method: Method,
    widths: list[int],
    train: Sequence[FloatArray],
    watched: Sequence[FloatArray] | None,
    rng: np.random.Generator,
) -> list[FloatArray]:
    device, columns = torch_device(method.device), [widths[0], widths[-1], widths[-1]]
    start = [
        array
        for into, out in itertools.pairwise(widths)
        for array in (rng.uniform(-1, 1, (len(train), into, out)) / into**0.5, np.zeros((len(train), 1, out)))
    ]
    # All weights lie in one vector, and so do their gradients and moments, so that Adam makes a single pass.
    flat = torch.tensor(np.concatenate([array.ravel() for array in start]), dtype=torch.float32, device=device)
    gradient, first, second = (torch.zeros_like(flat) for _ in range(3))
    parameters, gradients, best = (_views(vector, start) for vector in (flat, gradient, flat.clone()))
    steps = [torch.zeros((), device=device)]
    data, validation = _stack(train, device), None if watched is None else _stack(watched, device)
    batch_size = min(method.batch_size or data.shape[1], data.shape[1])
    losses = np.empty((0, len(train)))
    running, lowest = np.ones(len(train), dtype=bool), np.full(len(train), np.inf)
    for _ in range(method.epochs):
        shuffled = data if batch_size == data.shape[1] else data[:, torch.from_numpy(rng.permutation(data.shape[1]))]
        for inputs, targets, counts in zip(*(c.split(batch_size, 1) for c in shuffled.split(columns, 2)), strict=True):
            *layers, predicted = _forward(parameters, inputs)
            _backward(parameters, layers, predicted.sub_(targets).mul_(counts), gradients)  # half the squared error
            adam([flat], [gradient], [first], [second], [], steps, lr=method.learning_rate, **_ADAM)
        if validation is None:
            continue
        inputs, targets, counts = validation.split(columns, 2)
        loss = _forward(parameters, inputs)[-1].sub_(targets).square_().mul_(counts).sum(dim=(1, 2)).cpu().numpy()
        if (better := running & (loss < lowest)).any():
            lowest[better], chosen = loss[better], torch.from_numpy(better).to(device)[:, None, None]
            best = [torch.where(chosen, new, old) for new, old in zip(parameters, best, strict=True)]
        losses = np.vstack([losses, loss])
        if method.stop:
            running &= ~_settled(losses, method.stop, signed=True)
            if not running.any():
                break
    if method.monitor and (running & ~_settled(losses, method.monitor, signed=False)).any():
        warnings.warn("the validation loss had not settled by the last epoch; try more epochs", stacklevel=2)
    kept = [p.cpu().numpy().astype(np.float64) for p in (parameters if validation is None else best)]
    if not all(np.isfinite(array).all() for array in kept) or (validation is not None and np.isinf(lowest).any()):
        raise RunError(f"training the network diverged; lower the learning rate from {method.learning_rate}")
    return kept


def _settled(losses: FloatArray, rule: Rule, signed: bool) -> np.ndarray:
    recent = losses[-rule.patience - 1 :]
    fall = recent[:-1] - recent[1:]
    small = (fall if signed else np.abs(fall)) <= rule.min_delta * recent[:-1]
    return np.logical_and(small.all(axis=0), len(recent) > rule.patience)


def _export(parameters: list[FloatArray], basis: Basis, offset: FloatArray, spread: FloatArray) -> Model:
    """Turn a network into a basis and a head, which predict without torch."""
    *hidden, weights, bias = parameters
    layers = tuple((w.T.copy(), b.T.copy()) for w, b in zip(hidden[::2], hidden[1::2], strict=True))
    skipped = np.zeros((len(basis.center) if layers else 0, bias.shape[1]))
    head = np.vstack([bias, skipped, weights])[:, : len(offset)] * spread
    head[0] += offset
    return Model(replace(basis, layers=layers, relu=True), head)
