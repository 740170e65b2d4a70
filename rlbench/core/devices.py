"""Check the device that a user names. This module imports torch."""

import torch

from rlbench.core.errors import ConfigError


def torch_device(name: str | torch.device) -> torch.device:
    """A device that this machine can compute on."""
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:120]
        raise ConfigError(f"device={name} cannot be used ({reason}); device=cpu always works") from None
    return torch.device(name)
