"""The objectives. Each maps a `Batch` to a scalar, and is 0 on every batch at an exact solution."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.dag.batch import Batch

Loss = Callable[[Batch], Tensor]


def log_z_estimates(batch: Batch) -> Tensor:
    """(B,) ζ = log R(x) + Σ log P_B - Σ log P_F, which is log Z on every trajectory of an exact solution."""
    return batch.log_reward + batch.total(batch.log_pb - batch.log_pf)


def balance_residuals(batch: Batch, log_flow: Tensor) -> Tensor:
    """(T,) δ = log F(s) P_F(s'|s) - log F(s') P_B(s|s'), where the flow after a stop is the reward."""
    return log_flow + batch.log_pf - batch.following(log_flow, batch.log_reward) - batch.log_pb


def tb(batch: Batch) -> Tensor:
    """Trajectory balance: Malkin et al. (2022)."""
    return torch.nn.functional.mse_loss(log_z_estimates(batch), batch.log_z.expand(len(batch)))


def vargrad(batch: Batch) -> Tensor:
    """The variance of ζ over the batch: Richter et al. (2020)."""
    if len(batch) < 2:
        raise ConfigError("vargrad takes a variance over the batch, so batch_size must be at least 2")
    return log_z_estimates(batch).var(correction=0)


def db(batch: Batch) -> Tensor:
    """Detailed balance: Bengio et al. (2023)."""
    return balance_residuals(batch, batch.log_flow).square().mean()


def fl_db(batch: Batch) -> Tensor:
    """Forward-looking detailed balance, which learns only what the potential leaves of log F: Pan et al. (2023)."""
    return balance_residuals(batch, batch.log_flow + batch.potential).square().mean()


def subtb(batch: Batch, lam: float = 0.9) -> Tensor:
    """Sub-trajectory balance, weighting a segment of k transitions by λ^k: Madan et al. (2023)."""
    # A segment's residual is c_j - c_i for the prefix sums c. Expanding Σ w_ij (c_j - c_i)² leaves two matrix
    # products in place of a (B, L, L) tensor; double precision absorbs the cancellation.
    residuals = batch.padded(balance_residuals(batch, batch.log_flow)).double()
    size = residuals.shape[1] + 1
    require_memory(32 * size**2, f"subtb on a trajectory of {size - 1:,} actions", "use tb or db")
    position = torch.arange(size, device=residuals.device)
    within = (position <= batch.lengths[:, None]).double()
    sums = torch.nn.functional.pad(residuals.cumsum(1), (1, 0)) * within
    powers = lam ** (position.double() - (1 if lam <= 1 else size / 2))  # any common factor cancels
    weights = powers[(position - position[:, None]).abs()].fill_diagonal_(0)
    reach = within @ weights
    return (2 * (sums * (sums * reach - sums @ weights)).sum(1) / (reach * within).sum(1)).mean()


def flow_mismatches(batch: Batch) -> tuple[Tensor, Tensor]:
    """Squared log ratios of inflow to outflow at each visit, and of stop flow to reward at each end."""
    return (batch.log_inflow - batch.log_outflow).square(), (batch.log_stop_flow - batch.log_reward).square()


def fm(batch: Batch) -> Tensor:
    """Flow matching, with one mean over visits and one over ends: Bengio et al. (2021)."""
    visits, ends = flow_mismatches(batch)
    return visits.sum() / max(len(visits), 1) + ends.mean()


def fm_pooled(batch: Batch) -> Tensor:
    """Flow matching, with one mean over visits and ends together."""
    return torch.cat(flow_mismatches(batch)).mean()


LOSSES: dict[str, Loss] = {loss.__name__: loss for loss in (tb, db, subtb, fm, fm_pooled, vargrad, fl_db)}
