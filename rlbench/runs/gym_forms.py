"""The entry point of the `rlbench/<env>-v0` ids."""

from typing import Any

import gymnasium

from rlbench.runs.build import bind
from rlbench.runs.catalog import packaged


def make(_name_: str, render_mode: str | None = None, **settings: Any) -> gymnasium.Env[Any, Any]:
    """Build an environment as `env=<name> env.key=value ...` would, in its Gymnasium form."""
    if render_mode is not None:
        # A TypeError, because that is how Stable-Baselines3 learns to ask again without one.
        raise TypeError(f"rlbench/{_name_}-v0 has no render modes, got render_mode={render_mode!r}")
    return bind("env", packaged().option("env", _name_) | settings).build().gym_env()
