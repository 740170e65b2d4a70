"""The exogenous variables: default noise functions, and how a run seeds anyone's."""

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from rlbench.core.streams import derive_seed, generator
from rlbench.core.types import FloatArray

NoiseFunction = Callable[..., Any]

# Lets a user's function that wraps a default, and passes it no generator, follow the run's seed too.
_CURRENT: contextvars.ContextVar[np.random.Generator | None] = contextvars.ContextVar("generator", default=None)


def ambient_generator(rng: np.random.Generator | None = None) -> np.random.Generator:
    return rng or _CURRENT.get() or np.random.default_rng()


def f_ux_default(N: int, state_dim: int, rng: np.random.Generator | None = None) -> FloatArray:
    """Standard normal state noise, (N, state_dim)."""
    return ambient_generator(rng).standard_normal((N, state_dim))


def f_ua_default(N: int, rng: np.random.Generator | None = None) -> FloatArray:
    """Action noise, uniform on [0, 1), (N, 1)."""
    return ambient_generator(rng).random((N, 1))


def f_ur_default(N: int, rng: np.random.Generator | None = None) -> FloatArray:
    """Standard normal reward noise, (N, 1)."""
    return ambient_generator(rng).standard_normal((N, 1))


f_errors_states_default = f_ux_default
f_errors_rewards_default = f_ur_default


def accepts(function: Callable[..., Any], parameter: str) -> bool:
    try:
        return parameter in inspect.signature(function).parameters
    except (TypeError, ValueError):  # a compiled function has no signature
        return False


def on_stream(function: NoiseFunction, seed: int, stream: str) -> NoiseFunction:
    """Give a noise function a random stream of its own."""
    rng = generator(seed, stream)
    if function in (f_ux_default, f_ua_default, f_ur_default) or accepts(function, "rng"):
        return lambda *sizes: function(*sizes, rng=rng)

    def draw(*sizes: int) -> Any:
        token = _CURRENT.set(rng)
        try:
            return function(*sizes)
        finally:
            _CURRENT.reset(token)

    return draw


def is_ours(thing: Any) -> bool:
    """Whether a function, or an object's class, is this package's and so draws from no global generator."""
    return thing is None or getattr(thing, "__module__", "").startswith(f"{__package__}.")


@contextlib.contextmanager
def seeded_for(seed: int, *parts: Any) -> Iterator[None]:
    """Seed NumPy's global generator while users' code runs, and restore it afterwards."""
    if all(map(is_ours, parts)):
        yield
        return
    kind, key, *position = cast(tuple[Any, ...], np.random.get_state())  # noqa: NPY002
    np.random.seed(derive_seed(seed, "global") % 2**32)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state((kind, key.tolist(), *position))  # noqa: NPY002 (NumPy reads a list much faster)
