"""The one way that numba kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile on first use and cache on disk. Dividing by zero gives inf or NaN, as in NumPy."""
    try:
        return cast(F, numba.njit(cache=True, error_model="numpy")(function))
    except RuntimeError:  # neither the install nor the user's cache folder can be written to
        return cast(F, numba.njit(error_model="numpy")(function))
