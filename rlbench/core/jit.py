"""Compile loops with numba. This module imports numba, so import it only where a loop is needed."""

import functools
from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit`, cached on disk wherever there is a folder to write to."""
    if function is None:
        return functools.partial(kernel, **options)
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # a read-only install, and no cache folder of the user's either
        return numba.njit(function, **options)
