"""The one way that numba kernels are compiled."""

import functools
from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile on first use and cache on disk. Dividing by zero gives inf or NaN, as in NumPy."""
    if function is None:
        return functools.partial(compiled, **options)
    try:
        return numba.njit(function, cache=True, error_model="numpy", **options)
    except RuntimeError:  # neither the install nor the user's cache folder can be written to
        return numba.njit(function, error_model="numpy", **options)
