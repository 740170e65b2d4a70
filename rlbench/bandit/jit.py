"""Compile with numba, and cache on disk in a way that never serves stale code.

numba watches only the file of a cached function, though its machine code holds the helpers of other files too.
So each entry point is cached under a name that includes a hash of the whole package, and of the random
streams that it compiles in.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

from rlbench.core import streams
from rlbench.core.compiled import compiled

F = TypeVar("F", bound=Callable[..., Any])

# Helpers are never called from Python as machine code, and their wrappers would double the time to compile.
_HELPER = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def is_ours(function: Callable[..., Any]) -> bool:
    """Whether this package defines the function. The hash, and the shortcuts of compiled code, cover no other."""
    return function.__module__.startswith(f"{__package__}.")


def formula(function: F) -> F:
    """Let compiled code call a function of plain numbers. From Python it stays ordinary Python."""
    return register_jitable(**_HELPER)(function)


def inlined(function: F, boundscheck: bool = False) -> F:
    """The same for a function of records, which is always inlined: a call would count references to its arrays."""
    return register_jitable(**_HELPER, forceinline=True, boundscheck=boundscheck)(function)


def kernel(function: F) -> F:
    """Make a cached entry point that releases the interpreter's lock."""
    return compiled(_versioned(function, ""), nogil=True)


def c_function(
    function: Callable[..., Any], signature: Any, prototype: Any, label: str = "", cache: bool = True
) -> Any:
    """Compile a function that kernels and Python call by address, as an instance of a `ctypes` prototype."""
    build = functools.partial(numba.cfunc, signature, error_model="numpy", forceinline=True)
    function = _versioned(function, label)
    try:
        code = build(cache=cache)(function)
    except RuntimeError:  # no folder is writable
        code = build()(function)
    pointer = prototype(code.address)
    pointer.code = code  # keeps the machine code alive
    return pointer


def _versioned(function: F, label: str) -> F:
    function.__qualname__ = f"{function.__name__}_{label}_{_sources_hash()}"
    return function


@functools.cache
def _sources_hash() -> str:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(streams.__file__)]
    return hashlib.blake2b(b"".join(path.read_bytes() for path in sources), digest_size=6).hexdigest()
